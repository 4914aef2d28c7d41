//! The one subscription, and the pings that prove it alive.
//!
//! It outlasts a stall of its server, since messages wait in the socket and none is lost. Making it
//! anew would be a gap.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, sleep_until};

use super::dial::Connection;
use super::error::{LinkError, Remedy};
use super::master::Master;
use super::pace::{Backoff, patiently};
use super::routes::Routes;
use super::status::LinkEvent;
use crate::clock::Clock;
use crate::error::RedisFault;

const PING_EVERY: Duration = Duration::from_millis(500);
/// How long it may stay silent, unless `redis_timeout` is longer. No copy is trusted beyond that.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
const LOOK_FOR_MASTER_EVERY: Duration = Duration::from_millis(20);

/// The pings, for those who wait until all that has been published so far is delivered.
#[derive(Default)]
pub(super) struct Pings {
    wanted: Notify,
    /// When the last answered one was sent. `None` while there is no subscription.
    answered: watch::Sender<Option<Instant>>,
}

impl Pings {
    pub(super) async fn catch_up(&self) -> Result<(), RedisFault> {
        let (asked, mut answered) = (Instant::now(), self.answered.subscribe());
        self.wanted.notify_one();
        let sent = answered.wait_for(|sent| sent.is_none_or(|sent| sent >= asked)).await;
        sent.ok().and_then(|sent| *sent).map(drop).ok_or(RedisFault::Behind)
    }

    pub(super) fn are_answered(&self) -> bool {
        self.answered.borrow().is_some()
    }

    pub(super) fn stop(&self) {
        self.answered.send_replace(None);
    }
}

pub(super) struct Subscription {
    connection: Connection,
    master: Arc<Master>,
}

impl Subscription {
    pub(super) async fn open(master: Arc<Master>) -> Result<Self, LinkError> {
        let (dialer, settings) = (&master.deployment.dialer, &master.deployment.settings);
        let on_message = settings.on_message.clone();
        let subscribe = dialer.subscribe(&master.endpoint, &settings.channels, move |message| {
            // An empty message is another process trying its permissions.
            if !message.is_empty() {
                on_message(message);
            }
        });
        Ok(Self { connection: patiently(dialer.limit, subscribe).await?, master })
    }

    /// Waits for the answer to a ping, for as long as messages come before it.
    pub(super) async fn ping(&mut self, pings: &Pings) -> Result<(), LinkError> {
        let (sent, moment) = (Instant::now(), Clock::System.now());
        let received = self.connection.received.clone();
        let mut answer = pin!(self.connection.ping());
        loop {
            let (before, limit) = (received.get(), self.master.timeout().max(LONGEST_SILENCE));
            match patiently(limit, async { Ok((&mut answer).await) }).await {
                Ok(answer) => break answer?,
                Err(silence) if received.get() == before => return Err(silence),
                Err(_) => {}
            }
        }
        self.master.deployment.status.announce(LinkEvent::HeardUpTo(moment));
        pings.answered.send_replace(Some(sent));
        Ok(())
    }

    async fn keep_pinging(&mut self, pings: &Pings) -> Result<Infallible, LinkError> {
        loop {
            let next = tokio::time::Instant::now() + PING_EVERY;
            self.ping(pings).await?;
            tokio::select! {
                () = sleep_until(next) => {}
                () = pings.wanted.notified() => {}
                () = self.connection.closed() => {}
            }
        }
    }
}

/// Subscribes again, on any master that answers, whenever the subscription is lost.
pub(super) async fn maintain(
    routes: Arc<Routes>,
    pings: Arc<Pings>,
    mut current: Option<Subscription>,
) {
    let status = &routes.deployment.status;
    let (mut backoff, mut refusal_logged) = (Backoff::default(), false);
    loop {
        if let Some(mut subscription) = current.take() {
            let (began, master) = (Instant::now(), subscription.master.clone());
            let ended = master.deposed.run_until_cancelled(subscription.keep_pinging(&pings)).await;
            pings.stop();
            if let Some(Err(failure)) = ended {
                tracing::debug!(redis = status.name, failure.cause, "the subscription was lost");
                master.hints.silence.notify_one();
            }
            backoff.connection_lasted(began.elapsed());
        }
        backoff.pause().await;
        let master = loop {
            match routes.pools().pop() {
                Some(pool) => break pool.master.clone(),
                None => sleep(LOOK_FOR_MASTER_EVERY).await,
            }
        };
        match master.gone.run_until_cancelled(Subscription::open(master.clone())).await {
            Some(Ok(subscription)) => {
                (current, refusal_logged) = (Some(subscription), false);
                status.announce(LinkEvent::Gap);
            }
            Some(Err(failure)) if failure.remedy != Remedy::Waiting && !refusal_logged => {
                refusal_logged = true;
                tracing::warn!(
                    redis = status.name,
                    failure.cause,
                    "Redis refuses the subscription"
                );
            }
            _ => {}
        }
    }
}

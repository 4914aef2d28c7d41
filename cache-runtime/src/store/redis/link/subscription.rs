//! The one subscription, and the pings that prove it alive.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::Value;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::LinkEvent;
use super::failure::Failure;
use super::hub::Hub;
use super::node::Node;
use super::pace::{Backoff, patiently};
use super::wire::Wire;

const PING_EVERY: Duration = Duration::from_millis(500);
const LOOK_FOR_NODE_EVERY: Duration = Duration::from_millis(20);

/// A connection in subscriber mode.
pub(super) struct Listener(Wire);

impl Listener {
    pub(super) async fn subscribe(
        mut wire: Wire,
        channels: &[impl AsRef<str>],
    ) -> Result<Self, Failure> {
        let names: Vec<_> = channels.iter().map(AsRef::as_ref).collect();
        if !names.is_empty() {
            // The server subscribes to all before it confirms the first.
            let step = format!("subscribing to the channel `{}`", names.join("`, `"));
            wire.ask::<()>(&step, redis::cmd("SUBSCRIBE").arg(names)).await?;
        }
        Ok(Self(wire))
    }

    /// Delivers messages for this long.
    pub(super) async fn listen(
        &mut self,
        span: Duration,
        on_message: impl Fn(&[u8]),
    ) -> Result<(), Failure> {
        let listening = async {
            loop {
                self.deliver(&on_message)?;
                self.0.fill().await?;
            }
        };
        timeout(span, listening).await.unwrap_or(Ok(()))
    }

    /// Delivers messages until a ping is answered. Only silence counts against `limit`.
    pub(super) async fn ping(
        &mut self,
        limit: Duration,
        on_message: impl Fn(&[u8]),
    ) -> Result<(), Failure> {
        self.0.write(&redis::cmd("PING")).await?;
        while !self.deliver(&on_message)? {
            patiently(limit, self.0.fill()).await?;
        }
        Ok(())
    }

    /// Delivers what has been read, and says whether a ping's answer was among it.
    fn deliver(&mut self, on_message: impl Fn(&[u8])) -> Result<bool, Failure> {
        let mut answered = false;
        while let Some(value) = self.0.reader.take()? {
            match value {
                Value::Array(parts) => match &parts[..] {
                    // An empty message is another process trying its permissions.
                    [_, _, Value::BulkString(message)] if !message.is_empty() => {
                        on_message(message);
                    }
                    [Value::BulkString(kind), _] => answered |= kind == b"pong",
                    _ => {}
                },
                Value::ServerError(error) => return Err(Failure::answered("PING", &error)),
                // The answer of a connection without channels.
                _ => answered = true,
            }
        }
        Ok(answered)
    }
}

/// Those who wait until all that has been published so far is delivered.
#[derive(Default)]
pub(super) struct CatchingUp {
    ping_now: Notify,
    /// When the last answered ping was sent.
    answered: watch::Sender<Option<Instant>>,
}

impl CatchingUp {
    pub(super) async fn wait(&self) {
        let (asked, mut answered) = (Some(Instant::now()), self.answered.subscribe());
        self.ping_now.notify_one();
        _ = answered.wait_for(|sent| *sent >= asked).await;
    }
}

pub(super) struct Subscription {
    listener: Listener,
    node: Arc<Node>,
}

impl Subscription {
    pub(super) async fn open(hub: &Hub, node: Arc<Node>) -> Result<Self, Failure> {
        let subscribe = async {
            Listener::subscribe(hub.dialer.dial(&node.endpoint).await?, &hub.settings.channels)
                .await
        };
        Ok(Self { listener: patiently(hub.dialer.limit, subscribe).await?, node })
    }

    pub(super) async fn ping(&mut self, hub: &Hub) -> Result<(), Failure> {
        let sent = Instant::now();
        self.listener.ping(hub.settings.timeout, |it| hub.emit(LinkEvent::Message(it))).await?;
        hub.emit(LinkEvent::Alive { age: sent.elapsed() });
        hub.catching_up.answered.send_replace(Some(sent));
        Ok(())
    }

    async fn keep(&mut self, hub: &Hub) -> Result<Infallible, Failure> {
        loop {
            self.ping(hub).await?;
            tokio::select! {
                heard = self.listener.listen(PING_EVERY, |it| hub.emit(LinkEvent::Message(it))) => heard?,
                () = hub.catching_up.ping_now.notified() => {}
            }
        }
    }
}

/// Subscribes again, on any node that answers, whenever the subscription or its node is lost.
pub(super) async fn maintain(hub: Arc<Hub>, mut current: Option<Subscription>) {
    let (mut backoff, mut refusal_logged) = (Backoff::default(), false);
    loop {
        if let Some(mut subscription) = current.take() {
            let (began, node) = (Instant::now(), subscription.node.clone());
            if let Some(Err(failure)) = node.gone.run_until_cancelled(subscription.keep(&hub)).await
            {
                tracing::debug!(redis = hub.name, failure.cause, "the subscription was lost");
                node.hints.silence.notify_one();
            }
            backoff.connection_lasted(began.elapsed());
        }
        backoff.pause().await;
        let node = loop {
            match hub.nodes().pop() {
                Some(node) => break node,
                None => sleep(LOOK_FOR_NODE_EVERY).await,
            }
        };
        match node.gone.run_until_cancelled(Subscription::open(&hub, node.clone())).await {
            Some(Ok(subscription)) => {
                (current, refusal_logged) = (Some(subscription), false);
                hub.emit(LinkEvent::Subscribed);
            }
            Some(Err(failure)) if !failure.is_unreachable() && !refusal_logged => {
                refusal_logged = true;
                tracing::warn!(redis = hub.name, failure.cause, "Redis refuses the subscription");
            }
            _ => {}
        }
    }
}

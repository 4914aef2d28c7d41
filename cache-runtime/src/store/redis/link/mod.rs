//! The way to one Redis deployment: its connections, their health and the subscription.
//!
//! A *shard* is a master's address, watched from the keeper thread. While it answers it has a
//! *node*, which owns the data connections; those run on their callers' tokio runtimes. The *hub*
//! holds the shards and says which one serves a key.

#[cfg(feature = "cluster")]
mod cluster;
mod connection;
mod dispatch;
mod failure;
mod greeting;
mod hub;
mod layout;
mod node;
mod outbox;
mod pace;
mod reader;
mod request;
#[cfg(feature = "sentinel")]
mod sentinel;
mod server_clock;
mod shard;
mod subscription;
#[cfg(feature = "tls")]
mod tls;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::DropGuard;

use self::failure::Failure;
use self::hub::Hub;
pub(crate) use self::request::{Reply, Request, Script, script};
use self::subscription::Subscription;
use crate::config::RedisTarget;
use crate::{Error, RedisFault, keeper};

pub(crate) struct LinkSettings {
    /// How long a server may stay silent.
    pub(crate) timeout: Duration,
    /// Whether [`Link::open`] fails while Redis is unreachable.
    pub(crate) require: bool,
    pub(crate) channels: Vec<String>,
    /// A key of ours that may be written and deleted to try the user's permissions.
    pub(crate) probe_key: String,
}

/// Delivered on the keeper thread, one at a time.
#[derive(Clone, Copy)]
pub(crate) enum LinkEvent<'a> {
    /// From any of the channels.
    Message(&'a [u8]),
    /// The subscription was made anew, so messages may have been missed. Not sent for the one
    /// that `open` makes.
    Subscribed,
    /// A ping over the subscription, sent `age` ago, came back, so all that its server published
    /// before then has been delivered.
    Alive { age: Duration },
    /// No shard answers, and requests fail at once.
    Down,
    /// A shard answers again. In a cluster this needs no `Down` before it.
    Up,
    /// Acknowledged writes may be lost. Sent before any request reaches the new master.
    MasterChanged,
    /// Another run of a server answers at a known address. Sent just before `MasterChanged`.
    Restarted,
}

pub(crate) type OnEvent = Arc<dyn Fn(LinkEvent<'_>) + Send + Sync>;

/// A cheap handle. The link's tasks stop when it is closed, or when the last handle is dropped.
#[derive(Clone)]
pub(crate) struct Link {
    hub: Arc<Hub>,
    _stop: Arc<DropGuard>,
}

impl Link {
    pub(crate) async fn open(
        target: &RedisTarget,
        settings: LinkSettings,
        on_event: OnEvent,
    ) -> Result<Self, Error> {
        let hub = Arc::new(Hub::new(target, settings, on_event)?);
        let link = Self { _stop: Arc::new(hub.stop.clone().drop_guard()), hub: hub.clone() };
        let started = keeper::handle().spawn(start(hub)).await;
        started
            .unwrap_or_else(|_| Err(Failure::refused("the connection attempt panicked")))
            .map_err(|failure| Error::Connect {
                address: link.hub.name.clone(),
                cause: failure.cause,
            })?;
        Ok(link)
    }

    /// Pipelines the requests and gives their replies in the same order.
    ///
    /// Requests for one shard also run in order, with two exceptions: one that has to be sent
    /// again (after `SCRIPT FLUSH` or a redirect) runs last, and a shared `GET` may run first.
    /// When only some shards are unreachable, only their replies are errors.
    pub(crate) async fn send(&self, requests: Vec<Request>) -> Result<Vec<Reply>, RedisFault> {
        dispatch::send(&self.hub, requests).await
    }

    pub(crate) async fn send_one(&self, request: Request) -> Result<redis::Value, RedisFault> {
        self.send(vec![request]).await?.pop().ok_or(RedisFault::Unexpected)?.value
    }

    /// Waits until every message published before this call, or a gap, has been reported.
    pub(crate) async fn catch_up(&self) -> Result<(), RedisFault> {
        let limit = self.hub.settings.timeout.saturating_add(self.hub.dialer.limit);
        let caught_up = tokio::time::timeout(limit, self.hub.catching_up.wait()).await;
        caught_up.map_err(|_| RedisFault::Behind)
    }

    /// Whether any shard answers.
    pub(crate) fn is_up(&self) -> bool {
        self.hub.is_up()
    }

    pub(crate) fn close(&self) {
        self.hub.stop.cancel();
    }
}

async fn start(hub: Arc<Hub>) -> Result<(), Failure> {
    let (subscription, failure) = match connect(&hub).await {
        Ok(subscription) => (Some(subscription), None),
        // A full Redis 8 takes no new subscription. Until it does, each copy is checked on use.
        Err(failure) if failure.is_full() => (None, None),
        Err(failure) if failure.is_unreachable() && !hub.settings.require => (None, Some(failure)),
        Err(failure) => return Err(failure),
    };
    hub.finish_opening(failure.as_ref());
    hub.spawn(subscription::maintain(hub.clone(), subscription));
    hub.spawn(layout::follow(hub.clone()));
    Ok(())
}

async fn connect(hub: &Arc<Hub>) -> Result<Subscription, Failure> {
    hub.install(layout::discover(hub).await?);
    let mut subscription = Subscription::open(hub, hub.first_node().await?).await?;
    subscription.ping(hub).await?;
    Ok(subscription)
}

//! The way to one Redis deployment. The `redis` crate speaks the protocol and logs in; this adds the
//! supervision, routing and deadlines by which Redis may fail without failing a call.
//!
//! A request goes through [`routes`] to its *shard*, a master's address that the housekeeping
//! thread supervises. While that answers it has a [`pool`] of data connections, each with a
//! [`gatherer`] that sends many callers' requests as one [`batch`].

mod batch;
#[cfg(feature = "cluster")]
mod cluster;
mod deployment;
mod dial;
#[cfg(feature = "admin")]
mod direct;
mod discovery;
mod error;
mod gatherer;
mod greeting;
mod login;
mod master;
mod meter;
mod pace;
mod pool;
mod queue;
mod request;
mod routes;
#[cfg(feature = "sentinel")]
mod sentinel;
mod server_clock;
mod shard;
mod status;
mod subscription;
#[cfg(feature = "tls")]
mod tls;

use std::sync::Arc;

use self::deployment::Deployment;
pub(crate) use self::deployment::LinkSettings;
#[cfg(feature = "admin")]
pub use self::direct::Direct;
use self::error::{LinkError, Remedy};
pub(crate) use self::queue::Deadline;
pub(crate) use self::request::{Replies, Reply, ReplySize, Request, Script};
use self::routes::Routes;
pub(crate) use self::status::{LinkEvent, OnEvent};
use self::subscription::{Pings, Subscription};
#[cfg(feature = "admin")]
pub(crate) use self::{deployment::OnMessage, direct::recognize};
use crate::config::RedisTarget;
use crate::config::redis_target::Form;
use crate::error::{Error, RedisFault};
use crate::keeper;

/// Its tasks stop when it is closed or dropped.
pub(crate) struct Link {
    routes: Arc<Routes>,
    pings: Arc<Pings>,
}

impl Link {
    pub(crate) async fn open(
        target: &RedisTarget,
        settings: LinkSettings,
        on_event: OnEvent,
    ) -> Result<Self, Error> {
        let routes = Routes::new(Deployment::new(target, settings, on_event)?);
        let link = Self { routes: routes.clone(), pings: Arc::default() };
        let started = keeper::handle().spawn(start(routes, link.pings.clone())).await;
        let started = started.unwrap_or_else(|_| Err(LinkError::refused("the attempt panicked")));
        started.map_err(|failure| link.refusal(failure.cause))?;
        Ok(link)
    }

    /// The error for a deployment that cannot be used.
    pub(crate) fn refusal(&self, cause: impl Into<String>) -> Error {
        Error::Connect { address: self.routes.deployment.status.name.clone(), cause: cause.into() }
    }

    /// Sends the requests together. They may run in any order, and each may fail by itself.
    pub(crate) fn send(
        &self,
        requests: Vec<Request>,
        deadline: Deadline,
    ) -> impl Future<Output = Replies> {
        self.routes.send(requests, deadline)
    }

    pub(crate) async fn send_one(&self, request: Request) -> Reply {
        self.send(vec![request], Deadline::Timeout).await.take()
    }

    pub(crate) async fn send_upkeep(&self, request: Request) -> Reply {
        self.send(vec![request], Deadline::Upkeep).await.take()
    }

    /// Sends a request that concerns no key to each master that answers. Says how many took it.
    pub(crate) async fn send_to_each(&self, request: impl Fn() -> Request) -> u32 {
        let pools = self.routes.pools();
        let answers: Vec<_> =
            pools.iter().map(|it| it.submit(vec![request()], Deadline::Timeout)).collect();
        let mut taken = 0;
        for answer in answers {
            let reply = Replies::new(answer.await.unwrap_or(Err(RedisFault::Down))).take();
            taken += u32::from(reply.value.is_ok());
        }
        taken
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.routes.deployment.form == Form::Cluster
    }

    /// Waits until all that the subscription's server had published before has been delivered. It fails if the
    /// subscription is lost.
    pub(crate) async fn catch_up(&self) -> Result<(), RedisFault> {
        self.pings.catch_up().await
    }

    /// False from the loss of the subscription until the next one has announced its gap.
    pub(crate) fn is_subscribed(&self) -> bool {
        self.pings.are_answered()
    }

    /// Whether any shard answers.
    pub(crate) fn is_up(&self) -> bool {
        self.routes.deployment.status.is_up()
    }

    /// Whether requests have lately run out of time although Redis answers.
    pub(crate) fn is_congested(&self) -> bool {
        self.routes.deployment.status.is_congested()
    }

    pub(crate) fn close(&self) {
        self.routes.deployment.closed.cancel();
        self.routes.deployment.status.close();
        self.pings.stop();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

async fn start(routes: Arc<Routes>, pings: Arc<Pings>) -> Result<(), LinkError> {
    let deployment = &routes.deployment;
    login::prepare(&deployment.data_server.login).await;
    let connect = async {
        routes.install(discovery::discover(&routes).await?);
        let mut subscription =
            Subscription::open(routes.first_pool().await?.master.clone()).await?;
        subscription.ping(&pings).await?;
        Ok::<_, LinkError>(subscription)
    };
    let (subscription, failure) = match connect.await {
        Ok(subscription) => (Some(subscription), None),
        Err(failure) => match failure.remedy {
            // A full Redis 8 takes no new subscription. Until it does, each copy is checked on use.
            Remedy::Memory => (None, None),
            Remedy::Waiting | Remedy::Provider if !deployment.settings.require => {
                (None, Some(failure))
            }
            _ => return Err(failure),
        },
    };
    deployment.status.finish_opening(failure.as_ref());
    deployment.spawn(subscription::maintain(routes.clone(), pings, subscription));
    deployment.spawn(discovery::follow(routes.clone()));
    Ok(())
}

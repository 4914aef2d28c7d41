//! What all the tasks of a link share.

use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::dial::Dialer;
use super::status::{OnEvent, Status};
use crate::config::RedisTarget;
use crate::config::redis_target::{Endpoint, Form, Location};
use crate::error::Error;
use crate::keeper;

pub(crate) struct LinkSettings {
    /// How long a call waits for a server.
    pub(crate) timeout: Duration,
    /// Whether opening fails while Redis is unreachable.
    pub(crate) require: bool,
    pub(crate) channels: Vec<String>,
    /// A key of ours that may be written and deleted to try the user's permissions. Without one,
    /// the link itself changes nothing.
    pub(crate) probe_key: Option<String>,
    /// Gets each message from the channels, on the housekeeping thread.
    pub(crate) on_message: OnMessage,
}

pub(crate) type OnMessage = std::sync::Arc<dyn Fn(&[u8]) + Send + Sync>;

pub(super) struct Deployment {
    pub(super) settings: LinkSettings,
    pub(super) form: Form,
    /// The configured servers or sentinels.
    pub(super) seeds: Vec<Endpoint>,
    /// A shard, but for its location.
    pub(super) data_server: Endpoint,
    pub(super) dialer: Dialer,
    pub(super) status: Status,
    /// Asks for the masters to be discovered again.
    pub(super) rediscover: Notify,
    pub(super) closed: CancellationToken,
}

impl Deployment {
    pub(super) fn new(
        target: &RedisTarget,
        settings: LinkSettings,
        on_event: OnEvent,
    ) -> Result<Self, Error> {
        let seeds = target.endpoints("redis")?;
        let name = seeds.iter().map(|it| it.location.to_string()).collect::<Vec<_>>().join(", ");
        let dialer = Dialer::new(&target.tls, seeds[0].transport, settings.timeout)
            .map_err(|cause| Error::Connect { address: name.clone(), cause })?;
        Ok(Self {
            settings,
            form: target.form.clone(),
            data_server: target.data_server(&seeds[0]),
            seeds,
            dialer,
            status: Status::new(name, on_event),
            rediscover: Notify::new(),
            closed: CancellationToken::new(),
        })
    }

    /// A server that holds data, with its login.
    pub(super) fn endpoint_at(&self, location: Location) -> Endpoint {
        Endpoint { location, ..self.data_server.clone() }
    }

    /// Runs `task` on the housekeeping thread until the link is closed.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        keeper::handle().spawn(self.closed.clone().run_until_cancelled_owned(task));
    }
}

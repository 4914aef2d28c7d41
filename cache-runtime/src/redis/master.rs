//! A master for as long as it answers without a break: what its heartbeat and its data connections
//! know of it, and tell each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::deployment::Deployment;
use super::dial::{Connection, Lender};
use super::error::LinkError;
use super::greeting;
use super::pace::{TICKS, patiently};
use super::server_clock::ServerClock;
use crate::config::redis_target::Endpoint;

pub(super) struct Master {
    pub(super) deployment: Arc<Deployment>,
    pub(super) endpoint: Endpoint,
    pub(super) run_id: Option<String>,
    pub(super) clock: ServerClock,
    /// Cancelled when it stops answering, or is deposed. Its data connections then fail at once.
    pub(super) gone: CancellationToken,
    /// Cancelled when it is known to be the master no longer. A subscription lasts until then.
    pub(super) deposed: CancellationToken,
    pub(super) hints: Hints,
    pub(super) heartbeat: Mutex<Lender>,
}

/// What the connections tell the heartbeat.
#[derive(Default)]
pub(super) struct Hints {
    /// A connection has gone quiet: do not wait for the next beat.
    pub(super) silence: Notify,
    /// A connection was refused, or met a replica or another server: greet the address again.
    pub(super) doubt: Notify,
    /// Replies are arriving, so a late beat is no outage.
    pub(super) flowing: AtomicBool,
}

impl Master {
    pub(super) fn timeout(&self) -> Duration {
        self.deployment.settings.timeout
    }

    pub(super) fn tick(&self) -> Duration {
        self.timeout() / TICKS
    }

    /// Opens a data connection. While no new one can be had for want of a login, the heartbeat's will do.
    pub(super) async fn connect(&self) -> Result<Connection, LinkError> {
        let dialer = &self.deployment.dialer;
        let opened = patiently(dialer.limit, async {
            let mut connection = dialer.dial(&self.endpoint).await?;
            // A restarted or replaced server takes no request until `MasterChanged` is out.
            if self.run_id.is_some() && greeting::run_id(&mut connection).await? != self.run_id {
                return Err(LinkError::unreachable("another server answers"));
            }
            Ok(connection)
        });
        match opened.await {
            Err(failure) if failure.is_of_login() => Ok(self.borrow_connection()),
            opened => opened,
        }
    }

    pub(super) fn borrow_connection(&self) -> Connection {
        self.heartbeat.lock()()
    }

    pub(super) fn doubt(&self) {
        self.hints.doubt.notify_one();
    }

    pub(super) fn report_silence(&self) {
        self.hints.flowing.store(false, Relaxed);
        self.hints.silence.notify_one();
    }

    pub(super) fn report_replies(&self) {
        // Read first, so that connections on other cores do not fight over the flag.
        if !self.hints.flowing.load(Relaxed) {
            self.hints.flowing.store(true, Relaxed);
        }
    }

    pub(super) fn report_congestion(&self) {
        self.deployment.status.report_congestion(&self.endpoint.location);
    }
}

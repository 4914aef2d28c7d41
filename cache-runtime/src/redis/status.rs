//! Whether a deployment answers, and telling the runtime and the log when that changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::error::LinkError;
use crate::clock::Moment;
use crate::config::redis_target::Location;

/// A link counts as congested for this long after a request has run out of time on it.
const CONGESTED_FOR: Duration = Duration::from_secs(5);

/// What happens to a link. These come on the housekeeping thread, in order with the messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkEvent {
    /// Messages may have been missed.
    Gap,
    /// Every message from before this moment has been delivered.
    HeardUpTo(Moment),
    /// No shard answers, and requests fail at once.
    Down,
    /// A shard answers again. In a cluster this needs no `Down` before it.
    Up,
    /// Acknowledged writes may be lost. It comes before any request reaches the new master.
    MasterChanged,
    /// The server may have gone back to a snapshot of any age. `MasterChanged` follows.
    Restarted,
}

pub(crate) type OnEvent = Arc<dyn Fn(LinkEvent) + Send + Sync>;

/// How one shard is.
#[derive(Clone)]
pub(super) enum Standing<T> {
    /// The first attempt has not ended.
    Connecting,
    Up(T),
    Down(LinkError),
}

pub(super) struct Status {
    /// The configured addresses.
    pub(super) name: String,
    on_event: OnEvent,
    opening: AtomicBool,
    up: AtomicBool,
    closed: AtomicBool,
    shards: Mutex<HashMap<Location, Standing<()>>>,
    /// When the outage that was logged began.
    outage: Mutex<Option<Instant>>,
    last_congested: Mutex<Option<Instant>>,
}

impl Status {
    pub(super) fn new(name: String, on_event: OnEvent) -> Self {
        let (up, closed, shards, outage, last_congested) = Default::default();
        Self { name, on_event, opening: true.into(), up, closed, shards, outage, last_congested }
    }

    pub(super) fn is_opening(&self) -> bool {
        self.opening.load(Relaxed)
    }

    pub(super) fn is_up(&self) -> bool {
        self.up.load(Relaxed) && !self.closed.load(Relaxed)
    }

    pub(super) fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    pub(super) fn in_outage(&self) -> bool {
        self.outage.lock().is_some()
    }

    pub(super) fn is_congested(&self) -> bool {
        self.last_congested.lock().is_some_and(|last| last.elapsed() < CONGESTED_FOR)
    }

    /// Tells the runtime. While the link opens, nothing is a change yet.
    pub(super) fn announce(&self, event: LinkEvent) {
        if !self.is_opening() || matches!(event, LinkEvent::HeardUpTo(_)) {
            (self.on_event)(event);
        }
    }

    pub(super) fn finish_opening(&self, failure: Option<&LinkError>) {
        self.opening.store(false, Relaxed);
        if let Some(failure) = failure.filter(|_| !self.is_up()) {
            self.log_outage(&self.name, failure);
            self.announce(LinkEvent::Down);
        }
        self.review();
    }

    pub(super) fn add(&self, shard: &Location) {
        self.shards.lock().insert(shard.clone(), Standing::Connecting);
    }

    /// Takes in a shard's standing, or with `None` that it is no longer used.
    pub(super) fn set(&self, shard: &Location, standing: Option<Standing<()>>) {
        match standing {
            Some(standing) => self.shards.lock().insert(shard.clone(), standing),
            None => self.shards.lock().remove(shard),
        };
        self.review();
    }

    pub(super) fn report_congestion(&self, server: &Location) {
        let before = self.last_congested.lock().replace(Instant::now());
        if before.is_none_or(|before| before.elapsed() >= CONGESTED_FOR) {
            let (redis, server) = (&self.name, server.to_string());
            tracing::warn!(
                redis,
                server,
                "Redis is congested; calls that time out go on without it"
            );
        }
    }

    fn review(&self) {
        let shards = self.shards.lock().clone();
        let (mut up, mut down) = (0, 0);
        for (location, standing) in &shards {
            match standing {
                Standing::Connecting => {}
                Standing::Up(()) => up += 1,
                Standing::Down(failure) => {
                    down += 1;
                    self.log_outage(&location.to_string(), failure);
                }
            }
        }
        if up > 0 {
            self.up.store(true, Relaxed);
        } else if down == shards.len() && self.up.swap(false, Relaxed) {
            self.announce(LinkEvent::Down);
        }
        if up > 0
            && up == shards.len()
            && let Some(began) = self.outage.lock().take()
        {
            tracing::info!(redis = self.name, outage = ?began.elapsed(), "Redis is back");
        }
    }

    fn log_outage(&self, server: &str, failure: &LinkError) {
        if !self.is_opening() && !self.in_outage() {
            *self.outage.lock() = Some(Instant::now());
            let (redis, cause) = (&self.name, &failure.cause);
            tracing::warn!(redis, server, cause, "Redis is unavailable; calls go on without it");
        }
    }
}

//! Bloom filters of the keys that exist, one for each function with the `bloom` option.
//!
//! No process keeps a copy, so a key that one has added is never denied by another. From the start
//! of a build, added keys are also written to a *journal*, which is merged into the new bits as they
//! are installed.

mod bits;
mod build;
mod memory;
mod redis;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use smallvec::smallvec;
use tokio::sync::Notify;

use self::bits::{Bits, Fingerprint, Geometry};
pub use self::build::FilterError;
pub(crate) use self::build::{build, exists, problem};
use self::memory::MemoryFilters;
use self::redis::RedisFilters;
use crate::error::RedisFault;
use crate::function::registry;
use crate::invalidation::{Backlog, Follower};
use crate::redis::LinkEvent;
use crate::store::{Address, Backend, Change, InMemory, Pending, PendingEach};

/// A journal that reaches this many keys is dropped, and its builds fail.
const JOURNAL_LIMIT: usize = 2_000_000;
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// What a filter says of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Presence {
    Absent,
    Possible,
    /// There is no filter to ask.
    Unbuilt,
}

/// One build's place in the order of builds, and in the journal.
#[derive(Clone, Copy, Debug)]
struct Build {
    number: u64,
    journal_start: usize,
}

/// How a build ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Built {
    /// Its bits are in place, or those of a build that began later.
    Installed,
    /// The journal was lost, so its bits may lack a key.
    Interrupted,
}

/// Holds each function's filter and journal, which are only ever lost together.
trait FilterStore: Send + Sync {
    fn check<'a>(&'a self, function: &'a str, key: Fingerprint) -> Pending<'a, Presence>;

    /// Adds a key to the filter and the journal, as far as they exist.
    fn add<'a>(&'a self, function: &'a str, key: Fingerprint) -> Pending<'a, ()>;

    fn remove<'a>(&'a self, function: &'a str) -> Pending<'a, ()>;

    fn begin<'a>(&'a self, function: &'a str) -> Pending<'a, Build>;

    fn install<'a>(&'a self, function: &'a str, build: Build, bits: Bits) -> Pending<'a, Built>;
}

/// A runtime's filters, kept in step with its invalidations.
pub(crate) struct Filters {
    store: Box<dyn FilterStore>,
    /// What the filters' server is owed.
    backlog: Option<Arc<Backlog>>,
    restarts: Arc<Restarts>,
    filtered: Filtered,
}

/// The functions that may have a filter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Filtered {
    Declared,
    /// For a program that invalidates other programs' functions.
    Any,
}

/// A server that restarts may load a snapshot from long before anything that would be replayed.
#[derive(Default)]
pub(crate) struct Restarts {
    /// Those after which the filters have yet to be removed.
    unhandled: AtomicUsize,
    work: Notify,
}

impl Restarts {
    pub(crate) fn hear(&self, event: LinkEvent) {
        if event == LinkEvent::Restarted {
            self.unhandled.fetch_add(1, Ordering::AcqRel);
            self.work.notify_one();
        }
    }
}

impl Filters {
    /// The filters on `server`, or without one in this process.
    pub(crate) fn new(
        server: Option<&(Backend, Arc<Backlog>)>,
        restarts: Arc<Restarts>,
        filtered: Filtered,
    ) -> Self {
        let store: Box<dyn FilterStore> = match server {
            Some((Backend::Redis(redis), _)) => Box::new(RedisFilters::new(redis.clone())),
            #[cfg(feature = "test-util")]
            Some((Backend::Memory(memory), _)) => Box::new(memory.share(MemoryFilters::default)),
            None => Box::new(InMemory::alone(MemoryFilters::default())),
        };
        Self { store, backlog: server.map(|(_, backlog)| backlog.clone()), restarts, filtered }
    }

    /// For each key, whether its function's filter lacks it, and cannot be behind.
    pub(crate) async fn denies(&self, keys: &[&Address]) -> Vec<bool> {
        let is_sound = |at| {
            self.restarts.unhandled.load(Ordering::Acquire) == 0
                && self.backlog.as_ref().is_none_or(|it| it.is_settled() && !it.covers(at))
        };
        let mut checks = Vec::with_capacity(keys.len());
        for &at in keys {
            let check = || self.store.check(&at.variant.function, Fingerprint::of(&at.key));
            checks.push(async move {
                is_sound(at) && check().await == Ok(Presence::Absent) && is_sound(at)
            });
        }
        join_all(checks).await
    }

    /// Removes every filter after each restart, for ever.
    pub(crate) async fn drop_after_restarts(self: Arc<Self>) {
        loop {
            self.restarts.work.notified().await;
            let restarts = self.restarts.unhandled.load(Ordering::Acquire);
            let filtered = registry::all().iter().filter(|named| has_filter(&named.name));
            let removals = || filtered.clone().map(|named| self.store.remove(&named.name));
            while try_join_all(removals().collect::<Vec<_>>()).await.is_err() {
                tokio::time::sleep(RETRY_AFTER).await;
            }
            self.restarts.unhandled.fetch_sub(restarts, Ordering::AcqRel);
        }
    }

    /// Adds the key that `change` names, or removes the filter if it stands for forgotten keys.
    async fn follow_one(&self, change: &Change) -> Result<(), RedisFault> {
        match (self.concerned_by(change), change) {
            (Some(function), Change::Key { key, .. }) => {
                match self.store.add(function, Fingerprint::of(key)).await {
                    // A full server still deletes.
                    Err(RedisFault::Full) => self.store.remove(function).await,
                    added => added,
                }
            }
            (Some(function), _) => self.store.remove(function).await,
            (None, _) => Ok(()),
        }
    }

    /// The function whose filter `change` concerns.
    fn concerned_by<'a>(&self, change: &'a Change) -> Option<&'a str> {
        let (Change::Key { function, .. } | Change::Overflow(function)) = change else {
            return None;
        };
        (self.filtered == Filtered::Any || has_filter(function)).then_some(function)
    }
}

impl Follower for Filters {
    fn follow<'a>(&'a self, changes: &'a [Change]) -> PendingEach<'a, ()> {
        if changes.iter().all(|change| self.concerned_by(change).is_none()) {
            return Box::pin(std::future::ready(smallvec![Ok(()); changes.len()]));
        }
        let all = join_all(changes.iter().map(|change| self.follow_one(change)));
        Box::pin(async { all.await.into() })
    }
}

fn has_filter(function: &str) -> bool {
    registry::index_of(function)
        .is_some_and(|index| registry::all()[index].function.spec.bloom.is_some())
}

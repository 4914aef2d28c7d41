//! Bloom filters of the keys that exist, one for each function with the `bloom` option.
//!
//! No process keeps a copy, so a key that one has added is never denied by another. A build has a
//! *ticket*; from its start, added keys are also written to a *journal*, which is merged into the
//! new bits as they are installed.

mod bits;
mod memory;
mod redis;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::Notify;

pub(crate) use self::bits::{Bits, Fingerprint, Geometry};
pub(crate) use self::memory::MemoryFilters;
pub(crate) use self::redis::RedisFilters;
use super::{Change, Event, Listener, Reply};
use crate::error::RedisFault;
use crate::function::registry;

/// A journal that reaches this many keys is dropped, and its builds fail.
const JOURNAL_LIMIT: usize = 2_000_000;
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// What a filter says of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Absent,
    Possible,
    /// There is no filter to ask.
    Unbuilt,
}

/// One build's place in the order of builds, and in the journal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    number: u64,
    journal_start: usize,
}

/// How a build ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Build {
    /// Its bits are in place, or those of a build that began later.
    Installed,
    /// The journal was lost, so its bits may lack a key.
    Interrupted,
}

/// Holds each function's filter and journal, which are only ever lost together.
pub(crate) trait FilterStore: Send + Sync {
    fn check<'a>(&'a self, function: &'a str, key: Fingerprint) -> Reply<'a, Presence>;

    /// Adds a key to the filter and the journal, as far as they exist.
    fn add<'a>(&'a self, function: &'a str, key: Fingerprint) -> Reply<'a, ()>;

    fn remove<'a>(&'a self, function: &'a str) -> Reply<'a, ()>;

    fn begin<'a>(&'a self, function: &'a str) -> Reply<'a, Ticket>;

    fn install<'a>(&'a self, function: &'a str, ticket: Ticket, bits: Bits) -> Reply<'a, Build>;
}

/// A runtime's filters, kept in step with its invalidations.
#[derive(Clone)]
pub(crate) struct Filters {
    pub(crate) store: Arc<dyn FilterStore>,
    restarts: Arc<Restarts>,
}

/// A server that restarts may load a snapshot from long before anything that would be replayed.
#[derive(Default)]
struct Restarts {
    /// Those after which the filters have yet to be removed.
    unhandled: AtomicUsize,
    work: Notify,
}

impl Filters {
    pub(crate) fn in_memory() -> Self {
        Self { store: Arc::new(MemoryFilters::default()), restarts: Arc::default() }
    }

    /// Adds the key that `change` names, or removes the filter if it stands for forgotten keys.
    pub(crate) async fn follow(&self, change: &Change) -> Result<(), RedisFault> {
        match change {
            Change::Key { function, key, .. } if has_filter(function) => {
                match self.store.add(function, Fingerprint::of(key)).await {
                    // A full server still deletes.
                    Err(RedisFault::Full) => self.store.remove(function).await,
                    added => added,
                }
            }
            Change::Overflow(function) if has_filter(function) => self.store.remove(function).await,
            _ => Ok(()),
        }
    }

    /// False while a filter may date from a snapshot.
    pub(super) fn are_current(&self) -> bool {
        self.restarts.unhandled.load(Ordering::Acquire) == 0
    }

    /// Wraps `listener`, to notice restarts.
    pub(super) fn listen(&self, listener: Listener) -> Listener {
        let restarts = self.restarts.clone();
        Arc::new(move |event| {
            if event == Event::Restarted {
                restarts.unhandled.fetch_add(1, Ordering::AcqRel);
                restarts.work.notify_one();
            }
            listener(event);
        })
    }

    /// Removes every filter after each restart, for ever.
    pub(super) async fn attend(self) {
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
}

fn has_filter(function: &str) -> bool {
    registry::index_of(function)
        .is_some_and(|index| registry::all()[index].function.spec.bloom.is_some())
}

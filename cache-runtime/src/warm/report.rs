//! What a warming has done.

use crate::error::RedisFault;
use crate::guard::Rejected;

const MOST_FAILURES_LISTED: usize = 100;

/// How the items of a [`warm`](crate::warm) came out. Each is counted once.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WarmReport {
    /// Entries that were loaded, and pairs that were stored.
    pub stored: u64,
    /// Keys that were fresh, were being loaded, or are not to be cached.
    pub skipped: u64,
    /// Pairs that an invalidation may have overtaken, and that were therefore not kept.
    pub outdated: u64,
    /// Items that failed.
    pub failed: u64,
    /// The first 100 of those.
    pub failures: Vec<WarmFailure>,
}

/// One item that could not be warmed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("item {position} was not warmed: {cause}")]
#[non_exhaustive]
pub struct WarmFailure {
    /// Its place among the items, from 0.
    pub position: u64,
    /// What went wrong.
    pub cause: WarmCause,
}

/// Why a key could not be warmed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WarmCause {
    /// The body gave an error or timed out, or the pair's result is an error.
    #[error("the load failed")]
    Load,
    /// The body panicked.
    #[error("the load panicked")]
    Panic,
    /// The origin's breaker is open.
    #[error(transparent)]
    Refused(Rejected),
    /// Redis did not take a pair.
    #[error(transparent)]
    Redis(RedisFault),
    /// The key or a tag cannot be serialized.
    #[error("a key or tag could not be serialized")]
    Key,
    /// A pair's value is too large, cannot be serialized, or is changed by serde.
    #[error("the value cannot be shared")]
    Unshareable,
}

/// What became of one key.
#[derive(Clone, Debug)]
pub(super) enum Warmed {
    Stored,
    /// It is fresh, is being loaded, or is not to be cached.
    Skipped,
    Outdated,
    Failed(WarmCause),
}

impl WarmReport {
    /// How many items are done.
    #[must_use]
    pub fn total(&self) -> u64 {
        self.stored + self.skipped + self.outdated + self.failed
    }

    pub(super) fn count(&mut self, position: u64, outcome: Warmed) {
        match outcome {
            Warmed::Stored => self.stored += 1,
            Warmed::Skipped => self.skipped += 1,
            Warmed::Outdated => self.outdated += 1,
            Warmed::Failed(cause) => {
                self.failed += 1;
                if self.failures.len() < MOST_FAILURES_LISTED {
                    self.failures.push(WarmFailure { position, cause });
                }
            }
        }
    }
}

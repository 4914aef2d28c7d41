//! Counters for each function.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;

use crate::guard::{Reason, Rejected};

/// A snapshot of a runtime's counters. See [`Runtime::stats`](crate::Runtime::stats).
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Every cached function of the program, sorted by name.
    pub functions: Vec<FunctionStats>,
    /// The memory that all their copies take now.
    pub bytes: usize,
    /// The most that they may: [`LocalConfig::total_bytes`](crate::LocalConfig::total_bytes).
    pub total_bytes: usize,
}

impl Stats {
    /// The counters of one function, by its name or the end of its path.
    #[must_use]
    pub fn function(&self, name: &str) -> Option<&FunctionStats> {
        self.functions.get(crate::function::registry::resolve(name).ok()?)
    }
}

/// Declares each counter once: as an atomic to raise, and as a public field to read.
macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Default)]
        pub(crate) struct Counters {
            $(pub(crate) $name: Counter,)*
        }

        /// What has happened to one function in this process.
        ///
        /// Each call counts once, as a local hit, a Redis hit, a stale hit or a miss.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
        #[non_exhaustive]
        pub struct FunctionStats {
            /// The function's name.
            pub name: String,
            $($(#[$doc])* pub $name: u64,)*
            /// Copies in the process now.
            pub entries: usize,
            /// The memory that they take, by estimate; or else the sum of what `weigh` gives.
            pub bytes: usize,
            /// Whether its values are neither `Serialize` nor have a `weigh`. Then `bytes` leaves them
            /// out, and only their number is limited.
            pub unweighed: bool,
            /// Copies dropped to stay within the local limits.
            pub evictions: u64,
            /// Keys that this process reloads on a schedule.
            pub pinned: usize,
            /// Whether `cachectl disable` has turned its caching off.
            pub disabled: bool,
        }

        impl Counters {
            pub(crate) fn snapshot(&self, name: &str) -> FunctionStats {
                FunctionStats {
                    name: name.to_owned(),
                    $($name: self.$name.get(),)*
                    ..FunctionStats::default()
                }
            }
        }
    };
}

counters! {
    /// Calls answered with a fresh value from process memory.
    local_hits,
    /// Calls answered with a fresh value from Redis.
    redis_hits,
    /// Calls answered at once with a value past its `ttl`.
    stale_hits,
    /// Calls that found nothing to serve.
    misses,
    /// Calls that got their answer from another call's read or load.
    coalesced,
    /// Runs of the body, background ones included.
    loads,
    /// Loads that ended in an error or a panic.
    load_failures,
    /// Failed or refused loads for which a stale value stood in.
    stand_ins,
    /// Reloads of a servable value that failed or were refused.
    refresh_failures,
    /// Loads that a guard or `timeout` refused.
    refusals,
    /// Of those, by `max_qps`.
    refused_by_rate,
    /// Of those, by `max_concurrent`.
    refused_by_concurrency,
    /// Of those, by the breaker.
    refused_by_breaker,
    /// Of those, by `timeout`.
    refused_by_timeout,
    /// Misses that the Bloom filter answered with `None`, without a load.
    filtered,
    /// Stored values that did not decode exactly.
    decode_misses,
    /// Values that stayed in the process: too large or deep, not serializable, changed by serde, or
    /// with too many dependencies.
    unshared,
    /// Calls that were not cached because a key or tag could not be serialized.
    unkeyed,
}

impl FunctionStats {
    /// Calls that did not wait for the origin.
    #[must_use]
    pub fn hits(&self) -> u64 {
        self.local_hits + self.redis_hits + self.stale_hits
    }
}

impl Counters {
    pub(crate) fn count_refusal(&self, why: &Rejected) {
        self.refusals.add(1);
        match why.reason() {
            Reason::Rate => &self.refused_by_rate,
            Reason::Concurrency => &self.refused_by_concurrency,
            Reason::Breaker => &self.refused_by_breaker,
            Reason::Timeout => &self.refused_by_timeout,
        }
        .add(1);
    }
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, count: u64) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }

    /// Raises the count, and says whether this is the first time.
    pub(crate) fn raise(&self) -> bool {
        self.0.fetch_add(1, Ordering::Relaxed) == 0
    }

    /// Raises a count that only the calling thread writes, which needs no locked instruction.
    #[inline]
    pub(crate) fn raise_alone(&self) {
        self.0.store(self.get() + 1, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

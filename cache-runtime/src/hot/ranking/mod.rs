//! The fleet's call counts: for each window of time, a ranking to which every process adds.

#[cfg(feature = "test-util")]
mod memory;
pub(crate) mod redis;

use std::sync::Arc;
use std::time::Duration;

use crate::clock::{Clock, millis};
use crate::key::Key;
use crate::store::{Backend, Pending};

/// One `hotspot.interval` on the store's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    length: u64,
    number: u64,
}

impl Window {
    /// The window that holds the time `at`.
    pub(crate) fn at(at: Duration, interval: Duration) -> Self {
        Self { length: millis(interval), number: millis(at) / millis(interval) }
    }

    /// The last one whose ranking is complete at the time `now`.
    pub(crate) fn last_complete(now: Duration, interval: Duration) -> Self {
        Self::at(now.saturating_sub(interval.mul_f64(super::COMPLETE)), interval)
    }

    pub(crate) fn start(self) -> Duration {
        Duration::from_millis(self.number * self.length)
    }

    /// How long its ranking is of use.
    fn kept_for(self) -> Duration {
        Duration::from_millis(3 * self.length)
    }
}

#[derive(Clone)]
pub(crate) struct Count {
    /// The function's index in the registry. The store knows it by name.
    pub(crate) function: usize,
    pub(crate) key: Key,
    pub(crate) calls: u64,
}

pub(crate) trait CountStore: Send + Sync {
    /// The time on the clock by which the fleet agrees on its windows.
    fn now(&self) -> Pending<'_, Duration>;

    fn add<'a>(&'a self, window: Window, counts: &'a [Count]) -> Pending<'a, ()>;

    /// The `limit` keys with the most calls, if they have at least `least`. Those of functions
    /// that this program lacks are left out.
    fn top(&self, window: Window, limit: usize, least: u64) -> Pending<'_, Vec<Count>>;
}

#[cfg_attr(
    not(feature = "test-util"),
    expect(unused_variables, reason = "Redis has its own clock")
)]
pub(super) fn count_store(backend: &Backend, clock: Clock) -> Arc<dyn CountStore> {
    match backend {
        Backend::Redis(redis) => Arc::new(redis::RedisCounts(redis.clone())),
        #[cfg(feature = "test-util")]
        Backend::Memory(memory) => Arc::new(memory.share(|| memory::MemoryCounts::new(clock))),
    }
}

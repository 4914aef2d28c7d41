//! The fleet's call counts: for each window of time, a ranking to which every process adds.

#[cfg(feature = "test-util")]
mod memory;
mod redis;

use std::time::Duration;

#[cfg(feature = "test-util")]
pub(crate) use self::memory::MemoryCounts;
pub(crate) use self::redis::RedisCounts;
use super::Reply;
use crate::clock::millis;
use crate::key::Key;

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
    fn now(&self) -> Reply<'_, Duration>;

    fn add<'a>(&'a self, window: Window, counts: &'a [Count]) -> Reply<'a, ()>;

    /// The `limit` keys with the most calls, if they have at least `least`. Those of functions
    /// that this program lacks are left out.
    fn top(&self, window: Window, limit: usize, least: u64) -> Reply<'_, Vec<Count>>;
}

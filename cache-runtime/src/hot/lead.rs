//! How long before its expiry a hot key is reloaded.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::millis;

/// How long a function's loads take. It rises at once and falls slowly.
#[derive(Default)]
pub(crate) struct LoadTime(AtomicU64);

impl LoadTime {
    pub(crate) fn record(&self, took: Duration) {
        let (old, new) = (self.0.load(Relaxed), millis(took));
        self.0.store(new.max(old - old.div_ceil(8)), Relaxed);
    }

    /// The lead for a value that is fresh for `life`.
    pub(crate) fn lead(&self, life: Duration, refresh_before: Duration) -> Duration {
        let two_loads = Duration::from_millis(self.0.load(Relaxed)) * 2;
        // The cap leaves a pause between reloads, however slow they are.
        refresh_before.min(life / 4).max(two_loads).min(life / 10 * 9)
    }
}

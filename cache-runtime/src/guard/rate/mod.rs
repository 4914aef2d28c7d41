//! Rate limits that a fleet shares.
//!
//! Each limit is a leaky bucket whose level is a debt of time: a call adds its cost, and the debt
//! drains by itself. So a bucket is one number, the time at which it will be empty.

mod memory;
mod redis;

use std::sync::Arc;
use std::time::Duration;

pub(super) use self::memory::Buckets;
use self::memory::MemoryRates;
use self::redis::RedisRates;
use crate::clock::Clock;
use crate::store::{Backend, InMemory, Pending};

/// A process that has not checked in for this long has left the fleet.
pub(crate) const CHECK_IN_LASTS: Duration = Duration::from_secs(5);

/// Names a bucket. It is a digest, so that users' text is bounded and never reaches Redis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct BucketId(u128);

impl BucketId {
    pub(crate) const ORIGINS: Self = Self(0);
    pub(crate) const LIMITERS: Self = Self(1);

    pub(crate) fn child(self, name: &str) -> Self {
        let mut digest = [0; 16];
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.0.to_le_bytes()).update(name.as_bytes());
        hasher.finalize_xof().fill(&mut digest);
        Self(u128::from_le_bytes(digest))
    }
}

/// A request to add to a bucket. Both spans are whole microseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    pub(crate) cost: Duration,
    /// The most debt that the bucket may hold, this cost included.
    pub(crate) capacity: Duration,
    pub(crate) when_full: WhenFull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WhenFull {
    /// Leave the bucket as it is.
    Refuse,
    /// Add the cost anyway: the caller waits out the excess, ahead of all who come later.
    Reserve,
}

impl Charge {
    /// One of `limit` calls in each `period`, all of which may come at once.
    pub(crate) fn one_of(limit: u32, period: Duration) -> Self {
        let micros = period.as_micros().div_ceil(limit.into());
        let cost = Duration::from_micros(u64::try_from(micros).unwrap_or(u64::MAX));
        Self { cost, capacity: cost.saturating_mul(limit), when_full: WhenFull::Refuse }
    }
}

/// Where a fleet keeps its buckets.
pub(crate) trait RateStore: Send + Sync {
    /// Answers how long it is until the charge fits. Zero means that it was made.
    fn charge(&self, id: BucketId, charge: Charge) -> Pending<'_, Duration>;

    /// Notes that `process` uses the bucket, and answers how many processes do.
    fn check_in(&self, id: BucketId, process: u64) -> Pending<'_, u32>;
}

/// The buckets on `backend`, or without one in this process.
pub(crate) fn rate_store(backend: Option<&Backend>, clock: Clock) -> Arc<dyn RateStore> {
    match backend {
        Some(Backend::Redis(redis)) => Arc::new(RedisRates(redis.clone())),
        #[cfg(feature = "test-util")]
        Some(Backend::Memory(memory)) => Arc::new(memory.share(|| MemoryRates::new(clock))),
        None => Arc::new(InMemory::alone(MemoryRates::new(clock))),
    }
}

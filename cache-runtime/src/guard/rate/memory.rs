//! Buckets in this process's memory.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use super::{BucketId, CHECK_IN_LASTS, Charge, RateStore, WhenFull};
use crate::clock::{Clock, Moment};
use crate::store::{InMemory, Pending};

const MAX_BUCKETS: usize = 50_000;

/// A bounded set of buckets. When it is full, the emptier half is forgotten.
pub(crate) struct Buckets {
    clock: Clock,
    empty_at: Mutex<HashMap<BucketId, Duration>>,
}

impl Buckets {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, empty_at: Mutex::default() }
    }

    /// As [`RateStore::charge`].
    pub(crate) fn charge(&self, id: BucketId, charge: Charge) -> Duration {
        let debt = self.update(id, |debt| {
            let fits = debt + charge.cost <= charge.capacity;
            if fits || charge.when_full == WhenFull::Reserve { debt + charge.cost } else { debt }
        });
        match (debt + charge.cost).saturating_sub(charge.capacity) {
            Duration::ZERO => Duration::ZERO,
            // The clock may not yet show the end of the wait when it comes.
            wait => wait + self.clock.lag(),
        }
    }

    /// Replaces a bucket's debt, and returns what it was.
    pub(crate) fn update(&self, id: BucketId, new: impl FnOnce(Duration) -> Duration) -> Duration {
        let mut buckets = self.empty_at.lock();
        let now = self.now();
        if buckets.len() >= MAX_BUCKETS {
            let mut times: Vec<_> = buckets.values().copied().collect();
            let median = *times.select_nth_unstable(MAX_BUCKETS / 2).1;
            buckets.retain(|_, empty_at| *empty_at > median.max(now));
        }
        let empty_at = buckets.entry(id).or_default();
        let debt = empty_at.saturating_sub(now);
        *empty_at = now + new(debt);
        debt
    }

    /// In whole microseconds like a charge, so that a wait ends exactly when it said.
    fn now(&self) -> Duration {
        let now = self.clock.now().since(Moment::PAST);
        Duration::new(now.as_secs(), now.subsec_micros() * 1_000)
    }
}

/// The rate store of a runtime without Redis, and of an in-memory fleet.
pub(crate) struct MemoryRates {
    buckets: Buckets,
    checked_in_until: Mutex<HashMap<(BucketId, u64), Moment>>,
}

impl MemoryRates {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { buckets: Buckets::new(clock), checked_in_until: Mutex::default() }
    }
}

impl RateStore for InMemory<MemoryRates> {
    fn charge(&self, id: BucketId, charge: Charge) -> Pending<'_, Duration> {
        self.ask(move |rates| rates.buckets.charge(id, charge))
    }

    fn check_in(&self, id: BucketId, process: u64) -> Pending<'_, u32> {
        self.ask(move |rates| {
            let (now, mut members) = (rates.buckets.clock.now(), rates.checked_in_until.lock());
            members.retain(|_, until| *until > now);
            members.insert((id, process), now + CHECK_IN_LASTS);
            members.keys().map(|(bucket, _)| u32::from(*bucket == id)).sum()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_keys_is_bounded_and_frees_no_full_bucket() {
        let buckets = Buckets::new(Clock::System);
        let charge = Charge::one_of(2, Duration::from_secs(2 * 60 * 60));
        let greedy = BucketId(u128::MAX);
        assert!(buckets.charge(greedy, charge).is_zero());
        assert!(buckets.charge(greedy, charge).is_zero());
        for id in 0..3 * MAX_BUCKETS as u128 {
            assert!(buckets.charge(BucketId(id), charge).is_zero());
        }
        assert!(buckets.empty_at.lock().len() <= MAX_BUCKETS);
        assert!(!buckets.charge(greedy, charge).is_zero());
    }
}

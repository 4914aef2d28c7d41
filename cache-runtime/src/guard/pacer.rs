//! `max_qps`: this process's use of a bucket that the fleet shares.
//!
//! However many loads are refused or queued here, the process asks the store only a few times a
//! second beyond the loads that do run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::sleep;

use super::rate::{BucketId, Buckets, CHECK_IN_LASTS, Charge, RateStore, WhenFull};
use super::{Reason, Rejected};
use crate::clock::{Clock, Moment};

/// The bucket holds this long a burst.
const SECOND: Duration = Duration::from_secs(1);
/// A process that finds the bucket full asks at most this often in a second. No turn is lost by
/// that: they gather in the bucket meanwhile.
const ASKS_PER_SECOND: u32 = 20;
const REST: Duration = SECOND.checked_div(ASKS_PER_SECOND).unwrap();
/// After this long a background load takes its turn like a caller, so that a flood of refusable
/// calls cannot stop all refreshing.
const BACKGROUND_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Pacer {
    id: BucketId,
    max_qps: u32,
    store: Arc<dyn RateStore>,
    clock: Clock,
    /// The [`Moment`] until which the bucket is known to be full.
    full_until: AtomicU64,
    /// Callers queue for this lock; only its holder talks to the store.
    callers: Mutex<Reserved>,
    queued_callers: AtomicU32,
    background: Mutex<()>,
    /// The size of the fleet when the store last answered.
    processes: AtomicU32,
    /// This process's share, for when the store does not answer.
    share: Buckets,
}

/// Turns that are paid for.
struct Reserved {
    turns: u32,
    from: Moment,
}

impl Pacer {
    pub(super) fn new(origin: &str, max_qps: u32, store: Arc<dyn RateStore>, clock: Clock) -> Self {
        Self {
            id: BucketId::ORIGINS.child(origin),
            max_qps,
            store,
            clock,
            full_until: AtomicU64::new(Moment::PAST.0),
            callers: Mutex::new(Reserved { turns: 0, from: Moment::PAST }),
            queued_callers: AtomicU32::new(0),
            background: Mutex::new(()),
            processes: AtomicU32::new(1),
            share: Buckets::new(clock),
        }
    }

    pub(super) fn queued(&self) -> u32 {
        self.queued_callers.load(Relaxed)
    }

    /// Refuses when it is known, without asking, that there is no turn.
    pub(super) fn check(&self) -> Result<(), Rejected> {
        let full = Moment(self.full_until.load(Relaxed)).since(self.clock.now());
        match full.max(self.one().cost.saturating_mul(self.queued())) {
            Duration::ZERO => Ok(()),
            wait => Err(Rejected::new(Reason::Rate, wait + self.clock.lag())),
        }
    }

    /// Takes a turn if there is one now.
    pub(super) async fn try_turn(&self) -> Result<(), Rejected> {
        self.check()?;
        let wait = match self.charge(self.one()).await {
            Duration::ZERO => return Ok(()),
            wait => wait.max(REST),
        };
        self.full_until.store((self.clock.now() + wait).0, Relaxed);
        Err(Rejected::new(Reason::Rate, wait + self.clock.lag()))
    }

    /// Waits for a turn, in order of arrival.
    ///
    /// Only the head of the queue reserves, and only a few turns. So processes alternate, and
    /// callers that give up leave no long debt behind.
    pub(super) async fn wait_turn(&self) {
        let _queued = Queued::new(&self.queued_callers);
        let mut reserved = self.callers.lock().await;
        if reserved.turns == 0 || reserved.from + SECOND < self.clock.now() {
            let turns = self.queued().min(self.max_qps / ASKS_PER_SECOND).max(1);
            let one = self.one();
            let charge = Charge { cost: one.cost * turns, when_full: WhenFull::Reserve, ..one };
            let wait = self.charge(charge).await;
            *reserved = Reserved { turns, from: self.clock.now() + wait };
        }
        self.clock.sleep_until(reserved.from).await;
        reserved.turns -= 1;
    }

    /// Takes a turn that no caller needs, which leaves half of the burst to callers. Otherwise
    /// says how long to wait.
    pub(super) async fn try_spare_turn(&self) -> Result<(), Duration> {
        self.check().map_err(|refusal| refusal.retry_after())?;
        let one = self.one();
        let capacity = one.cost * self.max_qps.div_ceil(2);
        match self.charge(Charge { capacity, ..one }).await {
            Duration::ZERO => Ok(()),
            wait => Err(wait),
        }
    }

    pub(super) async fn wait_spare_turn(&self) {
        let _head = self.background.lock().await;
        let patient_until = self.clock.now() + BACKGROUND_PATIENCE;
        while let Err(wait) = self.try_spare_turn().await {
            if self.clock.now() >= patient_until && self.queued() == 0 {
                return self.wait_turn().await;
            }
            sleep(wait.clamp(REST, SECOND)).await;
        }
    }

    /// Keeps count of the fleet, for ever.
    pub(super) async fn count_fleet(&self) {
        let process = fastrand::u64(..);
        loop {
            if let Ok(processes) = self.store.check_in(self.id, process).await {
                self.processes.store(processes.max(1), Relaxed);
            }
            sleep(CHECK_IN_LASTS / 5).await;
        }
    }

    fn one(&self) -> Charge {
        Charge::one_of(self.max_qps, SECOND)
    }

    async fn charge(&self, charge: Charge) -> Duration {
        let answer = self.store.charge(self.id, charge).await;
        let cost = charge.cost * self.processes.load(Relaxed);
        let capacity = charge.capacity.max(cost);
        let Ok(wait) = answer else {
            return self.share.charge(self.id, Charge { cost, capacity, ..charge });
        };
        // The share follows the fleet's bucket, so that an outage does not begin with a burst.
        let added = if wait.is_zero() { cost } else { capacity };
        self.share.update(self.id, |debt| (debt + added).min(capacity).max(debt));
        wait
    }
}

/// Counts a caller for as long as it is in the queue.
struct Queued<'a>(&'a AtomicU32);

impl<'a> Queued<'a> {
    fn new(count: &'a AtomicU32) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

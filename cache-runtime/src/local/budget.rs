//! The memory that all of a runtime's copies share, and which of them gives way.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use seize::{Collector, Guard};
use tokio::sync::Notify;

use super::Copies;
use super::eviction::{Place, Queues};
use super::index::Ticket;
use crate::clock::{Clock, Moment};

/// Copies that have left their maps are freed in batches, each on the thread that took them out.
/// That is hastened once they weigh this much.
const MOST_UNFREED: usize = 32 << 10;
/// It counts as full with less than one part in this many left.
const SLACK: usize = 256;

pub(crate) struct Budget {
    limit: usize,
    bytes: AtomicUsize,
    entries: AtomicUsize,
    /// That of every map. A thread frees nothing until it drops its last guard, so one that is taken
    /// before a lock keeps values' `Drop` out from under it.
    pub(super) collector: Arc<Collector>,
    unfreed: AtomicUsize,
    /// Taken before any function's ledger.
    order: Mutex<Order>,
    /// The [`Moment`] at which a copy is next of no use.
    sweep_at: AtomicU64,
    sooner_sweep: Notify,
}

#[derive(Default)]
struct Order {
    queues: Queues,
    /// By [`Place::member`].
    members: Vec<Weak<Copies>>,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        let (bytes, entries, collector, unfreed, order, sooner_sweep) = Default::default();
        let sweep_at = AtomicU64::new(Moment::NEVER.0);
        Arc::new(Self { limit, bytes, entries, collector, unfreed, order, sweep_at, sooner_sweep })
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Returns its number.
    pub(super) fn add_member(&self, copies: Weak<Copies>) -> u32 {
        let members = &mut self.order.lock().members;
        members.push(copies);
        u32::try_from(members.len() - 1).expect("a program has fewer instantiations")
    }

    pub(super) fn charge(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        self.entries.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn refund(&self, bytes: usize, guard: &impl Guard) {
        self.bytes.fetch_sub(bytes, Ordering::Relaxed);
        self.entries.fetch_sub(1, Ordering::Relaxed);
        if self.unfreed.fetch_add(bytes, Ordering::Relaxed) + bytes >= MOST_UNFREED {
            self.unfreed.store(0, Ordering::Relaxed);
            guard.flush();
        }
    }

    /// Once it is full, a key must come twice to displace another.
    pub(super) fn admits(&self, ticket: Ticket) -> bool {
        self.bytes() < self.limit - self.limit / SLACK || self.order.lock().queues.has_seen(ticket)
    }

    /// Queues a new copy, if there is one, and evicts until all fit.
    pub(super) fn make_room(&self, new: Option<Place>) {
        let Order { queues, members } = &mut *self.order.lock();
        let member = |place: Place| members[place.member as usize].upgrade();
        let spend_use = |place| member(place)?.spend_use(place);
        if let Some(place) = new {
            queues.push(place, spend_use);
        }
        while self.bytes() > self.limit {
            let Some(victim) = queues.victim(spend_use) else {
                break;
            };
            member(victim).inspect(|copies| copies.evict(victim));
        }
        self.tidy_queues(queues, members);
    }

    /// Forgets the places of copies that have gone, once they are many.
    pub(crate) fn tidy(&self) {
        let _guard = self.collector.enter();
        let Order { queues, members } = &mut *self.order.lock();
        self.tidy_queues(queues, members);
    }

    fn tidy_queues(&self, queues: &mut Queues, members: &[Weak<Copies>]) {
        queues.tidy(self.entries.load(Ordering::Relaxed), |place| {
            members[place.member as usize].upgrade().is_some_and(|copies| copies.holds(place))
        });
    }

    /// Says that a copy may be of no use from `moment` on.
    pub(crate) fn sweep_by(&self, moment: Moment) {
        if bring_forward(&self.sweep_at, moment) {
            self.sooner_sweep.notify_one();
        }
    }

    /// Waits until a sweep is due. That must then say when the next one is.
    pub(crate) async fn sweep_due(&self, clock: Clock) {
        loop {
            let due = Moment(self.sweep_at.load(Ordering::SeqCst));
            tokio::select! {
                () = clock.sleep_until(due) => break,
                () = self.sooner_sweep.notified() => {}
            }
        }
        self.sweep_at.store(Moment::NEVER.0, Ordering::SeqCst);
    }
}

/// False if the deadline was no later already, which takes no write.
pub(super) fn bring_forward(deadline: &AtomicU64, to: Moment) -> bool {
    to.0 < deadline.load(Ordering::SeqCst) && to.0 < deadline.fetch_min(to.0, Ordering::SeqCst)
}

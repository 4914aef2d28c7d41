//! The invalidations that one server is owed, and those that it took lately and may yet lose.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::queue::{Overflow, Timeline, fitted};
use crate::clock::{Clock, Moment};
use crate::redis::LinkEvent;
use crate::store::{Address, Change, Subject};

/// How far back a new master may have lost acknowledged writes.
const FAILOVER_WINDOW: Duration = Duration::from_secs(30);
/// How long the whole fleet takes to find a server back, and to replay what it owes there.
const SETTLING: Duration = Duration::from_secs(2);

pub(crate) struct Backlog {
    clock: Clock,
    overflow: Arc<Overflow>,
    state: Mutex<Queues>,
    /// The length of `owed`, for the calls that find it empty.
    owed_count: AtomicUsize,
    /// Signals that a replay is worth a try.
    pub(super) work: Notify,
    /// How often the master has changed. Raised while `state` is locked.
    masters: AtomicU64,
    /// The [`Moment`] from which other processes should owe the server nothing either.
    settled_from: AtomicU64,
}

#[derive(Default)]
struct Queues {
    /// Each with a serial number, so that a replay does not write off one owed again meanwhile.
    owed: foldhash::HashMap<Change, u64>,
    serial: u64,
    recent: Timeline,
}

impl Backlog {
    pub(crate) fn new(clock: Clock, overflow: Arc<Overflow>) -> Arc<Self> {
        let (state, owed_count, work, masters, settled_from) = Default::default();
        Arc::new(Self { clock, overflow, state, owed_count, work, masters, settled_from })
    }

    /// Must see each of the server's events before anything else does.
    pub(crate) fn hear(&self, event: LinkEvent) {
        match event {
            // Only a living master ages the window: an outage can outlast it.
            LinkEvent::HeardUpTo(moment) => {
                let _freed_after_the_lock =
                    self.state.lock().recent.take_until(moment - FAILOVER_WINDOW);
            }
            LinkEvent::MasterChanged => self.update(|state| {
                self.masters.fetch_add(1, Ordering::AcqRel);
                state.recent.take_until(Moment::NEVER).for_each(|change| self.add(state, change));
            }),
            LinkEvent::Down => self.settled_from.store(Moment::NEVER.0, Ordering::Release),
            LinkEvent::Gap | LinkEvent::Up | LinkEvent::Restarted => {}
        }
        if matches!(event, LinkEvent::Up | LinkEvent::MasterChanged) {
            self.settled_from.store((self.clock.now() + SETTLING).0, Ordering::Release);
            self.work.notify_one();
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.owed_count.load(Ordering::Acquire)
    }

    /// False in an outage and just after it, when the server may hold what another process has
    /// invalidated meanwhile.
    pub(crate) fn is_settled(&self) -> bool {
        self.clock.now().0 >= self.settled_from.load(Ordering::Acquire)
    }

    /// Whether the server may still hold something at `at` that this process has invalidated.
    pub(crate) fn covers(&self, at: &Address) -> bool {
        self.len() > 0 && self.covers_any(at.subjects())
    }

    /// Whether the server has yet to take this process's invalidation of one of `subjects`.
    pub(crate) fn covers_any(&self, subjects: impl Iterator<Item = Subject>) -> bool {
        self.len() > 0 && {
            let state = self.state.lock();
            subjects.flat_map(Subject::changes).any(|change| state.owed.contains_key(&change))
        }
    }

    pub(crate) fn owe(&self, changes: impl IntoIterator<Item = Change>) {
        self.update(|state| changes.into_iter().for_each(|change| self.add(state, change)));
    }

    pub(super) fn masters(&self) -> u64 {
        self.masters.load(Ordering::Acquire)
    }

    /// What is owed, each with its serial number.
    pub(super) fn owed(&self) -> Vec<(Change, u64)> {
        self.state.lock().owed.iter().map(|(change, &serial)| (change.clone(), serial)).collect()
    }

    /// Notes changes that the server took, and that were sent when its master had changed `masters`
    /// times.
    pub(super) fn taken(&self, changes: impl Iterator<Item = Change>, masters: u64) {
        let now = self.clock.now();
        self.update(|state| {
            for change in changes {
                if self.masters() == masters {
                    state.recent.insert(now, fitted(change.keeping_nothing(), state.recent.len()));
                } else {
                    // The old master may have taken it, after the recent ones were owed to the new.
                    self.add(state, change);
                }
            }
        });
    }

    /// Writes off changes that have been replayed, unless they have been owed again since.
    pub(super) fn replayed<'a>(&self, changes: impl Iterator<Item = &'a (Change, u64)>) {
        self.update(|state| {
            for (change, serial) in changes {
                if state.owed.get(change) == Some(serial) {
                    state.owed.remove(change);
                }
            }
            if state.owed.is_empty() {
                state.owed.shrink_to_fit();
            }
        });
    }

    fn add(&self, state: &mut Queues, change: Change) {
        // A replay comes late, when the revision to keep may be old itself.
        let change = change.keeping_nothing();
        let queued = if state.owed.contains_key(&change) { 0 } else { state.owed.len() };
        state.serial += 1;
        state.owed.insert(self.overflow.fit(change, queued), state.serial);
    }

    fn update(&self, change: impl FnOnce(&mut Queues)) {
        let mut state = self.state.lock();
        let was_empty = state.owed.is_empty();
        change(&mut state);
        self.owed_count.store(state.owed.len(), Ordering::Release);
        if was_empty && !state.owed.is_empty() {
            self.work.notify_one();
        }
    }
}

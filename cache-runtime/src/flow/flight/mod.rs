//! Coalescing within a process. A key has one flight for as long as any call or refresh is in it.

#[cfg(test)]
mod schedules;
mod state;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, PoisonError};
#[cfg(not(test))]
use std::sync::{Mutex, MutexGuard};

#[cfg(test)]
use shuttle::sync::{Mutex, MutexGuard};

use self::state::State;
pub(super) use self::state::{Ending, Member, Now, Role, Stage, Turn, WAVE_GROWTH};
use super::nesting::WaitNode;
use crate::invalidation::{Floor, Tick};
use crate::key::Key;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Flight<T> {
    state: Mutex<State<T>>,
    /// Steps at each change that can end a wait. Read it before the look that decides to wait.
    pub(super) changes: Floor,
    /// Counts the news from other processes that can end a wait for their lease.
    news: AtomicU64,
    /// Made when the flight first loads, or is called from a load.
    node: OnceLock<Arc<WaitNode>>,
}

impl<T> Flight<T> {
    pub(super) fn node(&self) -> &Arc<WaitNode> {
        self.node.get_or_init(Arc::default)
    }

    fn bring_news(&self) {
        self.news.fetch_add(1, Ordering::AcqRel);
        self.changes.step();
    }
}

/// The flights of one instantiation. Only members hold one, so only they drop its outcome.
pub(super) struct Flights<T> {
    by_key: Mutex<foldhash::HashMap<Key, Boarding<T>>>,
}

struct Boarding<T> {
    flight: Arc<Flight<T>>,
    joined: u64,
    left: u64,
}

impl<T: Clone> Flights<T> {
    pub(super) fn new() -> Self {
        Self { by_key: Mutex::default() }
    }

    /// Counts in the member that `member` makes from an id. It must [`leave`](Self::leave).
    pub(super) fn join(&self, key: &Key, member: impl FnOnce(u64) -> Member) -> Seat<T> {
        let mut by_key = lock(&self.by_key);
        let Boarding { flight, joined, .. } = by_key.entry(key.clone()).or_insert_with(|| {
            let (changes, news, node) = Default::default();
            let flight = Arc::new(Flight { state: Mutex::new(State::new()), changes, news, node });
            Boarding { flight, joined: 0, left: 0 }
        });
        *joined += 1;
        Seat { flight: flight.clone(), member: member(*joined) }
    }

    /// For a member that is not running.
    pub(super) fn leave(&self, key: &Key) {
        let mut by_key = lock(&self.by_key);
        if let Some(mut boarding) = by_key.remove(key) {
            boarding.left += 1;
            if boarding.left < boarding.joined {
                by_key.insert(key.clone(), boarding);
            }
        }
    }

    pub(super) fn contains(&self, key: &Key) -> bool {
        lock(&self.by_key).contains_key(key)
    }

    /// Outdates whatever the key's flight has read or begun to load before `floor`.
    pub(super) fn void(&self, key: &Key, floor: Tick) {
        if let Some(Boarding { flight, .. }) = lock(&self.by_key).get(key) {
            lock(&flight.state).void(floor);
            flight.bring_news();
        }
    }

    /// Says that another process's lease on the key has ended.
    pub(super) fn wake(&self, key: &Key) {
        if let Some(Boarding { flight, .. }) = lock(&self.by_key).get(key) {
            flight.bring_news();
        }
    }
}

/// One member's hold on a flight.
pub(super) struct Seat<T> {
    pub(super) flight: Arc<Flight<T>>,
    pub(super) member: Member,
}

impl<T: Clone> Seat<T> {
    pub(super) fn news(&self) -> u64 {
        self.flight.news.load(Ordering::Acquire)
    }

    pub(super) fn turn(&self, now: Now) -> Turn<T> {
        self.state().turn(self.member, now)
    }

    /// Makes it a refresh that begins at `since`, unless one is under way or a load is.
    pub(super) fn begin_refresh(&mut self, since: Tick, now: Now) -> bool {
        let refresh = Member { since, role: Role::Refresh, ..self.member };
        let has_begun = self.state().begin_refresh(refresh, now);
        if has_begun {
            self.member = refresh;
        }
        has_begun
    }

    pub(super) fn begin_reload(&mut self, now: Now) {
        self.member.role = Role::Reload;
        self.state().begin(self.member, now);
    }

    pub(super) fn advance(&self, now: Now) -> Turn<T> {
        self.state().advance(self.member, now)
    }

    pub(super) fn close_wave(&self) -> usize {
        self.state().close_wave()
    }

    pub(super) fn is_running(&self) -> bool {
        self.state().is_running(self.member)
    }

    pub(super) fn came_during_load(&self) -> bool {
        self.state().came_during_load(self.member)
    }

    pub(super) fn outcome(&self) -> Option<T> {
        self.state().outcome_for(self.member)
    }

    /// Whether the key has been invalidated since `as_of`.
    pub(super) fn is_voided(&self, as_of: Tick) -> bool {
        self.state().is_voided(as_of)
    }

    pub(super) fn set_stage(&self, stage: Stage) {
        self.state().set_stage(self.member, stage);
        // Only a run that queues or stands aside can cease to be worth waiting for.
        if matches!(stage, Stage::Queued | Stage::Reading) {
            self.flight.changes.step();
        }
    }

    pub(super) fn end(&self, ending: Ending<T>) {
        // An outcome is the user's, so it is dropped after the lock.
        let (has_changed, _older_outcome) = self.state().end(self.member, ending);
        // A later member will look before it waits.
        if has_changed && !self.is_alone() {
            self.flight.changes.step();
        }
    }

    /// Whether only the map and this seat hold the flight.
    pub(super) fn is_alone(&self) -> bool {
        Arc::strong_count(&self.flight) <= 2
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        lock(&self.flight.state)
    }
}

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
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use self::state::State;
pub(super) use self::state::{Ending, Member, Now, Role, Stage, Turn};
use super::nesting::Waits;
use crate::key::Key;
use crate::local::Tick;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Flight<T> {
    state: Mutex<State<T>>,
    changed: Notify,
    /// Counts the news from other processes that can end a wait for their lease.
    news: AtomicU64,
    /// Made when the flight first loads, or is called from a load.
    waits: OnceLock<Arc<Waits>>,
}

impl<T> Flight<T> {
    pub(super) fn waits(&self) -> &Arc<Waits> {
        self.waits.get_or_init(Arc::default)
    }

    fn bring_news(&self) {
        self.news.fetch_add(1, Ordering::AcqRel);
        self.changed.notify_waiters();
    }
}

/// The flights of one function.
pub(super) struct Flights<T> {
    by_key: Mutex<foldhash::HashMap<Key, Counted<T>>>,
}

/// A flight, and the number of its members.
type Counted<T> = (Arc<Flight<T>>, usize);

impl<T: Clone> Flights<T> {
    pub(super) fn new() -> Self {
        Self { by_key: Mutex::default() }
    }

    /// Counts one more member into the key's flight. It must [`leave`](Self::leave).
    pub(super) fn join(&self, key: &Key, member: Member) -> Seat<T> {
        let mut by_key = lock(&self.by_key);
        let (flight, members) = by_key.entry(key.clone()).or_insert_with(|| {
            let (changed, news, waits) = Default::default();
            (Arc::new(Flight { state: Mutex::new(State::new()), changed, news, waits }), 0)
        });
        *members += 1;
        Seat { flight: flight.clone(), member }
    }

    /// If the member was running, another takes its place.
    pub(super) fn leave(&self, key: &Key, seat: &Seat<T>) {
        seat.end(Ending::Abandoned);
        let mut by_key = lock(&self.by_key);
        if let Some((_, members)) = by_key.get_mut(key) {
            *members -= 1;
            if *members == 0 {
                by_key.remove(key);
            }
        }
    }

    /// Outdates whatever the key's flight has read or begun to load before `floor`.
    pub(super) fn void(&self, key: &Key, floor: Tick) {
        if let Some(flight) = self.get(key) {
            let mut state = lock(&flight.state);
            state.voided = state.voided.max(floor);
            drop(state);
            flight.bring_news();
        }
    }

    /// Says that another process's lease on the key has ended.
    pub(super) fn wake(&self, key: &Key) {
        if let Some(flight) = self.get(key) {
            flight.bring_news();
        }
    }

    /// Has every member look at its floor and at the store's state again.
    pub(super) fn stir(&self) {
        lock(&self.by_key).values().for_each(|(flight, _)| flight.changed.notify_waiters());
    }

    fn get(&self, key: &Key) -> Option<Arc<Flight<T>>> {
        lock(&self.by_key).get(key).map(|(flight, _)| flight.clone())
    }
}

/// One member's hold on a flight.
pub(super) struct Seat<T> {
    pub(super) flight: Arc<Flight<T>>,
    pub(super) member: Member,
}

impl<T: Clone> Seat<T> {
    /// Resolves at the flight's next change. Take it before the look that decides to wait.
    pub(super) fn changed(&self) -> Notified<'_> {
        self.flight.changed.notified()
    }

    pub(super) fn news(&self) -> u64 {
        self.flight.news.load(Ordering::Acquire)
    }

    pub(super) fn turn(&self, now: Now) -> Turn<T> {
        self.state().turn(self.member, now)
    }

    pub(super) fn begin_refresh(&self, now: Now) -> bool {
        self.state().begin_refresh(self.member, now)
    }

    pub(super) fn advance(&self, now: Now) -> Turn<T> {
        self.state().advance(self.member, now)
    }

    pub(super) fn is_running(&self) -> bool {
        self.state().is_running(self.member)
    }

    pub(super) fn has_outcome(&self) -> bool {
        self.state().outcome_for(self.member).is_some()
    }

    pub(super) fn set_stage(&self, stage: Stage) {
        self.state().set_stage(self.member, stage);
        // Only a run that has to queue can cease to be worth waiting for.
        if stage == Stage::Queued {
            self.flight.changed.notify_waiters();
        }
    }

    pub(super) fn end(&self, ending: Ending<T>) {
        if self.state().end(self.member, ending) {
            self.flight.changed.notify_waiters();
        }
    }

    /// Runs `keep` unless the key has been invalidated since `as_of`. An invalidation comes wholly
    /// before it, or after it and so finds what it kept.
    pub(super) fn unless_voided<R>(&self, as_of: Tick, keep: impl FnOnce() -> R) -> Option<R> {
        let state = self.state();
        (as_of >= state.voided).then(keep)
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        lock(&self.flight.state)
    }
}

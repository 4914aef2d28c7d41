//! `max_concurrent`: a semaphore whose queue has ranks, and which cannot deadlock nested loads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Who goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// A load that a holder of a slot may be waiting for.
    Awaited,
    Caller,
    Background,
}

pub(super) struct Slots {
    limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    taken: usize,
    /// How many of the taken slots belong to a load that waits for another load.
    stalled: usize,
    queue: BTreeMap<(Rank, u64), Arc<Notify>>,
    arrivals: u64,
}

impl Slots {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, state: Mutex::default() })
    }

    pub(super) fn taken(&self) -> usize {
        self.state.lock().taken
    }

    pub(super) fn queued(&self) -> usize {
        self.state.lock().queue.len()
    }

    pub(super) fn try_take(self: &Arc<Self>, rank: Rank) -> Option<Slot> {
        self.take_as((rank, u64::MAX))
    }

    pub(super) async fn take(self: &Arc<Self>, rank: Rank) -> Slot {
        let turn = Arc::new(Notify::new());
        let place = self.change(|state| {
            state.arrivals += 1;
            state.queue.insert((rank, state.arrivals), Arc::clone(&turn));
            Place { slots: self, key: (rank, state.arrivals) }
        });
        loop {
            match self.take_as(place.key) {
                Some(slot) => return slot,
                None => turn.notified().await,
            }
        }
    }

    fn take_as(self: &Arc<Self>, key: (Rank, u64)) -> Option<Slot> {
        let mut state = self.state.lock();
        let is_next = state.queue.keys().next().is_none_or(|first| key <= *first);
        (is_next && self.has_room(&state, key.0)).then(|| {
            state.taken += 1;
            Slot { slots: Arc::clone(self), stalls: AtomicUsize::new(0) }
        })
    }

    fn has_room(&self, state: &State, rank: Rank) -> bool {
        match rank {
            // When every holder waits for another load, this may be the one that they wait for.
            Rank::Awaited => state.taken < self.limit || state.stalled == state.taken,
            Rank::Caller => state.taken < self.limit,
            // A caller that can be refused does not queue, so a quarter is kept free for it.
            Rank::Background => state.taken < self.limit - self.limit / 4,
        }
    }

    /// Changes the state, then wakes the head of the queue if there is room for it.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        if let Some(((rank, _), turn)) = state.queue.first_key_value()
            && self.has_room(&state, *rank)
        {
            turn.notify_one();
        }
        outcome
    }
}

/// A place in the queue, given up on drop.
struct Place<'a> {
    slots: &'a Slots,
    key: (Rank, u64),
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.slots.change(|state| state.queue.remove(&self.key));
    }
}

/// One of an origin's `max_concurrent` loads.
pub(super) struct Slot {
    slots: Arc<Slots>,
    /// Changed only under the lock of `slots`.
    stalls: AtomicUsize,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.change(|state| state.taken -= 1);
    }
}

/// While it lives, the slot's holder counts as waiting for another load.
pub(super) struct Stall(Arc<Slot>);

impl Stall {
    pub(super) fn new(slot: Arc<Slot>) -> Self {
        slot.slots.change(|state| {
            state.stalled += usize::from(slot.stalls.fetch_add(1, Relaxed) == 0);
        });
        Self(slot)
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.slots.change(|state| {
            state.stalled -= usize::from(self.0.stalls.fetch_sub(1, Relaxed) == 1);
        });
    }
}

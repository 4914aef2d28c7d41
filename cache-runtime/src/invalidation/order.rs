//! The order of events in one process, which decides whether a value predates an invalidation.

use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, SelectAll, select_all};
use tokio::sync::Notify;

/// A place in the order. A value is "as of" the tick taken just before it was read or loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(u64);

impl Tick {
    pub(crate) const FIRST: Self = Self(0);
    pub(crate) const LAST: Self = Self(u64::MAX);

    pub(crate) fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

/// Hands out ticks. It has a cache line to itself, since every miss writes it.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Ticker(AtomicU64);

impl Ticker {
    /// A tick after everything so far, and no later than anything to come. For a call's start, and
    /// for an invalidation's floor.
    pub(crate) fn current(&self) -> Tick {
        Tick(self.0.load(Ordering::SeqCst))
    }

    /// A tick before every call and invalidation to come. For a read or a load.
    pub(crate) fn take(&self) -> Tick {
        Tick(self.0.fetch_add(1, Ordering::SeqCst))
    }

    /// As [`Self::current`], and above every tick so far.
    pub(crate) fn advance(&self) -> Tick {
        Tick(self.take().0 + 1)
    }
}

/// Values as of a tick below the floor have been invalidated. Raising it wakes only those who wait
/// for this floor, so an invalidation costs nothing for what it does not touch.
#[derive(Default)]
pub(crate) struct Floor {
    tick: AtomicU64,
    raised: Notify,
}

impl Floor {
    #[inline]
    pub(crate) fn get(&self) -> Tick {
        Tick(self.tick.load(Ordering::Acquire))
    }

    pub(crate) fn raise(&self, to: Tick) {
        self.raise_then(to, || ());
    }

    /// Raises it, and runs `before_waking`.
    pub(super) fn raise_then(&self, to: Tick, before_waking: impl FnOnce()) {
        self.tick.fetch_max(to.0, Ordering::AcqRel);
        before_waking();
        self.raised.notify_waiters();
    }

    /// Raises it by one, for a floor that only counts changes.
    pub(crate) fn step(&self) {
        self.tick.fetch_add(1, Ordering::AcqRel);
        self.raised.notify_waiters();
    }

    /// Waits until it is above `tick`.
    pub(crate) async fn above(&self, tick: Tick) {
        loop {
            let raised = self.raised.notified();
            if self.get() > tick {
                return;
            }
            raised.await;
        }
    }
}

/// Waits until one of the floors, of which there must be some, is above the tick beside it.
pub(crate) fn any_above<'a>(
    floors: impl Iterator<Item = (&'a Floor, Tick)>,
) -> SelectAll<BoxFuture<'a, ()>> {
    select_all(floors.map(|(floor, tick)| floor.above(tick).boxed()))
}

//! A value in process memory, and what is known of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::eviction::Uses;
use crate::clock::Moment;
use crate::envelope::{Makeshift, Revision};
use crate::function::Value;
use crate::function::policy::Class;
use crate::invalidation::{CheckedAt, Dependencies, TagFloors, Tick};
use crate::keeper;

/// In place of a time, it marks a copy that only waits to be freed. No hit takes one.
const REMOVED: u64 = Moment::PAST.0 + 1;

/// What a hit reads comes first, so it spans few cache lines.
#[derive(Clone)]
#[repr(C)]
pub(crate) struct Record {
    pub(crate) value: Value,
    pub(crate) as_of: Tick,
    pub(crate) fresh_until: Moment,
    pub(crate) dependencies: Dependencies,
    pub(crate) born: Moment,
    /// When the read or the load that vouches for it began.
    pub(crate) checked: Moment,
    pub(crate) revision: Revision,
    pub(crate) class: Class,
    pub(crate) makeshift: Option<Makeshift>,
    pub(crate) home: Home,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// The store has it too, so it can be checked there.
    Store,
    Process,
}

#[repr(C)]
pub(crate) struct LocalCopy {
    /// Until then a call has nothing to do but take the value.
    quiet_until: AtomicU64,
    pub(super) uses: Uses,
    pub(crate) checked_at: CheckedAt,
    pub(crate) tags: TagFloors,
    pub(crate) record: Record,
    pub(super) weight: usize,
}

impl LocalCopy {
    pub(crate) fn new(record: Record, tags: TagFloors, weight: usize, quiet_until: Moment) -> Self {
        let (uses, checked_at) = Default::default();
        Self { quiet_until: AtomicU64::new(quiet_until.0), uses, checked_at, tags, record, weight }
    }

    #[inline]
    pub(crate) fn quiet_until(&self) -> Moment {
        Moment(self.quiet_until.load(Ordering::Relaxed))
    }

    pub(crate) fn set_quiet_until(&self, moment: Moment) {
        let unless_removed = |old| (old != REMOVED).then_some(moment.0);
        _ = self.quiet_until.fetch_update(Ordering::AcqRel, Ordering::Acquire, unless_removed);
    }

    /// Counts a call in the copy's favour.
    #[inline]
    pub(crate) fn touch(&self) {
        self.uses.raise();
    }

    /// Whether it has been used since eviction last looked at it.
    pub(super) fn spend_use(&self) -> bool {
        !self.is_removed() && self.uses.spend()
    }

    pub(super) fn is_removed(&self) -> bool {
        self.quiet_until.load(Ordering::Acquire) == REMOVED
    }

    pub(super) fn mark_removed(&self) {
        self.quiet_until.store(REMOVED, Ordering::SeqCst);
    }
}

impl Drop for LocalCopy {
    /// The map frees removed copies on whichever thread uses it next.
    fn drop(&mut self) {
        if keeper::is_this_thread() {
            keeper::discard(std::mem::replace(&mut self.record.value, Arc::new(())));
        }
    }
}

//! What is known of a value in process memory.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use super::eviction::Uses;
use crate::clock::Moment;
use crate::envelope::{Makeshift, Revision};
use crate::function::Value;
use crate::function::policy::Class;
use crate::invalidation::{CheckedAt, Dependencies, Floors, TagFloors, Tick};

/// In place of a time, it marks a copy that only waits to be freed. No hit takes one.
const REMOVED: u64 = Moment::PAST.0 + 1;

/// A value on its way through the flow. With `()` for the value, it is only the facts.
#[derive(Clone)]
pub(crate) struct Record<V = Value> {
    pub(crate) value: V,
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

impl Record<()> {
    pub(crate) fn with(self, value: Value) -> Record {
        let Self { as_of, fresh_until, born, checked, revision, class, makeshift, home, .. } = self;
        let dependencies = self.dependencies;
        Record {
            value,
            as_of,
            fresh_until,
            dependencies,
            born,
            checked,
            revision,
            class,
            makeshift,
            home,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// The store has it too, so it can be checked there.
    Store,
    Process,
}

/// A [`Record`] at rest, without its value. Each byte here is spent on every entry.
#[repr(C)]
pub(crate) struct LocalCopy {
    /// Until then a call has nothing to do but take the value.
    quiet_until: AtomicU64,
    fresh_until: AtomicU64,
    pub(crate) as_of: Tick,
    /// Absent for most values, which have neither.
    floors: Option<Box<(TagFloors, Dependencies)>>,
    floors_checked_at: CheckedAt,
    pub(super) uses: Uses,
    makeshift: AtomicU8,
    class: Class,
    home: Home,
    pub(crate) revision: Revision,
    checked: Moment,
    /// The milliseconds from its birth to `checked`, to seven digits.
    age: f32,
    weight: u32,
}

impl LocalCopy {
    pub(crate) fn new(
        record: &Record,
        tags: &TagFloors,
        weight: usize,
        quiet_until: Moment,
    ) -> Self {
        let Record { as_of, fresh_until, born, checked, revision, class, home, .. } = *record;
        let has_floors = !(tags.is_empty() && record.dependencies.is_empty());
        let millis = |span: Duration| span.div_duration_f32(Duration::from_millis(1));
        Self {
            quiet_until: AtomicU64::new(quiet_until.0),
            fresh_until: AtomicU64::new(fresh_until.0),
            as_of,
            revision,
            checked,
            floors: has_floors.then(|| Box::new((tags.clone(), record.dependencies.clone()))),
            floors_checked_at: CheckedAt::default(),
            age: millis(checked.since(born)) - millis(born.since(checked)),
            weight: weight.try_into().unwrap_or(u32::MAX),
            uses: Uses::default(),
            makeshift: AtomicU8::new(Makeshift::count(record.makeshift)),
            class,
            home,
        }
    }

    pub(crate) fn facts(&self) -> Record<()> {
        let Self { as_of, revision, checked, class, home, .. } = *self;
        let span = |millis: f32| Duration::from_secs_f64(f64::from(millis.max(0.0)) / 1e3);
        Record {
            value: (),
            as_of,
            fresh_until: self.fresh_until(),
            dependencies: self.floors.as_ref().map(|it| it.1.clone()).unwrap_or_default(),
            born: checked - span(self.age) + span(-self.age),
            checked,
            revision,
            class,
            makeshift: Makeshift::of_count(self.makeshift.load(Ordering::Acquire)),
            home,
        }
    }

    #[inline]
    pub(crate) fn quiet_until(&self) -> Moment {
        Moment(self.quiet_until.load(Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn fresh_until(&self) -> Moment {
        Moment(self.fresh_until.load(Ordering::Acquire))
    }

    pub(super) fn weight(&self) -> usize {
        self.weight as usize
    }

    /// False if one of its tags or dependencies has been invalidated.
    pub(crate) fn is_above_its_floors(&self) -> bool {
        let holds = |(tags, dependencies): &(TagFloors, Dependencies)| {
            self.as_of >= tags.highest() && dependencies.are_current()
        };
        self.floors.as_deref().is_none_or(holds)
    }

    /// The same for a hit. It looks at them only once after any floor has risen.
    #[inline]
    pub(crate) fn is_still_above(&self, floors: &Floors) -> bool {
        self.floors.is_none() || self.floors_checked_at.holds(floors, || self.is_above_its_floors())
    }

    /// Counts a call in the copy's favour.
    #[inline]
    pub(crate) fn touch(&self) {
        self.uses.raise();
    }

    pub(super) fn set_quiet_until(&self, moment: Moment) {
        let unless_removed = |old| (old != REMOVED).then_some(moment.0);
        _ = self.quiet_until.fetch_update(Ordering::AcqRel, Ordering::Acquire, unless_removed);
    }

    /// Ends its freshness at `moment`, unless that ends sooner.
    pub(super) fn expire(&self, moment: Moment) {
        self.makeshift.fetch_max(Makeshift::count(Some(Makeshift::EXPIRED)), Ordering::AcqRel);
        self.fresh_until.fetch_min(moment.0, Ordering::AcqRel);
        self.set_quiet_until(Moment::PAST);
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

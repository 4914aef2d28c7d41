//! A floor for each tag, entry or function that something in the process rests on. Raising one
//! invalidates all of that, without visiting it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::dependencies::Dependency;
use super::order::{Floor, Tick, Ticker};
use super::queue::QUEUE_LIMIT;
use crate::key::Key;
use crate::store::{Change, Subject};

#[derive(Default)]
pub(super) struct SubjectFloor {
    /// Absent for the one that every invalidation raises.
    pub(super) subject: Option<Subject>,
    pub(super) floor: Floor,
}

#[derive(Default)]
pub(crate) struct Floors {
    /// Steps by two after any of them has risen.
    raises: AtomicU32,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    floors: foldhash::HashMap<Subject, Weak<SubjectFloor>>,
    sweep_at: usize,
    anything: Arc<SubjectFloor>,
    /// When each living [`Watch`] began.
    watches: BTreeSet<Tick>,
    /// Keeps alive the floors that have risen since the oldest of those, in their order.
    watched: VecDeque<(Tick, Arc<SubjectFloor>)>,
    /// A watch from before this has lost some.
    forgotten: Option<Tick>,
}

impl Table {
    fn find(&self, subject: &Subject) -> Option<Arc<SubjectFloor>> {
        self.floors.get(subject)?.upgrade()
    }

    fn find_or_add(&mut self, subject: Subject) -> Arc<SubjectFloor> {
        self.find(&subject).unwrap_or_else(|| {
            if self.floors.len() >= self.sweep_at {
                self.floors.retain(|_, floor| floor.strong_count() > 0);
                self.sweep_at = 2 * self.floors.len() + 64;
            }
            let floor = SubjectFloor { subject: Some(subject.clone()), floor: Floor::default() };
            let floor = Arc::new(floor);
            self.floors.insert(subject, Arc::downgrade(&floor));
            floor
        })
    }

    /// The subject's floor, kept for the watches if there are any.
    fn floor_to_raise(&mut self, subject: Subject, to: Tick) -> Option<Arc<SubjectFloor>> {
        let Some(&newest_watch) = self.watches.last() else { return self.find(&subject) };
        let found = self.find_or_add(subject);
        if found.floor.get() <= newest_watch {
            self.watched.push_back((to, found.clone()));
        }
        if self.watched.len() > QUEUE_LIMIT {
            self.forgotten = self.watched.pop_front().map(|(tick, _)| tick);
        }
        Some(found)
    }
}

impl Floors {
    pub(crate) fn of_tags(&self, tags: &[Key]) -> TagFloors {
        if tags.is_empty() {
            return TagFloors::default();
        }
        let mut table = self.table.lock();
        let floors = tags.iter().map(|tag| table.find_or_add(Subject::Tag(tag.clone())));
        TagFloors(Some(floors.collect()))
    }

    /// A dependency that the subject's next invalidation outdates.
    pub(crate) fn depend_on(&self, subject: Subject) -> Dependency {
        Dependency::from_now(self.table.lock().find_or_add(subject))
    }

    /// A dependency that the next invalidation of any kind outdates.
    pub(super) fn depend_on_anything(&self) -> Dependency {
        Dependency::from_now(self.table.lock().anything.clone())
    }

    /// Outdates what rests on the change's subject. The subject's own copies must be gone by now,
    /// or a load could begin to depend on it after this, and still find one. False if nothing does.
    pub(crate) fn raise(&self, change: &Change, ticker: &Ticker) -> bool {
        let mut table = self.table.lock();
        let is_anything_held = Arc::strong_count(&table.anything) > 1;
        if table.floors.is_empty() && table.watches.is_empty() && !is_anything_held {
            return false;
        }
        let to = ticker.advance();
        let own = table.floor_to_raise(change.subject(), to);
        for raised in own.iter().chain(is_anything_held.then_some(&table.anything)) {
            // Before the waking, so that whoever wakes finds no hit either.
            raised.floor.raise_then(to, || _ = self.raises.fetch_add(2, Ordering::AcqRel));
        }
        own.is_some() || is_anything_held
    }

    #[inline]
    pub(crate) fn raises(&self) -> u32 {
        self.raises.load(Ordering::Acquire)
    }

    pub(crate) fn watch(self: &Arc<Self>, ticker: &Ticker) -> Watch {
        let (mut table, began) = (self.table.lock(), ticker.take());
        table.watches.insert(began);
        Watch { floors: self.clone(), began }
    }
}

/// The count of [`Floors::raises`] at which a copy was last found to be above its floors. It is kept
/// in the copy, so that a hit need not go to them.
pub(crate) struct CheckedAt(AtomicU32);

impl Default for CheckedAt {
    /// Never, since the count is always even.
    fn default() -> Self {
        Self(AtomicU32::new(1))
    }
}

impl CheckedAt {
    /// What `check` says, which is asked only if a floor has risen since it last held.
    #[inline]
    pub(crate) fn holds(&self, floors: &Floors, check: impl FnOnce() -> bool) -> bool {
        let raises = floors.raises();
        self.0.load(Ordering::Relaxed) == raises
            || check().then(|| self.0.store(raises, Ordering::Relaxed)).is_some()
    }
}

/// The floors of one value's `tags`.
#[derive(Clone, Default)]
pub(crate) struct TagFloors(Option<Arc<[Arc<SubjectFloor>]>>);

impl TagFloors {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Floor> {
        self.all().iter().map(|tag| &tag.floor)
    }

    pub(crate) fn highest(&self) -> Tick {
        self.iter().map(Floor::get).max().unwrap_or(Tick::FIRST)
    }

    /// As [`Floors::depend_on`], for each of them.
    pub(crate) fn depend_on(&self) -> impl Iterator<Item = Dependency> {
        self.all().iter().cloned().map(Dependency::from_now)
    }

    fn all(&self) -> &[Arc<SubjectFloor>] {
        self.0.as_deref().unwrap_or_default()
    }
}

/// For work that learns only at its end which subjects concern it.
pub(crate) struct Watch {
    floors: Arc<Floors>,
    pub(crate) began: Tick,
}

impl Watch {
    /// A dependency that any invalidation of the subject since the watch began outdates.
    pub(crate) fn depend_on(&self, subject: Subject) -> Dependency {
        let mut table = self.floors.table.lock();
        if table.forgotten > Some(self.began) {
            return Dependency::outdated();
        }
        Dependency { on: table.find_or_add(subject), seen: self.began }
    }

    pub(crate) fn has_heard_of(&self, mut subjects: impl Iterator<Item = Subject>) -> bool {
        let table = self.floors.table.lock();
        table.forgotten > Some(self.began)
            || subjects.any(|it| table.find(&it).is_some_and(|it| it.floor.get() > self.began))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut table = self.floors.table.lock();
        table.watches.remove(&self.began);
        let oldest = table.watches.first().copied().unwrap_or(Tick::LAST);
        while table.watched.front().is_some_and(|(tick, _)| *tick <= oldest) {
            table.watched.pop_front();
        }
        if table.watches.is_empty() {
            table.watched.shrink_to_fit();
        }
    }
}

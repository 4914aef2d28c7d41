//! The entries, tags and functions that a value was made from, as its process keeps track of them.

use std::sync::Arc;

use super::floors::{Floors, SubjectFloor};
use super::order::{Tick, any_above};
use crate::store::Subject;

/// A value with more depends on anything at all, and so stays in its process.
pub(crate) const MOST_DEPENDENCIES: usize = 10_000;

#[derive(Clone)]
pub(crate) struct Dependency {
    pub(super) on: Arc<SubjectFloor>,
    /// It is outdated once the floor is above this.
    pub(super) seen: Tick,
}

impl Dependency {
    pub(super) fn from_now(on: Arc<SubjectFloor>) -> Self {
        Self { seen: on.floor.get(), on }
    }

    /// For a value of which it cannot be told whether it has been invalidated.
    pub(crate) fn outdated() -> Self {
        let never_current = Self::from_now(Arc::default());
        never_current.on.floor.raise(Tick::LAST);
        never_current
    }

    fn is_current(&self) -> bool {
        self.on.floor.get() <= self.seen
    }
}

/// Dependencies while they are gathered.
#[derive(Clone, Default)]
pub(crate) struct DependencySet {
    /// By the addresses of their floors.
    members: foldhash::HashMap<usize, Dependency>,
    has_overflowed: bool,
}

impl DependencySet {
    pub(crate) fn extend(&mut self, more: impl IntoIterator<Item = Dependency>, floors: &Floors) {
        for dependency in more {
            self.insert(dependency);
            if self.members.len() > MOST_DEPENDENCIES {
                // Taken first, so that each invalidation shows in this or in the look below.
                let anything = floors.depend_on_anything();
                let was_outdated = !self.members.values().all(Dependency::is_current);
                self.members.clear();
                self.insert(if was_outdated { Dependency::outdated() } else { anything });
            }
        }
    }

    fn insert(&mut self, dependency: Dependency) {
        // What is outdated already stands for all that follows; otherwise `anything` does.
        if self.has_overflowed && dependency.is_current() && dependency.on.subject.is_some() {
            return;
        }
        self.has_overflowed |= dependency.on.subject.is_none();
        let seen = dependency.seen;
        let member = self.members.entry(Arc::as_ptr(&dependency.on).addr()).or_insert(dependency);
        member.seen = member.seen.min(seen);
    }

    /// Those of a value whose own entry `is_own`. Its fence looks after that one.
    pub(crate) fn finish(self, is_own: impl Fn(&Subject) -> bool) -> Dependencies {
        self.members
            .into_values()
            .filter(|it| !it.on.subject.as_ref().is_some_and(&is_own))
            .collect()
    }
}

/// Those of one value. Most values have none. The box makes the pointer thin.
#[derive(Clone, Default)]
pub(crate) struct Dependencies(Option<Arc<Box<[Dependency]>>>);

impl FromIterator<Dependency> for Dependencies {
    fn from_iter<I: IntoIterator<Item = Dependency>>(members: I) -> Self {
        let members = Box::<[_]>::from_iter(members);
        Self((!members.is_empty()).then(|| Arc::new(members)))
    }
}

impl Dependencies {
    pub(crate) fn members(&self) -> &[Dependency] {
        self.0.as_deref().map_or(&[], |members| members)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn is_same_list(&self, other: &Self) -> bool {
        std::ptr::eq(self.members(), other.members())
    }

    /// About what one value's share of them takes, with a share of their floors.
    pub(crate) fn weight(&self) -> usize {
        // The values of one run hold one list, each several times until it is kept.
        self.0
            .as_ref()
            .map_or(0, |members| 64 * members.len() / Arc::strong_count(members).div_ceil(4))
    }

    /// Whether they have been given up for "anything". One that is outdated hides that.
    pub(crate) fn are_too_many(&self) -> bool {
        self.members().iter().any(|it| it.on.subject.is_none() && it.on.floor.get() != Tick::LAST)
    }

    /// `None` if there are too many, or one cannot be told.
    pub(crate) fn subjects(&self) -> Option<Vec<Subject>> {
        self.members().iter().map(|it| it.on.subject.clone()).collect()
    }

    /// Whether none has been invalidated.
    pub(crate) fn are_current(&self) -> bool {
        self.members().iter().all(Dependency::is_current)
    }

    /// Waits until one is invalidated.
    pub(crate) async fn until_outdated(&self) {
        if self.is_empty() {
            return std::future::pending().await;
        }
        any_above(self.members().iter().map(|it| (&it.on.floor, it.seen))).await;
    }
}

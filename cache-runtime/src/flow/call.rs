//! A call that was not a local hit.

use super::cache::{Cache, Target};
use super::flight::Role;
use super::lookup::{Lookup, Next};
use super::nesting::Enclosing;
use super::outcome::Outcome;
use crate::guard::Permit;
use crate::local::Record;

/// Some keys of one function on their way through the flow. When it is dropped, however that
/// comes, other members of their flights take its place.
pub(crate) struct Call {
    pub(super) cache: Cache,
    /// The load whose body makes the call.
    pub(super) enclosing: Enclosing,
    /// One for each key.
    pub(super) lookups: Vec<Lookup>,
    /// For the one run of the body that loads all the keys in [`Next::Load`].
    pub(super) permit: Option<Permit>,
}

impl Call {
    /// A call whose keys all have this role and begin at this step.
    pub(super) fn new(
        cache: Cache,
        targets: impl IntoIterator<Item = Target>,
        start: (Role, Next),
        enclosing: Enclosing,
    ) -> Self {
        let lookups = targets.into_iter().map(|it| Lookup::new(&cache, it, start, &enclosing));
        Self { lookups: lookups.collect(), cache, enclosing, permit: None }
    }

    /// A refresh of a key that may have no value, unless a load of it is under way.
    pub(crate) fn refresh(cache: Cache, target: Target) -> Option<Self> {
        let mut call =
            Self::new(cache, [target], (Role::Caller, Next::Read), Enclosing::unconcerned());
        let lookup = &mut call.lookups[0];
        (lookup.hold_up(&call.enclosing).is_ok() && lookup.begin_refresh(&call.cache))
            .then_some(call)
    }

    pub(super) fn has(&self, next: Next) -> bool {
        self.lookups.iter().any(|lookup| lookup.next == next)
    }

    /// Whether every key has its answer.
    pub(super) fn is_over(&self) -> bool {
        self.lookups.iter().all(|lookup| matches!(lookup.next, Next::Done | Next::Refresh))
    }

    /// How a call for one key has ended, unless it has left the key to another or must load it.
    pub(crate) fn outcome(&mut self) -> Option<Outcome> {
        let lookup = &mut self.lookups[0];
        lookup.outcome.take_if(|_| lookup.next != Next::Load)
    }

    pub(super) fn take_outcome(&mut self) -> Outcome {
        self.outcome().expect("only a refresh ends without an outcome")
    }

    /// Makes `record` the copy of a call's one key, unless that has been invalidated since.
    pub(crate) fn keep(&self, record: &Record) {
        let Lookup { target, seat, .. } = &self.lookups[0];
        let freshness = self.cache.judge(target, record);
        self.cache.keep(target, (record, &freshness), || !seat.is_voided(record.as_of));
    }
}

/// The lookups whose turn it is at a step.
pub(super) fn at(lookups: &mut [Lookup], next: Next) -> impl Iterator<Item = &mut Lookup> {
    lookups.iter_mut().filter(move |lookup| lookup.next == next)
}

impl Drop for Call {
    fn drop(&mut self) {
        self.lookups.iter_mut().for_each(|lookup| lookup.leave(&self.cache));
    }
}

//! A call that was not a local hit.

use super::cache::{Cache, Target};
use super::flight::Role;
use super::lookup::{Lookup, Next};
use super::nesting::Enclosing;
use super::outcome::{Hit, Outcome};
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
        Self::of_each(cache, targets.into_iter().map(|target| (target, start)), enclosing)
    }

    pub(super) fn of_each(
        cache: Cache,
        keys: impl Iterator<Item = (Target, (Role, Next))>,
        enclosing: Enclosing,
    ) -> Self {
        let lookup =
            |(place, (target, start))| Lookup::new(&cache, (place, target), start, &enclosing);
        Self { lookups: keys.enumerate().map(lookup).collect(), cache, enclosing, permit: None }
    }

    /// A refresh of keys that may have no value, without those whose load is under way.
    pub(crate) fn refresh(cache: Cache, targets: impl IntoIterator<Item = Target>) -> Option<Self> {
        let mut call =
            Self::new(cache, targets, (Role::Caller, Next::Read), Enclosing::unconcerned());
        for lookup in &mut call.lookups {
            if lookup.hold_up(&call.enclosing).is_err() || !lookup.begin_refresh(&call.cache) {
                lookup.next = Next::Done;
            }
        }
        call.has(Next::Read).then_some(call)
    }

    /// Moves some of its keys to a call of their own.
    pub(super) fn split_off(&mut self, is_moved: impl Fn(&Lookup) -> bool) -> Self {
        let lookups = self.lookups.extract_if(.., |lookup| is_moved(lookup)).collect();
        Self { cache: self.cache.clone(), enclosing: self.enclosing.clone(), lookups, permit: None }
    }

    /// Its lookups, without those that other calls have handed over.
    pub(super) fn own(&self) -> impl Iterator<Item = &Lookup> + Clone {
        self.lookups.iter().filter(|lookup| lookup.place.is_some())
    }

    pub(super) fn loading(&self) -> impl Iterator<Item = &Lookup> + Clone {
        self.lookups.iter().filter(|lookup| lookup.next == Next::Load)
    }

    /// Has the keys that would load beyond the function's `max` wait for a later run.
    pub(super) fn hold_back_excess(&mut self) {
        let would_load = |it: &&mut Lookup| matches!(it.next, Next::Guard | Next::Load);
        let excess = self.lookups.iter_mut().filter(would_load).skip(self.cache.policy().max_ids);
        excess.for_each(Lookup::stand_aside);
    }

    /// The call will not look at its keys that wait while it runs the body, or queues to.
    pub(super) fn hold_back_waiting(&mut self) {
        let waits = |it: &&mut Lookup| matches!(it.next, Next::Wait(_) | Next::Read);
        self.lookups.iter_mut().filter(waits).for_each(Lookup::stand_aside);
    }

    /// Takes up enough of the keys that were held back for one run. False if there are none.
    pub(super) fn take_up_held_back(&mut self) -> bool {
        let most = self.cache.policy().max_ids;
        at(&mut self.lookups, Next::Later).take(most).map(Lookup::come_back).count() > 0
    }

    /// Frees the leases of the keys that are not about to be loaded.
    pub(super) fn release_idle_claims(&mut self) {
        let idle =
            self.lookups.iter_mut().filter(|it| !matches!(it.next, Next::Claim | Next::Load));
        idle.for_each(|lookup| lookup.release_claim(&self.cache));
    }

    pub(super) fn has(&self, next: Next) -> bool {
        self.lookups.iter().any(|lookup| lookup.next == next)
    }

    /// Whether each of its own keys has an answer, or one has failed.
    pub(super) fn is_over(&self) -> bool {
        let has_failed =
            |it: &Lookup| matches!(it.outcome, Some(Outcome::Error(_) | Outcome::Refused(_)));
        self.own().all(Lookup::has_answer) || self.own().any(has_failed)
    }

    /// How a call for one key has ended, unless it has left the key to another or must load it.
    pub(crate) fn outcome(&mut self) -> Option<Outcome> {
        let lookup = &mut self.lookups[0];
        lookup.outcome.take_if(|_| lookup.next != Next::Load)
    }

    pub(super) fn take_outcome(&mut self) -> Outcome {
        self.outcome().expect("only a refresh ends without an outcome")
    }

    /// Counts each key as a hit or a miss.
    pub(super) fn count(&self) {
        let counters = self.cache.counters();
        for lookup in self.own() {
            match lookup.outcome.as_ref().filter(|_| lookup.next != Next::Load) {
                Some(Outcome::Hit(_, Hit::Local)) => &counters.local_hits,
                Some(Outcome::Hit(_, Hit::Stale)) => &counters.stale_hits,
                Some(Outcome::Hit(_, Hit::Redis)) => &counters.redis_hits,
                _ => &counters.misses,
            }
            .add(1);
        }
    }

    /// Makes `record` the copy of a call's one key, unless that has been invalidated since.
    pub(crate) fn keep(&self, record: &Record) {
        let lookup = &self.lookups[0];
        let freshness = self.cache.judge(&lookup.target, record);
        self.cache.keep(lookup, (record, &freshness));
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

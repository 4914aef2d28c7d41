//! One instantiation of a function on one runtime: its copies, and the facts that they are judged by.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::engine::Engine;
use super::flight::Now;
use super::freshness::{Conditions, Freshness};
use super::instance::{FunctionState, Instance};
use super::lookup::Lookup;
use super::outcome::OwnedId;
use super::setback::Setback;
use super::sweep;
use crate::clock::Moment;
use crate::function::policy::{Class, Policy};
use crate::function::{Hooks, Strategy, Tier};
use crate::invalidation::{Dependencies, TagFloors, Tick};
use crate::key::{Identity, Key};
use crate::local::weight::{self, ENTRY_OVERHEAD};
use crate::local::{Found, LocalCopy, Record};
use crate::stats::Counters;
use crate::store::{Address, Namesake, Store, any_tag};

/// About what a tag takes, with a share of its floor.
const TAG_WEIGHT: usize = 96;

#[derive(Clone)]
pub(crate) struct Cache {
    pub(crate) engine: Arc<Engine>,
    pub(super) instance: Arc<Instance>,
}

/// One key with its tags.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) at: Address,
    /// Its identity, where that is longer than the written key.
    pub(super) longer: Option<Key>,
    pub(super) tags: TagFloors,
    pub(super) id: Option<Arc<OwnedId>>,
}

impl Target {
    /// What the process keeps it under.
    pub(super) fn key(&self) -> &Key {
        self.longer.as_ref().unwrap_or(&self.at.key)
    }
}

impl Cache {
    pub(super) fn target(
        &self,
        Identity { written, longer }: Identity,
        mut tags: Vec<Key>,
    ) -> Target {
        if !tags.is_empty() {
            tags.push(any_tag());
        }
        let (floors, variant) =
            (self.engine.local.floors.of_tags(&tags), self.instance.variant.clone());
        let namesake = longer.as_ref().filter(|_| self.store().is_some());
        let namesake = namesake.map(|identity| Namesake::new(&variant.function, identity));
        Target {
            at: Address { variant, key: written, tags, namesake },
            longer,
            tags: floors,
            id: None,
        }
    }

    pub(super) fn function(&self) -> &FunctionState {
        &self.engine.local.functions[self.instance.variant.index]
    }

    pub(super) fn policy(&self) -> &Policy {
        &self.instance.policy
    }

    pub(crate) fn max_ids(&self) -> usize {
        self.policy().max_ids
    }

    pub(super) fn counters(&self) -> &Counters {
        &self.function().counters
    }

    pub(crate) fn hooks(&self) -> &Hooks {
        &self.instance.hooks
    }

    /// The store that shares this function's values.
    pub(crate) fn store(&self) -> Option<&dyn Store> {
        self.engine.store.as_deref().filter(|_| self.policy().tier != Tier::Local)
    }

    pub(super) fn now(&self) -> Moment {
        self.engine.local.clock.now()
    }

    pub(crate) fn tick(&self) -> Tick {
        self.engine.local.ticker.take()
    }

    pub(super) fn loads_in_background(&self) -> bool {
        self.policy().strategy != Strategy::Mutex
            && !self.instance.loads_in_caller.load(Ordering::Relaxed)
    }

    /// Values of the key from before this were dropped by `clear` or a tag.
    pub(super) fn floor(&self, target: &Target) -> Tick {
        self.function().floor.get().max(target.tags.highest())
    }

    /// What the key's flight decides by.
    pub(super) fn flight_time(&self, target: &Target) -> Now {
        let (time, floor) = (self.now(), self.floor(target).max(self.engine.local.gap.get()));
        Now { time, floor, takeover: time + self.engine.config.refresh.takeover_after }
    }

    /// The class of the key's value, unless that is `None`.
    pub(super) fn class(&self, key: &Key) -> Class {
        let is_pinnable = self.policy().strategy == Strategy::NeverExpire
            && self.loads_in_background()
            && self.instance.pins.has_place_for(key, self.engine.config.refresh.max_pinned);
        if is_pinnable { Class::Pinned } else { Class::Ordinary }
    }

    pub(super) fn needs_pin<V>(&self, key: &Key, record: &Record<V>) -> bool {
        record.class == Class::Pinned
            && !self.instance.pins.has_arguments(key)
            && self.class(key) == Class::Pinned
    }

    pub(super) fn setback(&self, target: &Target) -> Option<Setback> {
        let setback = self.instance.setbacks.get(target.key());
        setback.filter(|setback| {
            let mut kept = setback.error.iter().map(|kept| &kept.basis.dependencies);
            setback.as_of >= self.flight_time(target).floor && kept.all(Dependencies::are_current)
        })
    }

    pub(super) fn report_unkeyed(&self) {
        if self.counters().unkeyed.raise() {
            tracing::error!(
                function = &*self.function().name,
                "a key or tag cannot be serialized, so such calls are not cached"
            );
        }
    }

    pub(super) fn report_unasked(&self) {
        if !self.instance.has_reported_unasked.swap(true, Ordering::Relaxed) {
            tracing::error!(
                function = &*self.function().name,
                "the body has returned a row for an id that it was not asked for, so such runs cache no absence"
            );
        }
    }

    /// The copy in the process if it `is_wanted`, and not known to be invalidated.
    pub(super) fn copy(
        &self,
        target: &Target,
        is_wanted: impl FnOnce(&Freshness) -> bool,
    ) -> Option<(Record, Freshness)> {
        self.with_copy(target, |facts, freshness, found| {
            is_wanted(&freshness).then(|| (facts.with(found.value()), freshness))
        })
    }

    /// The facts of the key's copy, if it is trusted and fresh.
    pub(crate) fn fresh_copy(&self, target: &Target) -> Option<Record<()>> {
        self.with_copy(target, |facts, freshness, _| {
            (freshness.is_trusted() && self.now() < facts.fresh_until).then_some(facts)
        })
    }

    fn with_copy<T>(
        &self,
        target: &Target,
        look: impl FnOnce(Record<()>, Freshness, Found<'_>) -> Option<T>,
    ) -> Option<T> {
        if self.policy().tier == Tier::Redis {
            return None;
        }
        self.instance.copies.visit(target.key(), |found| {
            let mut facts = self.function().is_current(found.copy).then(|| found.copy.facts())?;
            if facts.class != Class::Null {
                facts.class = self.class(target.key());
            }
            let freshness = self.judge(target, &facts);
            look(facts, freshness, found)
        })?
    }

    /// Gathers the facts, and leaves the decision to [`Freshness`].
    pub(super) fn judge<V>(&self, target: &Target, record: &Record<V>) -> Freshness {
        let (engine, policy) = (&*self.engine, self.policy());
        let grace = policy.grace(record.class);
        let loads_in_background = self.loads_in_background();
        let is_hot = loads_in_background
            && policy.strategy == Strategy::LogicalExpire
            && engine
                .hotspot
                .as_ref()
                .is_some_and(|it| it.is_hot(target.at.variant.index, &target.at.key));
        let lead = is_hot.then(|| {
            let life = record.fresh_until.since(record.born);
            self.function().load_time.lead(life, engine.config.hotspot.refresh_before)
        });
        let conditions = Conditions {
            now: self.now(),
            hearing: engine.store.as_ref().filter(|it| it.is_up()).map(|_| engine.local.hearing()),
            loads_in_background,
            is_failing: grace.stale_if_error < grace.max_stale
                && self.setback(target).is_some_and(|setback| setback.failures > 0),
            lead: lead.unwrap_or(Duration::ZERO),
        };
        Freshness::of(record, policy, conditions)
    }

    pub(super) fn has_filter(&self) -> bool {
        self.function().function.spec.bloom.is_some()
    }

    /// Whether an operator has turned the function off.
    pub(super) fn is_off(&self) -> bool {
        self.function().is_off(self.now())
    }

    /// Whether a value from the store is worth a copy, for a key that has none.
    pub(super) fn admits(&self, target: &Target, record: &Record) -> bool {
        // Only a copy can stand in for a failed load, and a value that is not fresh may need to.
        self.policy().tier != Tier::Redis
            && (record.class == Class::Pinned
                || self.now() >= record.fresh_until
                || self.instance.copies.admits(target.key()))
    }

    /// Makes `record` the process's copy, unless its key has been invalidated when it is put in.
    pub(super) fn keep(&self, lookup: &Lookup, (record, freshness): (&Record, &Freshness)) {
        let (target, is_current) = (&lookup.target, || !lookup.seat.is_voided(record.as_of));
        let (copies, key) = (&self.instance.copies, target.key());
        if record.fresh_until == Moment::PAST {
            // Its `ttl` is zero: it replaces the old value, and is not kept itself.
            copies.remove_if(key, |copy| copy.as_of < record.as_of && is_current());
        } else if self.policy().tier != Tier::Redis && !self.is_off() {
            let quiet_until = self.quiet_until(key, record, freshness, Moment::PAST);
            let weight = self.weigh(target, record);
            let has_floors = !(target.at.tags.is_empty() && record.dependencies.is_empty());
            if has_floors && !self.instance.has_floors.load(Ordering::Relaxed) {
                self.instance.has_floors.store(true, Ordering::Relaxed);
            }
            let copy = LocalCopy::new(record, &target.tags, weight, quiet_until);
            copies.insert(key, (copy, &*record.value), record.checked, &is_current);
            copies.sweep_by(sweep::end_of_use(record, self.policy()));
        }
    }

    /// Lets hits take the key's copy until it is due, or until `refresh_put_off` if that is later.
    pub(super) fn quiet(&self, target: &Target, refresh_put_off: Moment) {
        self.instance.copies.quiet(target.key(), |copy| {
            let facts = copy.facts();
            self.quiet_until(target.key(), &facts, &self.judge(target, &facts), refresh_put_off)
        });
    }

    fn quiet_until<V>(
        &self,
        key: &Key,
        record: &Record<V>,
        freshness: &Freshness,
        put_off: Moment,
    ) -> Moment {
        if self.needs_pin(key, record) { Moment::PAST } else { freshness.quiet_until(put_off) }
    }

    fn weigh(&self, target: &Target, record: &Record) -> usize {
        let (hooks, value) = (self.hooks(), &*record.value);
        if let Some(weigh) = &hooks.weigh {
            return weigh(value);
        }
        let words = target.key().words();
        // An identity is also in the map of namesakes.
        let key =
            weight::of_key(words) + target.longer.as_ref().map_or(0, |_| 64 + 8 * words.len());
        let floors = TAG_WEIGHT * target.at.tags.len() + record.dependencies.weight();
        ENTRY_OVERHEAD + key + floors + hooks.estimate.map_or(0, |estimate| estimate(value))
    }
}

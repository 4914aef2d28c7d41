//! One key of one function on one runtime, and the judgements on its value.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Engine;
use super::cache::{Cache, Family, Found, Setback};
use super::caches::TRUST_FOR;
use super::flight::Now;
use crate::clock::Moment;
use crate::envelope::Envelope;
use crate::function::policy::{Class, Policy};
use crate::function::{Strategy, Tier, Value};
use crate::key::Key;
use crate::local::{Home, Known, Marks, Tick};
use crate::stats::Counters;
use crate::store::{Address, Change, Effect, Entries};

/// The share of `max_age` after which a copy is checked in the background.
const EARLY_RECHECK: f64 = 0.8;

pub(super) struct Site {
    pub(super) engine: Arc<Engine>,
    pub(super) cache: Arc<Cache>,
    /// The function's index.
    pub(super) index: usize,
    pub(super) address: Address,
    pub(super) marks: Marks,
}

impl Site {
    pub(super) fn family(&self) -> &Family {
        &self.engine.caches.families[self.index]
    }

    pub(super) fn policy(&self) -> &Policy {
        &self.family().policy
    }

    pub(super) fn counters(&self) -> &Counters {
        &self.family().counters
    }

    pub(super) fn key(&self) -> &Key {
        &self.address.key
    }

    /// The store that shares this function's values.
    pub(super) fn store(&self) -> Option<&dyn Entries> {
        self.engine.stores.entries.as_deref().filter(|_| self.policy().tier != Tier::Local)
    }

    pub(super) fn now(&self) -> Moment {
        self.engine.caches.clock.now()
    }

    pub(super) fn tick(&self) -> Tick {
        self.engine.caches.ticker.take()
    }

    /// Values from before this were dropped by `clear` or a tag.
    pub(super) fn floor(&self) -> Tick {
        self.family().floor.get().max(self.marks.floor())
    }

    pub(super) fn moment(&self) -> Now {
        let (time, floor) = (self.now(), self.floor().max(self.engine.caches.gap.get()));
        Now { time, floor, takeover: time + self.engine.config.refresh.takeover_after }
    }

    pub(super) fn change(&self, effect: Effect) -> Change {
        Change::Key { function: self.family().name.clone(), key: self.key().clone(), effect }
    }

    pub(super) fn loads_in_background(&self) -> bool {
        self.policy().strategy != Strategy::Mutex
            && !self.cache.loads_in_caller.load(Ordering::Relaxed)
    }

    /// Whether the key is pinned, or can be.
    fn is_pinnable(&self) -> bool {
        self.policy().strategy == Strategy::NeverExpire
            && self.loads_in_background()
            && self.cache.pins.has_place_for(self.key(), self.engine.config.refresh.max_pinned)
    }

    pub(super) fn class_of_value(&self) -> Class {
        if self.is_pinnable() { Class::Pinned } else { Class::Ordinary }
    }

    pub(super) fn needs_pin(&self, known: &Known) -> bool {
        known.class == Class::Pinned && !self.cache.pins.contains(self.key()) && self.is_pinnable()
    }

    /// The copy in the process, unless it is known to be invalidated.
    pub(super) fn copy(&self) -> Option<Known> {
        let mut known = self.cache.copies.visit(self.key(), |copy| {
            let floor = self.family().floor.get().max(copy.marks.floor());
            (copy.known.as_of >= floor).then(|| copy.known.clone())
        })??;
        if known.class != Class::Null {
            known.class = self.class_of_value();
        }
        Some(known)
    }

    /// The copy, if it can be used without asking the store.
    pub(super) fn trusted_copy(&self) -> Option<Known> {
        self.copy().filter(|known| self.trusts(known))
    }

    pub(super) fn trusts(&self, known: &Known) -> bool {
        let (caches, now) = (&self.engine.caches, self.now());
        let heard_all = known.as_of >= caches.gap.get()
            && now < caches.trusted_until().max(known.checked + TRUST_FOR);
        (heard_all && now < self.recheck_at(known, 1.0)) || !self.engine.store_is_up()
    }

    /// When `share` of `max_age` will have passed since the store last confirmed the value.
    fn recheck_at(&self, known: &Known, share: f64) -> Moment {
        let age = Duration::try_from_secs_f64(self.policy().max_age.as_secs_f64() * share);
        match (known.home, age) {
            (Home::Store, Ok(age)) if self.policy().tier == Tier::Both => known.checked + age,
            _ => Moment::NEVER,
        }
    }

    /// When the value should be loaded again.
    pub(super) fn reload_at(&self, known: &Known) -> Moment {
        known.fresh_until - self.lead(known)
    }

    /// When a refresh should start, to load the value again or to check it.
    pub(super) fn due_at(&self, known: &Known) -> Moment {
        if self.loads_in_background() && self.engine.store_is_up() {
            self.reload_at(known).min(self.recheck_at(known, EARLY_RECHECK))
        } else {
            self.reload_at(known)
        }
    }

    /// Until when callers get the value without waiting for a load.
    pub(super) fn servable_until(&self, known: &Known) -> Moment {
        let grace = self.policy().grace(known.class);
        let is_failing = || self.setback().is_some_and(|setback| setback.failures > 0);
        if grace.stale_if_error < grace.max_stale && is_failing() {
            return known.fresh_until + grace.stale_if_error;
        }
        known.fresh_until + grace.max_stale
    }

    pub(super) fn is_servable(&self, known: &Known) -> bool {
        self.now() < self.servable_until(known)
    }

    pub(super) fn is_stale(&self, known: &Known) -> bool {
        known.class != Class::Pinned && self.now() >= known.fresh_until
    }

    /// Whether the value may answer for a failed or refused load.
    pub(super) fn can_stand_in(&self, known: &Known) -> bool {
        self.now() < known.fresh_until + self.policy().grace(known.class).stale_if_error
    }

    /// The latest that hits may take the value without a look at anything else.
    pub(super) fn quiet_limit(&self, known: &Known) -> Moment {
        if self.needs_pin(known) {
            return Moment::PAST;
        }
        self.servable_until(known).min(self.recheck_at(known, 1.0))
    }

    /// Lets hits take the copy until `until`, as far as its limits allow.
    pub(super) fn quiet_until(&self, until: Moment) {
        self.cache.copies.visit(self.key(), |copy| {
            let limit = if until == Moment::PAST { until } else { self.quiet_limit(&copy.known) };
            copy.set_quiet_until(until.min(limit));
        });
    }

    /// Lets hits take the copy until it is due. `expire` may have replaced it since it was read.
    pub(super) fn quiet_until_due(&self) {
        self.cache.copies.visit(self.key(), |copy| {
            copy.set_quiet_until(self.due_at(&copy.known).min(self.quiet_limit(&copy.known)));
        });
    }

    pub(super) fn count(&self, found: Found) {
        match found {
            Found::InProcess => &self.counters().local_hits,
            Found::InStore => &self.counters().redis_hits,
            Found::Stale => &self.counters().stale_hits,
        }
        .add(1);
    }

    pub(super) fn setback(&self) -> Option<Setback> {
        let setback = self.cache.setbacks.lock().get(self.key()).cloned();
        setback.filter(|setback| setback.as_of >= self.moment().floor)
    }

    /// Opens an envelope from the store. `None` if it does not decode exactly.
    pub(super) fn open(
        &self,
        envelope: &Envelope,
        as_of: Tick,
        asked: Moment,
        copy: Option<&Known>,
    ) -> Option<Known> {
        let hooks = &self.cache.hooks;
        let same =
            copy.filter(|copy| copy.home == Home::Store && copy.revision == envelope.revision);
        let (value, class) = match (&envelope.payload, same) {
            (None, _) => (hooks.null?(), Class::Null),
            (Some(_), Some(copy)) => (copy.value.clone(), copy.class),
            (Some(payload), None) => {
                ((hooks.codec?.decode)(&payload.bytes, payload.shape)?, self.class_of_value())
            }
        };
        let encoded = envelope.payload.as_ref().map_or(0, |payload| payload.bytes.len());
        Some(Known {
            weight: self.weigh(&value, encoded),
            value,
            revision: envelope.revision,
            born: envelope.born,
            fresh_until: envelope.fresh_until,
            checked: asked,
            as_of,
            class,
            home: Home::Store,
        })
    }

    pub(super) fn weigh(&self, value: &Value, encoded: usize) -> u32 {
        let weight = self.cache.hooks.weigh.as_ref().map_or(encoded, |weigh| weigh(&**value));
        u32::try_from(weight).unwrap_or(u32::MAX)
    }
}

//! What a runtime holds in the process for one function, and for each of its instantiations.

use std::any::TypeId;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use xxhash_rust::xxh3::xxh3_64;

use super::engine::Engine;
use super::flight::Flights;
use super::gather::Gatherings;
use super::inputs::Basis;
use super::misses::Misses;
use super::namesakes::Namesakes;
use super::outcome::{Hit, Loader, Outcome};
use super::setback::Setbacks;
use super::tally::Tallies;
use crate::clock::Moment;
use crate::config::FunctionConfig;
use crate::function::policy::{Class, Policy};
use crate::function::registry::Named;
use crate::function::{Function, Hooks, Strategy, Tier};
use crate::hot::LoadTime;
use crate::invalidation::{Floor, Tick};
use crate::key::Key;
use crate::local::{Copies, Holdings, LocalCopy};
use crate::pins::Pins;
use crate::stats::{Counters, FunctionStats};
use crate::store::{Effect, LONGEST_EXPIRY, Variant};

/// A function's instantiations share their settings, counters and invalidations.
pub(crate) struct FunctionState {
    pub(super) function: &'static Function,
    pub(super) name: Arc<str>,
    overrides: FunctionConfig,
    tier: Tier,
    /// The `propagate` option.
    pub(super) propagates: bool,
    pub(super) counters: Counters,
    pub(super) load_time: LoadTime,
    /// Raised by `clear`.
    pub(super) floor: Floor,
    /// The [`Moment`] until which an operator has turned it off.
    pub(super) off_until: AtomicU64,
    first: OnceLock<Arc<Instance>>,
}

impl FunctionState {
    pub(super) fn new(named: &Named, overrides: FunctionConfig, tier: Tier) -> Self {
        let (counters, load_time, floor, off_until, first) = Default::default();
        let (function, name) = (named.function, named.name.clone());
        let propagates = overrides.propagate.unwrap_or(function.spec.propagate);
        Self {
            function,
            name,
            overrides,
            tier,
            propagates,
            counters,
            load_time,
            floor,
            off_until,
            first,
        }
    }

    /// The instantiations that have been called.
    pub(super) fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        std::iter::successors(self.first.get(), |instance| instance.next.get())
    }

    #[inline]
    pub(super) fn find(&self, id: TypeId) -> Option<&Arc<Instance>> {
        let mut instance = self.first.get()?;
        while instance.id != id {
            instance = instance.next.get()?;
        }
        Some(instance)
    }

    pub(super) fn find_or_add(
        &self,
        id: TypeId,
        engine: &Engine,
        hooks: &dyn Fn() -> Hooks,
    ) -> &Arc<Instance> {
        let mut place = &self.first;
        loop {
            let instance = place.get().unwrap_or_else(|| {
                let added =
                    place.get_or_init(|| Arc::new(Instance::new(self, id, engine, hooks())));
                engine.local.check_ins.usage.notify_one();
                added
            });
            if instance.id == id {
                return instance;
            }
            place = &instance.next;
        }
    }

    /// Known from its first call on.
    pub(crate) fn policy(&self) -> Option<&Policy> {
        self.first.get().map(|instance| &instance.policy)
    }

    pub(crate) fn off_until(&self) -> Moment {
        Moment(self.off_until.load(Ordering::SeqCst))
    }

    pub(super) fn is_off(&self, now: Moment) -> bool {
        now < self.off_until()
    }

    /// False if `clear`, a tag or a dependency has invalidated the copy.
    pub(super) fn is_current(&self, copy: &LocalCopy) -> bool {
        copy.as_of >= self.floor.get() && copy.is_above_its_floors()
    }

    pub(crate) fn stats(&self, now: Moment) -> FunctionStats {
        let mut stats = self.counters.snapshot(&self.name);
        stats.disabled = self.is_off(now);
        for instance in self.instances() {
            let Holdings { entries, bytes, evictions } = instance.copies.holdings();
            stats.local_hits += instance.tallies.hits(Hit::Local);
            stats.stale_hits += instance.tallies.hits(Hit::Stale);
            stats.entries += entries;
            stats.bytes += bytes;
            stats.evictions += evictions;
            stats.unweighed |= !instance.hooks.is_weighed();
            stats.pinned += instance.pins.len();
        }
        stats
    }
}

/// One instantiation of a function.
pub(super) struct Instance {
    id: TypeId,
    pub(super) copies: Arc<Copies>,
    pub(super) tallies: Tallies,
    pub(super) hooks: Hooks,
    pub(super) policy: Policy,
    pub(super) variant: Arc<Variant>,
    pub(super) flights: Flights<(Outcome, Basis)>,
    pub(super) misses: Misses,
    pub(super) gatherings: Gatherings,
    pub(super) setbacks: Setbacks,
    pub(super) pins: Arc<Pins<Arc<dyn Loader>>>,
    pub(super) namesakes: Namesakes,
    /// Set once the key has come out differently in another task.
    pub(super) loads_in_caller: AtomicBool,
    pub(super) has_read_ahead: AtomicBool,
    pub(super) has_reported_unasked: AtomicBool,
    /// Set once a copy has had tags or dependencies.
    pub(super) has_floors: AtomicBool,
    next: OnceLock<Arc<Instance>>,
}

impl Instance {
    fn new(state: &FunctionState, id: TypeId, engine: &Engine, hooks: Hooks) -> Self {
        // Only now, since a duration's expression may need what the application loads later.
        let policy =
            Policy::new((state.function, &hooks), &engine.config, &state.overrides, state.tier);
        // A build without `tags_from` stores values that lack those tags.
        let types = [
            hooks.value_type,
            &hooks.generics,
            hooks.tags_from.as_ref().map_or("", |_| "+tags_from"),
        ];
        let longest_lived = match policy.strategy {
            Strategy::NeverExpire => Class::Pinned,
            Strategy::Mutex | Strategy::LogicalExpire => Class::Ordinary,
        };
        let variant = Variant {
            function: state.name.clone(),
            index: state.function.index(),
            id: format!(
                "{}:{:016x}",
                state.function.spec.version,
                xxh3_64(types.concat().as_bytes())
            ),
            lasting: policy.outlasts(LONGEST_EXPIRY),
            grace: policy.grace(longest_lived).longest(),
        };
        Self {
            id,
            copies: Copies::new(hooks.table, policy.limits, &engine.local.budget),
            tallies: Tallies::new(),
            hooks,
            policy,
            variant: Arc::new(variant),
            flights: Flights::new(),
            misses: Misses::default(),
            gatherings: Gatherings::default(),
            setbacks: Setbacks::default(),
            pins: Arc::default(),
            namesakes: Namesakes::default(),
            loads_in_caller: AtomicBool::new(false),
            has_reported_unasked: AtomicBool::new(false),
            has_read_ahead: AtomicBool::new(false),
            has_floors: AtomicBool::new(false),
            next: OnceLock::new(),
        }
    }

    /// Applies an invalidation of one written key.
    pub(super) fn invalidate(&self, written: &Key, effect: Effect, floor: Tick, now: Moment) {
        self.namesakes.visit(written, |key| {
            // The flight comes first, so that it keeps nothing after.
            self.flights.void(key, floor);
            match effect {
                Effect::Drop => self.copies.remove_if(key, |_| true),
                Effect::Expire => self.copies.expire(key, now),
                Effect::KeepOnly(kept) => self.copies.remove_if(key, |it| it.revision != kept),
            }
            self.setbacks.forget(key);
            self.pins.outdate(key);
        });
    }

    /// Whether anything is kept under the key. All but a flight begin only while it has one.
    pub(super) fn knows(&self, key: &Key) -> bool {
        self.flights.contains(key)
            || self.copies.visit(key, |_| ()).is_some()
            || self.setbacks.get(key).is_some()
            || self.pins.contains(key)
    }

    /// Frees all that it holds.
    pub(super) fn empty(&self) {
        self.copies.sweep_by(Moment::PAST);
        self.copies.sweep(Moment::NEVER, |_| Moment::PAST);
        self.setbacks.clear();
        self.pins.clear();
    }
}

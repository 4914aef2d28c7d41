//! What a runtime holds in the process for one function.

use std::any::TypeId;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::flight::Flights;
use super::pins::Pins;
use super::tally::{Hit, Tallies};
use super::{Answer, SharedError};
use crate::clock::Moment;
use crate::function::policy::{Class, Policy};
use crate::function::registry::Named;
use crate::function::{Function, Hooks, Strategy, Tier, Value};
use crate::guard::Rejected;
use crate::hot::LoadTime;
use crate::key::Key;
use crate::local::{Copies, Floor, Tick};
use crate::stats::{Counters, FunctionStats};
use crate::store::{Effect, LONGEST_EXPIRY, Variant};

/// A function's instantiations, which share a policy, counters and invalidations.
pub(crate) struct Family {
    pub(crate) function: &'static Function,
    pub(crate) name: Arc<str>,
    pub(crate) policy: Policy,
    pub(crate) counters: Counters,
    pub(super) load_time: LoadTime,
    /// Raised by `clear`.
    pub(super) floor: Floor,
    first: OnceLock<Arc<Cache>>,
}

impl Family {
    pub(super) fn new(named: &Named, policy: Policy) -> Self {
        let (counters, load_time, floor, first) = Default::default();
        Self {
            function: named.function,
            name: named.name.clone(),
            policy,
            counters,
            load_time,
            floor,
            first,
        }
    }

    /// The instantiations that have been called.
    #[inline]
    pub(super) fn caches(&self) -> impl Iterator<Item = &Arc<Cache>> {
        std::iter::successors(self.first.get(), |cache| cache.next.get())
    }

    #[inline]
    pub(super) fn find(&self, instance: TypeId) -> Option<&Arc<Cache>> {
        let mut cache = self.first.get()?;
        while cache.instance != instance {
            cache = cache.next.get()?;
        }
        Some(cache)
    }

    pub(super) fn find_or_add(&self, instance: TypeId, hooks: &dyn Fn() -> Hooks) -> &Arc<Cache> {
        let mut place = &self.first;
        loop {
            let cache = place.get_or_init(|| Arc::new(Cache::new(self, instance, hooks())));
            if cache.instance == instance {
                return cache;
            }
            place = &cache.next;
        }
    }

    pub(crate) fn stats(&self) -> FunctionStats {
        let mut stats = self.counters.snapshot(&self.name);
        for cache in self.caches() {
            let (entries, bytes) = cache.copies.size();
            stats.local_hits += cache.tallies.hits(Hit::Fresh);
            stats.stale_hits += cache.tallies.hits(Hit::Stale);
            stats.entries += entries;
            stats.bytes += bytes;
            stats.pinned += cache.pins.len();
        }
        stats
    }
}

/// One instantiation of a function.
pub(super) struct Cache {
    instance: TypeId,
    pub(super) copies: Copies,
    pub(super) tallies: Tallies,
    pub(super) hooks: Hooks,
    pub(super) variant: Arc<Variant>,
    pub(super) flights: Flights<Outcome>,
    pub(super) pins: Pins,
    pub(super) setbacks: Mutex<foldhash::HashMap<Key, Setback>>,
    /// Set once the key has come out differently in another task.
    pub(super) loads_in_caller: AtomicBool,
    pub(super) has_read_ahead: AtomicBool,
    next: OnceLock<Arc<Cache>>,
}

/// An answer that every member of a flight can have.
#[derive(Clone)]
pub(super) enum Outcome {
    /// Was there to be served.
    Found(Value, Found),
    Loaded(Value),
    Error(SharedError),
    Refused(Rejected),
}

/// Where a call found a value to serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Found {
    InProcess,
    InStore,
    Stale,
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Found(value, _) | Outcome::Loaded(value) => Self::Value(value),
            Outcome::Error(make) => Self::Error(make()),
            Outcome::Refused(why) => Self::Refused(why),
        }
    }
}

/// What is remembered of a key's last load, which stored nothing.
#[derive(Clone)]
pub(super) struct Setback {
    pub(super) as_of: Tick,
    /// How many in a row have failed. None has if another process had the lease.
    pub(super) failures: u32,
    /// No refresh starts before this.
    pub(super) retry_at: Moment,
    /// The error to answer with, and until when.
    pub(super) error: Option<(SharedError, Moment)>,
}

impl Cache {
    fn new(family: &Family, instance: TypeId, hooks: Hooks) -> Self {
        let policy = &family.policy;
        let max_entries = if policy.tier == Tier::Redis { 0 } else { policy.max_entries };
        let longest_lived = match policy.strategy {
            Strategy::NeverExpire => Class::Pinned,
            Strategy::Mutex | Strategy::LogicalExpire => Class::Ordinary,
        };
        let variant = Variant {
            function: family.name.clone(),
            id: format!(
                "{}:{:016x}",
                family.function.spec.version,
                xxh3_64(hooks.types.as_bytes())
            ),
            lasting: policy.outlasts(LONGEST_EXPIRY),
            grace: policy.grace(longest_lived).longest(),
            names: OnceLock::new(),
        };
        Self {
            instance,
            copies: Copies::new(max_entries, policy.max_bytes),
            tallies: Tallies::new(),
            hooks,
            variant: Arc::new(variant),
            flights: Flights::new(),
            pins: Pins::default(),
            setbacks: Mutex::default(),
            loads_in_caller: AtomicBool::new(false),
            has_read_ahead: AtomicBool::new(false),
            next: OnceLock::new(),
        }
    }

    /// Applies an invalidation of one key. The flight comes first, so that it stores nothing after.
    pub(super) fn invalidate(&self, key: &Key, effect: Effect, floor: Tick, now: Moment) {
        self.flights.void(key, floor);
        match effect {
            Effect::Drop => self.copies.remove_if(key, |_| true),
            Effect::Expire => self.copies.expire(key, now),
            Effect::KeepOnly(kept) => self.copies.remove_if(key, |known| known.revision != kept),
        }
        self.setbacks.lock().remove(key);
        self.pins.schedule(key, now);
    }
}

//! The local hit: no lock, no allocation, and no write to memory that threads share.

use std::any::TypeId;

use papaya::LocalGuard;
use serde::Serialize;

use super::cache::{Cache, Family};
use super::{Engine, context};
use crate::function::{Function, Strategy, Value};
use crate::key::KeyBuffer;
use crate::local::Sought;

impl Function {
    /// The value in process memory, if there is one and nothing else needs doing.
    #[inline]
    pub fn hit<V: Clone + 'static>(
        &'static self,
        instance: TypeId,
        parts: &impl Serialize,
    ) -> Option<V> {
        let mut buffer = KeyBuffer::new();
        let key = buffer.encode(parts, self.spec.exposure).ok()?;
        context::with_engine(|engine| {
            let family = engine.caches.families.get(self.index())?;
            let cache = family.find(instance)?;
            let guard = cache.copies.guard();
            let value = quiet_value(engine, family, cache, cache.copies.seek(key), &guard)?;
            value.downcast_ref::<V>().cloned()
        })
    }
}

/// The part that depends on no type, and so is compiled once for all functions.
fn quiet_value<'g>(
    engine: &Engine,
    family: &Family,
    cache: &Cache,
    key: Sought<'_>,
    guard: &'g LocalGuard<'_>,
) -> Option<&'g Value> {
    let caches = &*engine.caches;
    let copy = cache.copies.get(key, guard);
    let tally = family.tallies.get_or_default();
    tally.sampler.count(engine, family.function.index(), key.words);
    let copy = copy?;

    let (now, as_of) = (caches.clock.now(), copy.known.as_of);
    let is_quiet = now < copy.quiet_until() && now < caches.trusted_until();
    if !is_quiet || as_of < family.floor.get() || as_of < caches.gap.get() || copy.marks.outdate(as_of) {
        return None;
    }
    copy.touch();
    if now < copy.known.fresh_until || family.policy.strategy == Strategy::NeverExpire {
        tally.fresh.raise_alone();
    } else {
        tally.stale.raise_alone();
    }
    Some(&copy.known.value)
}

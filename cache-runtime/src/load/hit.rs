//! The local hit: no lock, no allocation, and no write to memory that threads share.

use std::any::TypeId;

use serde::Serialize;

use super::tally::{Called, Hit};
use super::{Engine, context};
use crate::function::{Function, Strategy, Value};
use crate::key::KeyBuffer;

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
        let mut found = None;
        let take = &mut |value: &Value| found = value.downcast_ref::<V>().cloned();
        match context::unscoped_engine() {
            Some(engine) => self.lend(engine, &instance, key, take),
            None => self.lend_in_scope(&instance, key, take),
        }
        found
    }

    #[inline(never)]
    fn lend_in_scope(&self, instance: &TypeId, key: &[u64], take: &mut dyn FnMut(&Value)) {
        context::with_scoped_engine(|engine| self.lend(engine, instance, key, take));
    }

    /// The part that depends on no type, and so is compiled once for all functions.
    #[inline(never)]
    fn lend(&self, engine: &Engine, instance: &TypeId, key: &[u64], take: &mut dyn FnMut(&Value)) {
        let (caches, function) = (&*engine.caches, self.index());
        let Some(family) = caches.families.get(function) else { return };
        let Some(cache) = family.find(*instance) else { return };
        cache.copies.with(key, |copy, thread| {
            let as_of = copy.known.as_of;
            if as_of < family.floor.get()
                || as_of < caches.gap.get()
                || caches.tags.outdate(&copy.marks, as_of)
            {
                return;
            }
            let now = caches.clock.now();
            if now >= copy.quiet_until() || now >= caches.trusted_until() {
                return;
            }
            copy.touch();
            let is_fresh =
                now < copy.known.fresh_until || self.spec.strategy == Strategy::NeverExpire;
            let hit = if is_fresh { Hit::Fresh } else { Hit::Stale };
            cache.tallies.count_hit(thread, hit, Called { engine, function, key });
            take(&copy.known.value);
        });
    }
}

//! The local hit: no lock, no allocation, and no write to memory that threads share.

use std::any::TypeId;

use serde::Serialize;

use super::context;
use crate::function::{AnyValue, Function, Strategy};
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
        self.lend(&instance, key, &mut |value| found = value.downcast_ref::<V>().cloned());
        found
    }

    /// The part that depends on no type, and so is compiled once for all functions.
    fn lend(&self, instance: &TypeId, key: &[u64], take: &mut dyn FnMut(&AnyValue)) {
        context::with_engine(|engine| {
            let (caches, index) = (&*engine.caches, self.index());
            let family = caches.families.get(index)?;
            let tally = family.tallies.get_or_default();
            tally.sampler.count(engine, index, key);
            let now = caches.clock.now();
            family.find(*instance)?.copies.with(key, |copy| {
                let as_of = copy.known.as_of;
                let is_quiet = now < copy.quiet_until() && now < caches.trusted_until();
                let is_outdated = as_of < family.floor.get()
                    || as_of < caches.gap.get()
                    || copy.marks.outdate(as_of);
                if !is_quiet || is_outdated {
                    return;
                }
                copy.touch();
                if now < copy.known.fresh_until || self.spec.strategy == Strategy::NeverExpire {
                    tally.fresh.raise_alone();
                } else {
                    tally.stale.raise_alone();
                }
                take(&*copy.known.value);
            })
        });
    }
}

//! The local hit: no lock, no allocation, and no write to memory that threads share.

use std::any::TypeId;

use serde::Serialize;

use super::context;
use crate::function::{Function, Strategy};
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
        context::with_engine(|engine| {
            let caches = &*engine.caches;
            let family = caches.families.get(self.index())?;
            let tally = family.tallies.get_or_default();
            tally.sampler.count(engine, self.index(), key);
            family.find(instance)?.copies.with(key, |copy| {
                let now = caches.clock.now();
                let floor = family.floor.get().max(caches.gap.get()).max(copy.marks.floor());
                if now >= copy.quiet_until().min(caches.trusted_until()) || copy.known.as_of < floor
                {
                    return None;
                }
                copy.touch();
                if now < copy.known.fresh_until || self.spec.strategy == Strategy::NeverExpire {
                    tally.fresh.raise_alone();
                } else {
                    tally.stale.raise_alone();
                }
                copy.known.value.downcast_ref::<V>().cloned()
            })
        })
    }
}

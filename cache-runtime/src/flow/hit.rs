//! The local hit: no lock, no allocation, and no write to memory that threads share.

use std::any::TypeId;

use super::engine::Engine;
use super::nesting::Enclosing;
use super::outcome::Hit;
use super::scope;
use super::tally::Called;
use crate::function::{Function, Strategy, Value};
use crate::key::{KeyBuffer, Parts};

/// The value in process memory, if there is one and nothing else needs doing.
#[inline]
pub(crate) fn hit<V: Clone + 'static>(
    function: &'static Function,
    instance: TypeId,
    parts: &impl Parts,
) -> Option<V> {
    let mut buffer = KeyBuffer::new();
    let key = buffer.identify(parts, function.spec.exposure).ok()?;
    let mut found = None;
    let take = &mut |value: &Value| found = value.downcast_ref::<V>().cloned();
    match scope::unscoped_engine() {
        Some(engine) => lend(function, engine, &instance, key, take),
        None => lend_in_scope(function, &instance, key, take),
    }
    found
}

#[inline(never)]
fn lend_in_scope(
    function: &Function,
    instance: &TypeId,
    key: (&[u64], usize),
    take: &mut dyn FnMut(&Value),
) {
    scope::with_scoped_engine(|engine| {
        if !engine.local.functions.get(function.index()).is_some_and(Enclosing::is_interested_in) {
            lend(function, engine, instance, key, take);
        }
    });
}

/// The part that depends on no type, and so is compiled once for all functions.
#[inline(never)]
fn lend(
    function: &Function,
    engine: &Engine,
    instance: &TypeId,
    (identity, written): (&[u64], usize),
    take: &mut dyn FnMut(&Value),
) {
    let (local, index) = (&*engine.local, function.index());
    let Some(state) = local.functions.get(index) else { return };
    let Some(instance) = state.find(*instance) else { return };
    instance.copies.with(identity, |copy, thread| {
        let as_of = copy.record.as_of;
        if as_of < state.floor.get()
            || as_of < local.gap.get()
            || local.floors.outdate(&copy.tags, as_of)
            || !copy.record.dependencies.are_still_current(&copy.checked_at, &local.floors)
        {
            return;
        }
        let now = local.clock.now();
        if now >= copy.quiet_until() || now >= local.trusted_until() {
            return;
        }
        copy.touch();
        let is_fresh =
            now < copy.record.fresh_until || function.spec.strategy == Strategy::NeverExpire;
        let hit = if is_fresh { Hit::Local } else { Hit::Stale };
        let key = identity.get(..written).unwrap_or(identity);
        instance.tallies.count_hit(thread, hit, Called { engine, function: index, key });
        take(&copy.record.value);
    });
}

//! The local hit: no lock, no allocation, and no write to memory that threads share.

use std::any::TypeId;

use super::engine::Engine;
use super::nesting::Enclosing;
use super::outcome::Hit;
use super::scope;
use super::tally::Called;
use crate::function::{Function, Strategy};
use crate::key::{KeyBuffer, Parts};
use crate::local::Sought;

/// The value in process memory, if there is one and nothing else needs doing.
#[inline]
pub(crate) fn hit<V: Clone + Send + Sync + 'static>(
    function: &'static Function,
    instance: TypeId,
    parts: &impl Parts,
) -> Option<V> {
    let mut buffer = KeyBuffer::new();
    let (identity, written) = buffer.identify(parts, function.spec.exposure).ok()?;
    let key = &(Sought::new(identity), written);
    match scope::unscoped_engine() {
        Some(engine) => take(function, engine, &instance, key),
        None => take_in_scope(function, &instance, key),
    }
}

#[inline(never)]
fn take_in_scope<V: Clone + Send + Sync + 'static>(
    function: &Function,
    instance: &TypeId,
    key: &(Sought<'_>, usize),
) -> Option<V> {
    scope::with_scoped_engine(|engine| {
        let state = engine.local.functions.get(function.index())?;
        (!Enclosing::is_interested_in(state)).then(|| take(function, engine, instance, key))?
    })
}

/// The part that depends on the value's type alone, and so is compiled once for many functions.
#[inline(never)]
fn take<V: Clone + Send + Sync + 'static>(
    function: &Function,
    engine: &Engine,
    instance: &TypeId,
    key: &(Sought<'_>, usize),
) -> Option<V> {
    let local = &*engine.local;
    let now = local.clock.now();
    let state = local.functions.get(function.index())?;
    let instance = state.find(*instance)?;
    // All that does not depend on the copy comes first, and so overlaps the wait for that.
    if now >= local.trusted_until() {
        return None;
    }
    let floor = state.floor.get().max(local.gap.get());
    instance.copies.table.take(&key.0, |copy, thread| {
        let is_quiet =
            now < copy.quiet_until() && copy.as_of >= floor && copy.is_still_above(&local.floors);
        if is_quiet {
            copy.touch();
            let is_fresh =
                now < copy.fresh_until() || function.spec.strategy == Strategy::NeverExpire;
            let hit = if is_fresh { Hit::Local } else { Hit::Stale };
            instance.tallies.count_hit(thread, hit, || Called {
                engine,
                function: function.index(),
                key: &key.0.words[..key.1],
            });
        }
        is_quiet
    })
}

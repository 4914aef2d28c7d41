//! The gather step: concurrent calls of a batch function hand their keys to one of them, which loads
//! them all. The others wait in the keys' flights, as for any leader, and so take over if it leaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::cache::Cache;
use super::call::Call;
use super::flight::WAVE_GROWTH;
use super::instance::Instance;
use super::lookup::{Lookup, Next};
use crate::clock::Moment;
use crate::function::Strategy;
use crate::key::Key;

/// A period that brings this many keys is part of a crowd, and another follows.
const CROWD: usize = 4;
const MOST_PERIODS: usize = 32;
const PERIOD_OF_PINS: Duration = Duration::from_millis(5);

/// Those of one instantiation.
#[derive(Default)]
pub(super) struct Gatherings {
    open: Mutex<foldhash::HashMap<Name, Arc<Gathering>>>,
    reads_begun: AtomicU64,
    reads_ended: AtomicU64,
}

/// What the calls in a gathering have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Name {
    other_parts: Key,
    most_keys: usize,
    /// A refresh may have old arguments, and queues behind callers.
    is_refresh: bool,
}

struct Gathering {
    /// After this its leader is taken to be stuck.
    takeover: Moment,
    guests: Mutex<Guests>,
}

struct Guests {
    lookups: Vec<Lookup>,
    room: usize,
}

/// A read that may bring keys to a gathering.
pub(super) struct Announced(Arc<Instance>);

pub(super) fn announce(call: &Call) -> Option<Announced> {
    period(call)?;
    call.cache.instance.gatherings.reads_begun.fetch_add(1, Relaxed);
    Some(Announced(call.cache.instance.clone()))
}

impl Drop for Announced {
    fn drop(&mut self) {
        self.0.gatherings.reads_ended.fetch_add(1, Relaxed);
    }
}

/// Hands the keys that need a load to an open gathering, or else holds one.
pub(super) async fn gather(call: &mut Call) {
    let Some(period) = period(call) else { return };
    if let Some(host) = join_or_open(call) {
        Box::pin(host.wait_for_guests(period)).await;
    }
}

/// Each pinned key is reloaded by a call of its own, so those gather without the option.
fn period(Call { cache, lookups, .. }: &Call) -> Option<Duration> {
    let is_pin = |it: &Lookup| it.is_unawaited() && it.target.id.is_some();
    let are_pins = cache.policy().strategy == Strategy::NeverExpire && lookups.iter().all(is_pin);
    cache.policy().gather.or(are_pins.then_some(PERIOD_OF_PINS))
}

fn join_or_open(call: &mut Call) -> Option<Host<'_>> {
    let has_guests = call.lookups.iter().any(|it| it.place.is_none() && !it.has_answer());
    if call.enclosing.is_load() || call.permit.is_some() || has_guests {
        return None;
    }
    let Call { cache, lookups, .. } = call;
    let count = lookups.iter().filter(|it| it.next == Next::Guard).count();
    let ready: Vec<_> =
        lookups.iter_mut().filter(|it| it.next == Next::Guard && it.role().runs()).collect();
    let other_parts = ready.first()?.target.id.as_ref()?.group.clone()?;
    let wave = ready.iter().map(|lookup| lookup.seat.close_wave()).max()?;
    let is_refresh = ready.iter().all(|lookup| lookup.is_unawaited());
    let name = Name { other_parts, most_keys: most_keys(cache, wave), is_refresh };
    let room = name.most_keys.checked_sub(count).filter(|&room| room > 0)?;

    let mut open = cache.instance.gatherings.open.lock();
    if let Some(gathering) = open.get(&name).filter(|it| cache.now() < it.takeover) {
        let mut guests = gathering.guests.lock();
        if let Some(room) = guests.room.checked_sub(ready.len()) {
            guests.room = room;
            guests.lookups.extend(ready.into_iter().map(|lookup| lookup.hand_over(cache)));
            return None;
        }
        // Its leader need wait no longer.
        guests.room = 0;
    }
    let takeover = cache.now() + cache.engine.config.refresh.takeover_after;
    let gathering =
        Arc::new(Gathering { takeover, guests: Mutex::new(Guests { lookups: Vec::new(), room }) });
    open.insert(name.clone(), gathering.clone());
    drop(open);
    Some(Host { call, name, gathering })
}

/// An error that cannot be shared answers only the call that ran the body. The others try again in
/// ever smaller runs, so that they neither take one turn each nor all come at once.
fn most_keys(cache: &Cache, wave: usize) -> usize {
    cache.policy().max_ids / wave.saturating_mul(WAVE_GROWTH).max(1)
}

/// When it is dropped, however that comes, the guests' keys become its call's.
struct Host<'a> {
    call: &'a mut Call,
    name: Name,
    gathering: Arc<Gathering>,
}

impl Host<'_> {
    async fn wait_for_guests(self, period: Duration) {
        let gatherings = &self.call.cache.instance.gatherings;
        let (reads, room) =
            (gatherings.reads_begun.load(Relaxed), || self.gathering.guests.lock().room);
        for _ in 0..MOST_PERIODS {
            let before = room();
            tokio::time::sleep(period).await;
            let after = room();
            let are_more_coming =
                before - after >= CROWD || gatherings.reads_ended.load(Relaxed) < reads;
            if after == 0 || !are_more_coming {
                return;
            }
        }
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        let mut open = self.call.cache.instance.gatherings.open.lock();
        if open.get(&self.name).is_some_and(|it| Arc::ptr_eq(it, &self.gathering)) {
            open.remove(&self.name);
        }
        self.call.lookups.append(&mut self.gathering.guests.lock().lookups);
    }
}

//! The in-process tier: a bounded map of copies that is read without a lock.

mod eviction;
mod index;

use std::hash::BuildHasherDefault;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use papaya::{Guard, HashMap, LocalGuard, ResizeMode};
use parking_lot::Mutex;

use self::eviction::{Queues, Uses};
use self::index::{Prehashed, Seed, Sought, Stored, Ticket};
use crate::clock::Moment;
use crate::envelope::{Makeshift, Revision};
use crate::function::Value;
use crate::function::policy::Class;
use crate::invalidation::{CheckedAt, Dependencies, TagFloors, Tick};
use crate::keeper;
use crate::key::Key;

/// Removed copies are freed in batches, except that one this heavy is not left waiting.
const HEAVY: u32 = 64 * 1024;

/// A value, and what is known of it. What a hit reads comes first, so it spans few cache lines.
#[derive(Clone)]
#[repr(C)]
pub(crate) struct Record {
    pub(crate) value: Value,
    pub(crate) as_of: Tick,
    pub(crate) fresh_until: Moment,
    pub(crate) dependencies: Dependencies,
    pub(crate) born: Moment,
    /// When the read or the load that vouches for it began.
    pub(crate) checked: Moment,
    pub(crate) revision: Revision,
    pub(crate) weight: u32,
    pub(crate) class: Class,
    pub(crate) makeshift: Option<Makeshift>,
    pub(crate) home: Home,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// The store has it too, so it can be checked there.
    Store,
    Process,
}

/// A value in process memory.
#[repr(C)]
pub(crate) struct LocalCopy {
    /// Until then a call has nothing to do but take the value.
    quiet_until: AtomicU64,
    uses: Uses,
    pub(crate) checked_at: CheckedAt,
    pub(crate) tags: TagFloors,
    pub(crate) record: Record,
}

impl LocalCopy {
    pub(crate) fn new(record: Record, tags: TagFloors, quiet_until: Moment) -> Self {
        let (uses, checked_at) = Default::default();
        Self { quiet_until: AtomicU64::new(quiet_until.0), uses, checked_at, tags, record }
    }

    #[inline]
    pub(crate) fn quiet_until(&self) -> Moment {
        Moment(self.quiet_until.load(Ordering::Relaxed))
    }

    pub(crate) fn set_quiet_until(&self, moment: Moment) {
        self.quiet_until.store(moment.0, Ordering::Relaxed);
    }

    /// Counts a call in the copy's favour.
    #[inline]
    pub(crate) fn touch(&self) {
        self.uses.raise();
    }
}

impl Drop for LocalCopy {
    /// The map frees removed copies on whichever thread uses it next.
    fn drop(&mut self) {
        if keeper::is_this_thread() {
            keeper::discard(std::mem::replace(&mut self.record.value, Arc::new(())));
        }
    }
}

/// The copies of one function.
pub(crate) struct Copies {
    map: HashMap<Stored, LocalCopy, BuildHasherDefault<Prehashed>>,
    seed: Seed,
    max_entries: usize,
    max_bytes: usize,
    /// Every write to the map holds this.
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    queues: Queues,
    entries: usize,
    bytes: usize,
    /// The number of entries that the table was last sized for.
    room: usize,
    serial: u16,
}

impl Ledger {
    fn write_off(&mut self, copy: &LocalCopy, guard: &impl Guard) {
        self.entries -= 1;
        self.bytes -= copy.record.weight as usize;
        if copy.record.weight >= HEAVY {
            guard.flush();
        }
    }
}

impl Copies {
    pub(crate) fn new(max_entries: usize, max_bytes: usize) -> Self {
        let map = HashMap::builder().hasher(BuildHasherDefault::new());
        let map = map.resize_mode(ResizeMode::Blocking).build();
        Self { map, seed: Seed::random(), max_entries, max_bytes, ledger: Mutex::default() }
    }

    /// As [`Self::visit`], also giving [`Self::thread`]. It takes no lock, allocates nothing and
    /// writes to no shared memory.
    #[inline]
    pub(crate) fn with(&self, key: &[u64], look: impl FnOnce(&LocalCopy, usize)) {
        let guard = self.map.guard();
        if let Some(copy) = self.map.get(&self.seek(key), &guard) {
            look(copy, guard.thread_id());
        }
    }

    /// A small number that no other living thread has.
    pub(crate) fn thread(&self) -> usize {
        self.map.guard().thread_id()
    }

    /// Looks at a key's copy, if there is one.
    pub(crate) fn visit<T>(&self, key: &Key, look: impl FnOnce(&LocalCopy) -> T) -> Option<T> {
        self.find(key, &self.map.guard()).map(|(_, copy)| look(copy))
    }

    /// Has the key's next call look at more than its copy.
    pub(crate) fn end_quiet(&self, key: &Key) {
        self.visit(key, |copy| copy.set_quiet_until(Moment::PAST));
    }

    /// Keeps `copy` if it `is_current`, unless a later one is there. That is asked after any removal
    /// that does not see the copy. Returns how many copies it evicted.
    pub(crate) fn insert(
        &self,
        key: &Key,
        mut copy: LocalCopy,
        is_current: impl FnOnce() -> bool,
    ) -> u64 {
        let guard = self.map.guard();
        let mut ledger = self.ledger.lock();
        let old = self.find(key, &guard);
        if !is_current() || old.is_some_and(|(_, old)| old.record.as_of > copy.record.as_of) {
            return 0;
        }
        if copy.record.weight as usize > self.max_bytes || self.max_entries == 0 {
            if let Some((ticket, _)) = old {
                self.evict(ticket, &mut ledger, &guard);
            }
            return 0;
        }

        let key = self.seek(key.words());
        let ticket = if let Some((ticket, old)) = old {
            ledger.write_off(old, &guard);
            copy.uses = old.uses.clone();
            ticket
        } else {
            if ledger.entries > ledger.room {
                // A sparse table spares most hits a second probe, and its mispredicted branch.
                ledger.room = ledger.entries + ledger.entries / 4;
                self.map.reserve(ledger.entries * 3 / 2, &guard);
            }
            ledger.serial = ledger.serial.wrapping_add(1);
            let ticket = key.ticket(ledger.serial);
            ledger.queues.push(ticket);
            ticket
        };
        ledger.entries += 1;
        ledger.bytes += copy.record.weight as usize;
        self.map.insert(key.stored(ticket), copy, &guard);

        let uses = |ticket| self.map.get(&ticket, &guard).map(|copy| &copy.uses);
        let mut evicted = 0;
        while ledger.entries > self.max_entries || ledger.bytes > self.max_bytes {
            let Some(victim) = ledger.queues.victim(uses) else { break };
            self.evict(victim, &mut ledger, &guard);
            evicted += 1;
        }
        if ledger.queues.len() > ledger.entries + ledger.entries / 2 + 16 {
            ledger.queues.retain(|ticket| uses(*ticket).is_some());
        }
        evicted
    }

    /// Removes a key's copy if it is `outdated`.
    pub(crate) fn remove_if(&self, key: &Key, outdated: impl FnOnce(&Record) -> bool) {
        let guard = self.map.guard();
        let mut ledger = self.ledger.lock();
        if let Some((ticket, _)) = self.find(key, &guard).filter(|(_, copy)| outdated(&copy.record))
        {
            self.evict(ticket, &mut ledger, &guard);
            ledger.queues.remember(ticket);
        }
    }

    /// Ends the freshness of a key's copy at `moment`, unless it ends sooner.
    pub(crate) fn expire(&self, key: &Key, moment: Moment) {
        let guard = self.map.guard();
        let _ledger = self.ledger.lock();
        if let Some((ticket, old)) = self.find(key, &guard) {
            let copy = LocalCopy {
                quiet_until: AtomicU64::new(Moment::PAST.0),
                uses: old.uses.clone(),
                checked_at: CheckedAt::default(),
                tags: old.tags.clone(),
                record: Record {
                    fresh_until: old.record.fresh_until.min(moment),
                    makeshift: old.record.makeshift.or(Some(Makeshift::EXPIRED)),
                    ..old.record.clone()
                },
            };
            self.map.insert(self.seek(key.words()).stored(ticket), copy, &guard);
        }
    }

    /// Frees every copy.
    pub(crate) fn clear(&self) {
        let guard = self.map.guard();
        let mut ledger = self.ledger.lock();
        self.map.clear(&guard);
        *ledger = Ledger::default();
        guard.flush();
    }

    /// The number of copies, and their weight.
    pub(crate) fn size(&self) -> (usize, usize) {
        let ledger = self.ledger.lock();
        (ledger.entries, ledger.bytes)
    }

    #[inline]
    fn seek<'a>(&self, key: &'a [u64]) -> Sought<'a> {
        Sought::new(key, &self.seed)
    }

    fn find<'g>(&self, key: &Key, guard: &'g LocalGuard<'_>) -> Option<(Ticket, &'g LocalCopy)> {
        let (stored, copy) = self.map.get_key_value(&self.seek(key.words()), guard)?;
        Some((stored.ticket, copy))
    }

    fn evict(&self, ticket: Ticket, ledger: &mut Ledger, guard: &impl Guard) {
        if let Some(copy) = self.map.remove(&ticket, guard) {
            ledger.write_off(copy, guard);
        }
    }
}

//! The in-process tier: a bounded map of copies that is read without a lock.

mod eviction;
mod order;
mod tags;

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::fast::RandomState;
use papaya::{Equivalent, Guard, HashMap, ResizeMode};
use parking_lot::Mutex;

use self::eviction::{Queues, Uses};
pub(crate) use self::order::{Floor, Tick, Ticker};
pub(crate) use self::tags::{Marks, Tags};
use crate::clock::Moment;
use crate::envelope::Revision;
use crate::function::Value;
use crate::function::policy::Class;
use crate::key::Key;

/// Removed copies are freed in batches, except that one this heavy is not left waiting.
const HEAVY: u32 = 64 * 1024;

/// A value, and what is known of it.
#[derive(Clone)]
pub(crate) struct Known {
    pub(crate) value: Value,
    pub(crate) revision: Revision,
    pub(crate) born: Moment,
    pub(crate) fresh_until: Moment,
    /// When the read or the load that vouches for it began.
    pub(crate) checked: Moment,
    pub(crate) as_of: Tick,
    pub(crate) weight: u32,
    pub(crate) class: Class,
    pub(crate) home: Home,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// The store has it too, so it can be checked there.
    Store,
    Process,
}

/// A value in process memory.
pub(crate) struct Copy {
    pub(crate) known: Known,
    pub(crate) marks: Marks,
    /// Until then a call has nothing to do but take the value.
    quiet_until: AtomicU64,
    uses: Uses,
    /// Matches its ticket in the eviction queues.
    serial: u32,
}

impl Copy {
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

/// A key's words, hashed the same whether they are stored or on a caller's stack.
#[derive(PartialEq, Eq)]
struct Stored(Key);
struct Sought<'a>(&'a [u64]);

impl Hash for Sought<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.iter().for_each(|word| hasher.write_u64(*word));
    }
}

impl Hash for Stored {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Sought(self.0.words()).hash(hasher);
    }
}

impl Equivalent<Stored> for Sought<'_> {
    #[inline]
    fn equivalent(&self, stored: &Stored) -> bool {
        // For a few words a loop beats the call to `memcmp` that slice equality makes.
        let stored = stored.0.words();
        self.0.len() == stored.len() && self.0.iter().zip(stored).all(|(a, b)| a == b)
    }
}

/// The copies of one function.
pub(crate) struct Copies {
    map: HashMap<Stored, Copy, RandomState>,
    hasher: RandomState,
    max_entries: usize,
    max_bytes: usize,
    /// Every write to the map holds this.
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    queues: Queues<(Key, u32)>,
    entries: usize,
    bytes: usize,
    serial: u32,
}

impl Ledger {
    fn write_off(&mut self, copy: &Copy, guard: &impl Guard) {
        self.entries -= 1;
        self.bytes -= copy.known.weight as usize;
        if copy.known.weight >= HEAVY {
            guard.flush();
        }
    }
}

impl Copies {
    pub(crate) fn new(max_entries: usize, max_bytes: usize) -> Self {
        let hasher = RandomState::default();
        let map = HashMap::builder().hasher(hasher.clone()).resize_mode(ResizeMode::Blocking);
        Self { map: map.build(), hasher, max_entries, max_bytes, ledger: Mutex::default() }
    }

    /// Looks at a key's copy, without a lock, an allocation or a write to shared memory.
    #[inline]
    pub(crate) fn with<T>(&self, key: &[u64], look: impl FnOnce(&Copy) -> Option<T>) -> Option<T> {
        self.map.get(&Sought(key), &self.map.guard()).and_then(look)
    }

    /// Adjusts a key's copy, if there is one.
    pub(crate) fn visit(&self, key: &Key, adjust: impl FnOnce(&Copy)) {
        self.with(key.words(), |copy| {
            adjust(copy);
            Some(())
        });
    }

    /// Keeps `known` unless a later copy is there. Returns how many copies it evicted.
    pub(crate) fn insert(&self, key: &Key, known: Known, marks: Marks, quiet_until: Moment) -> u64 {
        let guard = self.map.guard();
        let mut ledger = self.ledger.lock();
        let old = self.map.get(&Sought(key.words()), &guard);
        if old.is_some_and(|old| old.known.as_of > known.as_of) {
            return 0;
        }
        if known.weight as usize > self.max_bytes || self.max_entries == 0 {
            self.evict(key, &mut ledger, &guard);
            return 0;
        }

        let (uses, serial) = if let Some(old) = old {
            ledger.write_off(old, &guard);
            (old.uses.clone(), old.serial)
        } else {
            ledger.serial = ledger.serial.wrapping_add(1);
            let serial = ledger.serial;
            ledger.queues.push((key.clone(), serial), self.hasher.hash_one(Sought(key.words())));
            (Uses::default(), serial)
        };
        ledger.entries += 1;
        ledger.bytes += known.weight as usize;
        let copy = Copy { known, marks, quiet_until: AtomicU64::new(quiet_until.0), uses, serial };
        self.map.insert(Stored(key.clone()), copy, &guard);

        let holder = |(key, serial): &(Key, u32)| {
            self.map.get(&Sought(key.words()), &guard).filter(|copy| copy.serial == *serial)
        };
        let mut evicted = 0;
        while ledger.entries > self.max_entries || ledger.bytes > self.max_bytes {
            let victim = ledger.queues.victim(|ticket| holder(ticket).map(|copy| &copy.uses));
            let Some((victim, _)) = victim else { break };
            self.evict(&victim, &mut ledger, &guard);
            evicted += 1;
        }
        if ledger.queues.len() > ledger.entries + ledger.entries / 2 + 16 {
            ledger.queues.retain(|ticket| holder(ticket).is_some());
        }
        evicted
    }

    /// Removes a key's copy if it is `outdated`.
    pub(crate) fn remove_if(&self, key: &Key, outdated: impl FnOnce(&Known) -> bool) {
        let guard = self.map.guard();
        let mut ledger = self.ledger.lock();
        if self.map.get(&Sought(key.words()), &guard).is_some_and(|copy| outdated(&copy.known)) {
            self.evict(key, &mut ledger, &guard);
        }
    }

    /// Ends the freshness of a key's copy at `moment`, unless it ends sooner.
    pub(crate) fn expire(&self, key: &Key, moment: Moment) {
        let guard = self.map.guard();
        let _ledger = self.ledger.lock();
        if let Some(old) = self.map.get(&Sought(key.words()), &guard) {
            let copy = Copy {
                known: Known {
                    fresh_until: old.known.fresh_until.min(moment),
                    ..old.known.clone()
                },
                marks: old.marks.clone(),
                quiet_until: AtomicU64::new(Moment::PAST.0),
                uses: old.uses.clone(),
                serial: old.serial,
            };
            self.map.insert(Stored(key.clone()), copy, &guard);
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

    fn evict(&self, key: &Key, ledger: &mut Ledger, guard: &impl Guard) {
        let key = Sought(key.words());
        if let Some(copy) = self.map.remove(&key, guard) {
            ledger.write_off(copy, guard);
            ledger.queues.remember(self.hasher.hash_one(key));
        }
    }
}

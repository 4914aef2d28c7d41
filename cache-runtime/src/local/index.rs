//! How copies are found: by a key's words, or by the ticket that stands for it in a queue.

use std::hash::{BuildHasher, Hash, Hasher};

use papaya::Equivalent;
use smallvec::SmallVec;

/// Not `foldhash::fast`: under about one seed in 2,000 it crowds consecutive ids so closely that
/// the map rebuilds itself for ever.
pub(super) type Seed = foldhash::quality::SeedableRandomState;

/// The bits of a ticket that tell one stay of a key from the next. The map does not see them.
const SERIAL_SHIFT: u32 = 40;
const SERIAL_BITS: u64 = 0xffff << SERIAL_SHIFT;

/// A key's hash with a serial number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ticket(u64);

impl Ticket {
    #[inline]
    pub(super) fn hash(self) -> u64 {
        self.0 & !SERIAL_BITS
    }
}

/// A key in the map. A UUID, a small struct or a string of up to 60 bytes needs no second allocation.
pub(super) struct Stored {
    words: SmallVec<[u64; 8]>,
    pub(super) ticket: Ticket,
}

/// A key on a caller's stack.
#[derive(Clone, Copy)]
pub(super) struct Sought<'a> {
    words: &'a [u64],
    hash: u64,
}

impl<'a> Sought<'a> {
    #[inline]
    pub(super) fn new(words: &'a [u64], seed: &Seed) -> Self {
        let mut hasher = seed.build_hasher();
        let (pairs, last) = words.as_chunks();
        for &[low, high] in pairs {
            hasher.write_u128(u128::from(high) << 64 | u128::from(low));
        }
        if let [last] = *last {
            hasher.write_u128(last.into());
        }
        Self { words, hash: hasher.finish() & !SERIAL_BITS }
    }

    pub(super) fn ticket(self, serial: u16) -> Ticket {
        Ticket(self.hash | u64::from(serial) << SERIAL_SHIFT)
    }

    pub(super) fn stored(self, ticket: Ticket) -> Stored {
        Stored { words: SmallVec::from_slice(self.words), ticket }
    }
}

impl Hash for Sought<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash);
    }
}

impl Hash for Ticket {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(Self::hash(*self));
    }
}

impl Hash for Stored {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Hash::hash(&self.ticket, hasher);
    }
}

impl PartialEq for Stored {
    fn eq(&self, other: &Self) -> bool {
        self.words == other.words
    }
}

impl Eq for Stored {}

impl Equivalent<Stored> for Sought<'_> {
    #[inline]
    fn equivalent(&self, stored: &Stored) -> bool {
        // For a few words a loop beats the call to `memcmp` that slice equality makes.
        let stored = &stored.words[..];
        self.words.len() == stored.len() && self.words.iter().zip(stored).all(|(a, b)| a == b)
    }
}

impl Equivalent<Stored> for Ticket {
    fn equivalent(&self, stored: &Stored) -> bool {
        *self == stored.ticket
    }
}

/// Passes on a hash that has been worked out already.
#[derive(Default)]
pub(super) struct Prehashed(u64);

impl Hasher for Prehashed {
    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("keys write one word");
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn consecutive_ids_spread_under_every_seed() {
        for seed in 0..500u64 {
            let shared = Box::leak(Box::new(foldhash::SharedSeed::from_u64(seed)));
            let seed = Seed::with_seed(seed, shared);
            let place = |id: u64| Sought::new(&[id << 4], &seed).hash % 2048;
            let places: HashSet<_> = (0..1000).map(place).collect();
            // Chance fills 791 of them, give or take 11.
            assert!(places.len() > 730, "1,000 keys crowd into {} places", places.len());
        }
    }
}

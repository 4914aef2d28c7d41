//! How copies are found: by a key's words, or by the ticket that stands for it in a queue.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::LazyLock;

use papaya::Equivalent;

/// Not `foldhash::fast`: under about one seed in 2,000 it crowds consecutive ids so closely that
/// the map rebuilds itself for ever.
type Seed = foldhash::quality::SeedableRandomState;

/// One for all tables, so that a hit can hash its key while it is still on the way to its table.
static SEED: LazyLock<Seed> = LazyLock::new(Seed::random);

/// Names one stay of a key in a table. Its fields are small, since each entry has it twice.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Ticket {
    hash: [u8; 4],
    serial: u16,
}

impl Ticket {
    pub(super) fn hash(self) -> u32 {
        u32::from_ne_bytes(self.hash)
    }
}

/// A key in a table. One or two numbers, or a UUID, need no second allocation.
pub(crate) enum Stored {
    Short {
        ticket: Ticket,
        length: u8,
        words: [u64; 2],
    },
    /// Three words, of which the first is only a tag.
    Tagged {
        ticket: Ticket,
        tag: u8,
        words: [u64; 2],
    },
    Long {
        ticket: Ticket,
        words: Box<[u64]>,
    },
}

impl Stored {
    pub(super) fn new(words: &[u64], ticket: Ticket) -> Self {
        Self::inline(words, ticket).unwrap_or_else(|| Self::Long { ticket, words: words.into() })
    }

    pub(super) fn is_inline(words: &[u64]) -> bool {
        Self::inline(words, Ticket::default()).is_some()
    }

    fn inline(words: &[u64], ticket: Ticket) -> Option<Self> {
        Some(match *words {
            [] => Self::Short { ticket, length: 0, words: [0; 2] },
            [only] => Self::Short { ticket, length: 1, words: [only, 0] },
            [first, second] => Self::Short { ticket, length: 2, words: [first, second] },
            [tag, first, second] => {
                Self::Tagged { ticket, tag: tag.try_into().ok()?, words: [first, second] }
            }
            _ => return None,
        })
    }

    pub(super) fn ticket(&self) -> Ticket {
        let (Self::Short { ticket, .. } | Self::Tagged { ticket, .. } | Self::Long { ticket, .. }) =
            self;
        *ticket
    }

    #[inline]
    fn is(&self, key: &[u64]) -> bool {
        match (key, self) {
            (&[only], Self::Short { length: 1, words, .. }) => only == words[0],
            (&[first, second], Self::Short { length: 2, words, .. }) => [first, second] == *words,
            (&[own, first, second], Self::Tagged { tag, words, .. }) => {
                own == u64::from(*tag) && [first, second] == *words
            }
            // For a few words a loop beats the call to `memcmp` that slice equality makes.
            (_, Self::Long { words, .. }) => {
                key.len() == words.len() && key.iter().zip(words).all(|(a, b)| a == b)
            }
            _ => key.is_empty() && matches!(self, Self::Short { length: 0, .. }),
        }
    }
}

/// A key on a caller's stack.
#[derive(Clone, Copy)]
pub(crate) struct Sought<'a> {
    pub(crate) words: &'a [u64],
    hash: u32,
}

impl<'a> Sought<'a> {
    #[inline]
    pub(crate) fn new(words: &'a [u64]) -> Self {
        Self::seeded(words, &SEED)
    }

    #[inline]
    fn seeded(words: &'a [u64], seed: &Seed) -> Self {
        let mut hasher = seed.build_hasher();
        let mut write =
            |low: u64, high: u64| hasher.write_u128(u128::from(high) << 64 | u128::from(low));
        if let [only] = *words {
            write(only, 0);
        } else {
            words.chunks(2).for_each(|pair| write(pair[0], pair.get(1).copied().unwrap_or(0)));
        }
        Self { words, hash: (hasher.finish() >> 32) as u32 }
    }

    pub(super) fn ticket(self, serial: u16) -> Ticket {
        Ticket { hash: self.hash.to_ne_bytes(), serial }
    }
}

impl Hash for Sought<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u32(self.hash);
    }
}

impl Hash for Ticket {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u32(Self::hash(*self));
    }
}

impl Hash for Stored {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Hash::hash(&self.ticket(), hasher);
    }
}

impl PartialEq for Stored {
    fn eq(&self, other: &Self) -> bool {
        match self {
            Self::Short { length, words, .. } => other.is(&words[..usize::from(*length)]),
            Self::Tagged { tag, words, .. } => other.is(&[u64::from(*tag), words[0], words[1]]),
            Self::Long { words, .. } => other.is(words),
        }
    }
}

impl Eq for Stored {}

impl Equivalent<Stored> for Sought<'_> {
    #[inline]
    fn equivalent(&self, stored: &Stored) -> bool {
        stored.is(self.words)
    }
}

impl Equivalent<Stored> for Ticket {
    fn equivalent(&self, stored: &Stored) -> bool {
        *self == stored.ticket()
    }
}

/// Passes on a hash that has been worked out already.
#[derive(Default)]
pub(super) struct Prehashed(u64);

impl Hasher for Prehashed {
    /// The map takes bits from both ends.
    #[inline]
    fn write_u32(&mut self, hash: u32) {
        self.0 = u64::from(hash) << 32 | u64::from(hash);
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("keys write one number");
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
    fn a_stored_key_equals_only_its_own_words() {
        let keys: [&[u64]; 10] = [
            &[],
            &[0],
            &[7],
            &[0, 0],
            &[7, 0],
            &[0, 0, 0],
            &[7, 0, 0],
            &[7 + 256, 0, 0],
            &[7, 0, 1],
            &[7, 0, 0, 0],
        ];
        let stored = |words| Stored::new(words, Ticket::default());
        for (a, b) in keys.iter().flat_map(|a| keys.map(|b| (*a, b))) {
            assert_eq!((stored(a).is(b), stored(a) == stored(b)), (a == b, a == b), "{a:?} {b:?}");
        }
    }

    #[test]
    fn consecutive_ids_spread_under_every_seed() {
        for seed in 0..500u64 {
            let shared = Box::leak(Box::new(foldhash::SharedSeed::from_u64(seed)));
            let seed = Seed::with_seed(seed, shared);
            let place = |id: u64| Sought::seeded(&[id << 4], &seed).hash % 2048;
            let places: HashSet<_> = (0..1000).map(place).collect();
            // Chance fills 791 of them, give or take 11.
            assert!(places.len() > 730, "1,000 keys crowd into {} places", places.len());
        }
    }
}

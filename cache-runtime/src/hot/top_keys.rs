//! Finds the most frequent keys of a stream in fixed memory, and never allocates to count one.
//!
//! This is Space-Saving with batched eviction: a full table drops its lower half, and a newcomer
//! is ranked as if it had been dropped last, so a key that turns hot late still gets in.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::{HashMap, HashMapExt};

/// As many as a hash table of 8,192 buckets holds. With the words, it takes 730 KiB.
const MAX_KEYS: usize = 7_168;
const MAX_WORDS: usize = 32_768;

pub(super) struct TopKeys<F> {
    counters: Vec<Tracked<F>>,
    /// From a key's hash to its place in `counters`.
    places: HashMap<u64, usize>,
    /// The keys of `counters`, end to end.
    words: Vec<u64>,
    /// The highest rank that was dropped.
    floor: u64,
    scratch: Vec<u64>,
}

struct Tracked<F> {
    function: F,
    hash: u64,
    /// The calls since the key entered the table.
    calls: u64,
    /// At most this many came before.
    missed: u64,
    length: usize,
}

impl<F> Tracked<F> {
    fn rank(&self) -> u64 {
        self.calls + self.missed
    }
}

impl<F: Copy + std::hash::Hash> TopKeys<F> {
    pub(super) fn new() -> Self {
        Self {
            counters: Vec::with_capacity(MAX_KEYS),
            places: HashMap::with_capacity(MAX_KEYS),
            words: Vec::with_capacity(MAX_WORDS),
            floor: 0,
            scratch: Vec::with_capacity(MAX_KEYS),
        }
    }

    /// Returns the calls that the key is now known to have had.
    pub(super) fn add(&mut self, function: F, key: &[u64], calls: u64) -> u64 {
        let hash = self.places.hasher().hash_one((function, key));
        if let Some(&place) = self.places.get(&hash) {
            self.counters[place].calls += calls;
            return self.counters[place].calls;
        }
        while self.counters.len() == MAX_KEYS || self.words.len() + key.len() > MAX_WORDS {
            self.drop_lower_half();
        }
        self.places.insert(hash, self.counters.len());
        self.counters.push(Tracked {
            function,
            hash,
            calls,
            missed: self.floor,
            length: key.len(),
        });
        self.words.extend_from_slice(key);
        calls
    }

    /// The `limit` keys with the most calls, if they have at least `least`, in no order.
    pub(super) fn top(&self, limit: usize, least: u64) -> Vec<(F, &[u64], u64)> {
        let mut end = 0;
        let all = self.counters.iter().map(|counter| {
            (counter.function, &self.words[next_span(&mut end, counter.length)], counter.calls)
        });
        let mut top: Vec<_> = all.filter(|(.., calls)| *calls >= least).collect();
        if top.len() > limit {
            top.select_nth_unstable_by_key(limit, |(.., calls)| std::cmp::Reverse(*calls));
            top.truncate(limit);
        }
        top
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counters.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.counters.clear();
        self.places.clear();
        self.words.clear();
        self.floor = 0;
    }

    fn drop_lower_half(&mut self) {
        self.scratch.clear();
        self.scratch.extend(self.counters.iter().map(Tracked::rank));
        self.floor = *self.scratch.select_nth_unstable(self.counters.len() / 2).1;

        self.places.clear();
        let (mut read, mut written) = (0, 0);
        self.counters.retain(|counter| {
            let key = next_span(&mut read, counter.length);
            let stays = counter.rank() > self.floor;
            if stays {
                self.words.copy_within(key, next_span(&mut written, counter.length).start);
                self.places.insert(counter.hash, self.places.len());
            }
            stays
        });
        self.words.truncate(written);
    }
}

fn next_span(end: &mut usize, length: usize) -> Range<usize> {
    *end += length;
    *end - length..*end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seconds_samples_show_the_top_100_of_a_million_zipf_keys_in_under_a_mebibyte() {
        let mut sum = 0.0;
        let cumulative = (1..=1_000_000).map(|rank| {
            sum += f64::from(rank).powf(-0.99);
            sum
        });
        let cumulative: Vec<f64> = cumulative.collect();
        let (mut keys, mut random) = (TopKeys::new(), fastrand::Rng::with_seed(1));
        for _ in 0..400_000 {
            let point = random.f64() * sum;
            let rank = cumulative.partition_point(|&below| below < point) as u64;
            keys.add(0_usize, &[rank], random.u64(1..100));
        }
        let found = keys.top(100, 1).iter().filter(|(_, key, _)| key[0] < 100).count();
        assert!(found >= 95, "found {found}");

        let bytes = keys.counters.capacity() * size_of::<Tracked<usize>>()
            + keys.places.capacity() * 8 / 7 * (size_of::<(u64, usize)>() + 1)
            + (keys.words.capacity() + keys.scratch.capacity()) * size_of::<u64>();
        assert!(bytes <= 730 << 10, "{bytes} bytes");
    }

    #[test]
    fn a_key_that_turns_hot_late_is_found_among_long_keys() {
        let mut keys = TopKeys::new();
        for call in 0..200_000 {
            keys.add(0, &[call % 900; 32], 1);
        }
        for call in 0..100_000 {
            keys.add(1, &[call; 32], 1);
            if call % 100 == 0 {
                keys.add(2, &[7, 8, 9], 1);
            }
        }
        // Its first two calls went with the first halving: a count is a lower bound.
        assert_eq!(keys.top(1, 1), [(2, &[7, 8, 9][..], 998)]);
        assert_eq!((keys.counters.capacity(), keys.words.capacity()), (MAX_KEYS, MAX_WORDS));
    }
}

//! Which bits a key sets. The scripts compute the same, so no library's layout would do.

use std::f64::consts::LN_2;

use xxhash_rust::xxh3::xxh3_64;

use crate::function::Bloom;
use crate::key::Key;

/// A filter is sent in one piece, during which Redis serves nobody else.
const MOST_BYTES: u32 = 128 << 20;
/// A smaller filter would not reach its error rate.
const FEWEST_BYTES: u32 = 128;
const MOST_HASHES: u8 = 32;

/// A key's hash. It gives the key's bits in a filter of any size.
#[derive(Clone, Copy)]
pub(super) struct Fingerprint(pub(super) [u8; 8]);

impl Fingerprint {
    pub(super) fn of(key: &Key) -> Self {
        let words = key.words().iter().map(|word| word.to_le_bytes());
        let bytes: smallvec::SmallVec<[[u8; 8]; 32]> = words.collect();
        Self(xxh3_64(bytes.as_flattened()).to_be_bytes())
    }
}

/// A filter's size, and how many bits each key sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Geometry {
    pub(super) bytes: u32,
    pub(super) hashes: u8,
}

impl Geometry {
    /// The smallest filter that meets `bloom`, or what is wrong with that.
    #[expect(
        clippy::cast_precision_loss,
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the sizes are positive estimates, and the casts saturate"
    )]
    pub(super) fn fitting(Bloom { items, error }: Bloom) -> Result<Self, &'static str> {
        if items == 0 || !(error > 0.0 && error < 1.0) {
            return Err("`items` must be above 0, and `error` between 0 and 1");
        }
        let hashes = ((-error.ln() / LN_2).round() as u8).clamp(1, MOST_HASHES);
        let bits_for_each = -f64::from(hashes) / (-error.powf(f64::from(hashes).recip())).ln_1p();
        let bytes = (items as f64 * bits_for_each / 8.0).ceil() as u32;
        Self::new(bytes.max(FEWEST_BYTES), hashes)
            .ok_or("the filter would be over 128 MiB; lower `items` or raise `error`")
    }

    pub(super) fn new(bytes: u32, hashes: u8) -> Option<Self> {
        ((1..=MOST_BYTES).contains(&bytes) && (1..=MOST_HASHES).contains(&hashes))
            .then_some(Self { bytes, hashes })
    }

    /// Double hashing with a growing step, so that a step of zero still gives different bits.
    pub(super) fn positions(self, key: Fingerprint) -> impl Iterator<Item = u32> {
        let bits = self.bytes * 8;
        let halves = key.0.as_chunks().0;
        let [mut position, mut step] = [0, 1].map(|half| u32::from_be_bytes(halves[half]) % bits);
        (1..=u32::from(self.hashes)).map(move |round| {
            position = (position + step) % bits;
            step = (step + round) % bits;
            position
        })
    }
}

/// A filter in process memory, with its bits numbered as Redis does.
pub(super) struct Bits {
    pub(super) geometry: Geometry,
    pub(super) bytes: Vec<u8>,
}

impl Bits {
    pub(super) fn new(geometry: Geometry) -> Self {
        Self { geometry, bytes: vec![0; geometry.bytes as usize] }
    }

    pub(super) fn add(&mut self, key: Fingerprint) {
        for (byte, mask) in self.geometry.positions(key).map(locate) {
            self.bytes[byte] |= mask;
        }
    }

    pub(super) fn contains(&self, key: Fingerprint) -> bool {
        self.geometry.positions(key).map(locate).all(|(byte, mask)| self.bytes[byte] & mask != 0)
    }
}

fn locate(position: u32) -> (usize, u8) {
    (position as usize / 8, 0x80 >> (position % 8))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::Exposure;

    fn fingerprint(id: u64) -> Fingerprint {
        Fingerprint::of(&Key::new(&id, Exposure::Readable).unwrap())
    }

    #[test]
    fn the_error_rate_holds_at_any_size() {
        for (items, error) in [(1, 0.01), (50, 0.001), (1000, 0.9), (20_000, 0.01)] {
            let mut bits = Bits::new(Geometry::fitting(Bloom { items, error }).unwrap());
            (0..items).for_each(|id| bits.add(fingerprint(id)));
            assert!((0..items).all(|id| bits.contains(fingerprint(id))));
            let passed = (items..items + 50_000).filter(|&id| bits.contains(fingerprint(id)));
            let share = f64::from(passed.map(|_| 1).sum::<u32>()) / 50_000.0;
            assert!(share <= error * 1.5, "{share} of absent keys pass {items} at {error}");
        }
    }

    #[test]
    fn impossible_filters_are_refused() {
        for (items, error) in [(0, 0.1), (1, 0.0), (1, 1.0), (1, f64::NAN), (u64::MAX, 0.1)] {
            assert!(Geometry::fitting(Bloom { items, error }).is_err());
        }
    }

    #[test]
    fn positions_are_pinned() {
        let key = Fingerprint([0, 0, 0, 7, 0, 0, 1, 244]);
        let positions: Vec<_> = Geometry { bytes: 128, hashes: 3 }.positions(key).collect();
        assert_eq!(positions, [507, 1008, 487]);
        assert_eq!(fingerprint(42).0, xxh3_64(b"\xa0\x02\0\0\0\0\0\0").to_be_bytes());
    }
}

//! Seeded sequences of key numbers.

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_distr::Zipf;

/// Numbers below `keys`, of which the nth most popular comes with a weight of `1 / n^skew`.
/// Popularity has nothing to do with the number, so no cache gains from the order of its filling.
pub fn zipf(keys: usize, skew: f64) -> impl Iterator<Item = usize> {
    let mut random = SmallRng::seed_from_u64(1);
    let mut by_rank: Vec<usize> = (0..keys).collect();
    by_rank.shuffle(&mut random);
    let ranks = Zipf::new(keys as f64, skew).expect("some keys");
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "1 to `keys`")]
    random.sample_iter(ranks).map(move |rank| by_rank[rank as usize - 1])
}

//! Whether a function's calls mostly find nothing in the store. Each read then claims its key too,
//! which saves a miss one round trip, and costs a hit a script.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::envelope::Stamp;
use crate::invalidation::{Floor, Tick, Ticker};

/// A miss adds one to the score, and a hit takes this much: one hit in five holds it level.
const HIT: u32 = 4;
const MOSTLY: u32 = 16;
const HIGHEST: u32 = 2 * MOSTLY;
/// One burst of misses is often followed by hits of the same keys. This many in a row are a trend.
const ROUNDS: u32 = 3;

/// It is only a guess, so racing updates may be lost. A steady score is not written.
#[derive(Default)]
pub(super) struct Misses {
    score: AtomicU32,
    rounds: AtomicU32,
    /// A miss that was read after this tick begins a new round.
    round_ends: Floor,
    /// That of the misses. A claim needs it before the read has told it.
    stamp: AtomicU64,
}

impl Misses {
    /// The stamp to claim with, if the next read will probably find nothing.
    pub(super) fn expected(&self) -> Option<Stamp> {
        let is_trend = self.score.load(Relaxed) >= MOSTLY && self.rounds.load(Relaxed) >= ROUNDS;
        is_trend.then(|| Stamp(self.stamp.load(Relaxed)))
    }

    /// For a key that had nothing when it was read, and is about to be loaded.
    pub(super) fn count_miss(&self, stamp: Stamp, read_at: Tick, ticker: &Ticker) {
        if self.rounds.load(Relaxed) < ROUNDS && read_at >= self.round_ends.get() {
            self.round_ends.raise(ticker.current());
            self.rounds.fetch_add(1, Relaxed);
        }
        if self.stamp.load(Relaxed) == stamp.0 {
            self.update(|score| HIGHEST.min(score + 1));
        } else {
            self.stamp.store(stamp.0, Relaxed);
            self.forget();
        }
    }

    pub(super) fn count_hit(&self) {
        self.update(|score| score.saturating_sub(HIT));
    }

    /// For a claim that was of no use.
    pub(super) fn forget(&self) {
        self.update(|_| 0);
    }

    fn update(&self, change: impl FnOnce(u32) -> u32) {
        let old = self.score.load(Relaxed);
        let new = change(old);
        if new != old {
            self.score.store(new, Relaxed);
            if new == 0 {
                self.rounds.store(0, Relaxed);
            }
        }
    }
}

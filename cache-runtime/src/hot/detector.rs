//! Counts a sample of this process's calls.
//!
//! Every call is counted until there are very many. Beyond that, each sample stands for a random
//! number of calls, chosen so that sampling takes a fixed, small share of one core.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::ranking::Count;
use super::top_keys::TopKeys;
use crate::clock::{Clock, Moment};
use crate::key::Key;

const SAMPLES_PER_SECOND: u128 = 50_000;
const LONGEST_MEAN_GAP: u32 = 2_048;
/// The gap is chosen again after this many samples or this long, whichever comes first.
const SLICE: (u32, Duration) = (2_048, Duration::from_millis(50));

pub(super) struct Detector {
    threshold: u64,
    state: Mutex<State>,
    /// Signals that a key has reached the threshold in this process alone.
    pub(super) crossed: Notify,
    /// Signals the first call of an interval.
    pub(super) called: Notify,
}

struct State {
    keys: TopKeys<usize>,
    mean_gap: u32,
    slice: Slice,
}

struct Slice {
    /// On the real clock, even in a test: the budget is one of processor time.
    began: Moment,
    samples: u32,
    calls: u64,
}

impl Slice {
    fn new() -> Self {
        Self { began: Clock::System.now(), samples: 0, calls: 0 }
    }
}

impl Detector {
    pub(super) fn new(threshold: u64) -> Self {
        let state = State { keys: TopKeys::new(), mean_gap: 1, slice: Slice::new() };
        Self { threshold, state: Mutex::new(state), crossed: Notify::new(), called: Notify::new() }
    }

    /// Counts `calls` for one key, and says how many the thread's next sample is to stand for.
    pub(super) fn sample(&self, function: usize, key: &[u64], calls: u32) -> u32 {
        // A hit never waits. A lost sample is as random as the others.
        let Some(mut state) = self.state.try_lock() else { return calls };
        let is_first = state.keys.is_empty();
        let total = state.keys.add(function, key, calls.into());
        let mean_gap = state.pace(calls);
        drop(state);
        if is_first {
            self.called.notify_one();
        }
        if total >= self.threshold && total - u64::from(calls) < self.threshold {
            self.crossed.notify_one();
        }
        // A fixed gap would fall in step with a loop over some keys.
        fastrand::u32(1..2 * mean_gap)
    }

    /// The busiest keys of this interval that have reached the threshold.
    pub(super) fn over_threshold(&self, limit: usize) -> Vec<Count> {
        self.state.lock().top(limit, self.threshold)
    }

    /// The busiest keys of the interval, which ends here.
    pub(super) fn finish_interval(&self, limit: usize) -> Vec<Count> {
        let mut state = self.state.lock();
        let top = state.top(limit, 1);
        state.keys.clear();
        top
    }
}

impl State {
    fn pace(&mut self, calls: u32) -> u32 {
        self.slice.samples += 1;
        self.slice.calls += u64::from(calls);
        let elapsed = Clock::System.now().since(self.slice.began);
        if self.slice.samples >= SLICE.0 || elapsed >= SLICE.1 {
            // The coarse clock may not have moved at all.
            let budget = SAMPLES_PER_SECOND * elapsed.as_millis().max(1) / 1_000;
            let gap = u32::try_from(u128::from(self.slice.calls) / budget).unwrap_or(u32::MAX);
            self.mean_gap = gap.clamp(1, LONGEST_MEAN_GAP);
            self.slice = Slice::new();
        }
        self.mean_gap
    }

    fn top(&self, limit: usize, least: u64) -> Vec<Count> {
        let top = self.keys.top(limit, least).into_iter();
        top.map(|(function, key, calls)| Count { function, key: Key::from_words(key), calls })
            .collect()
    }
}

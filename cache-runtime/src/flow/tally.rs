//! Counting calls for each thread, so that a hit writes to no memory that threads share.

use std::num::NonZero;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use once_cell::sync::Lazy;

use super::engine::Engine;
use super::outcome::Hit;
use crate::stats::Counter;

/// Room for a tokio runtime's workers twice over, and some threads more.
static THREADS: Lazy<usize> =
    Lazy::new(|| 2 * std::thread::available_parallelism().map_or(1, NonZero::get) + 4);

/// One instantiation's tallies, by the small numbers that the map of copies gives to living threads.
pub(super) struct Tallies {
    own: Box<[Tally]>,
    /// For the threads beyond those.
    shared: Box<Tally>,
}

#[derive(Default)]
#[repr(align(128))]
struct Tally {
    /// By [`Hit`].
    hits: [Counter; 3],
    /// Calls to pass over before the hot-key detector gets the next sample.
    left: AtomicU32,
    /// What `left` started at.
    passed_over: AtomicU32,
}

/// A call, as the hot-key detector sees it.
#[derive(Clone, Copy)]
pub(super) struct Called<'a> {
    pub(super) engine: &'a Engine,
    pub(super) function: usize,
    pub(super) key: &'a [u64],
}

impl Tallies {
    pub(super) fn new() -> Self {
        Self { own: (0..*THREADS).map(|_| Tally::default()).collect(), shared: Box::default() }
    }

    #[inline]
    pub(super) fn count_hit<'a>(&self, thread: usize, hit: Hit, call: impl FnOnce() -> Called<'a>) {
        let tally = if let Some(tally) = self.own.get(thread) {
            tally.hits[hit as usize].raise_alone();
            tally
        } else {
            self.shared.hits[hit as usize].add(1);
            &self.shared
        };
        tally.count(call);
    }

    /// For a call that was not a local hit.
    pub(super) fn count_call(&self, thread: usize, call: Called<'_>) {
        self.own.get(thread).unwrap_or(&self.shared).count(|| call);
    }

    pub(super) fn hits(&self, hit: Hit) -> u64 {
        self.own.iter().chain([&*self.shared]).map(|tally| tally.hits[hit as usize].get()).sum()
    }
}

impl Tally {
    #[inline]
    fn count<'a>(&self, call: impl FnOnce() -> Called<'a>) {
        match self.left.load(Relaxed).checked_sub(1) {
            Some(left) => self.left.store(left, Relaxed),
            None => self.sample(call()),
        }
    }

    #[cold]
    #[inline(never)]
    fn sample(&self, Called { engine, function, key }: Called<'_>) {
        let calls = self.passed_over.load(Relaxed) + 1;
        let gap = engine.hotspot.as_ref().map_or(u32::MAX, |it| it.sample(function, key, calls));
        self.passed_over.store(gap - 1, Relaxed);
        self.left.store(gap - 1, Relaxed);
    }
}

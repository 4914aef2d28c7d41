//! Times calls that never wait, on one thread or several.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tokio::runtime::Handle;

use crate::measure::medians;
use crate::{origin, traces};

const ROUNDS: usize = 7;
const TRIAL: Duration = Duration::from_millis(15);
const TRACE_LENGTH: usize = 1 << 16;
/// Calls between two looks at the clock.
const STRIDE: usize = 1 << 12;

/// Calls the key at each of the given places.
type Pass<'a> = dyn Fn(&[usize]) + Sync + 'a;

/// A filled cache.
pub struct Entrant<'a>(Box<Pass<'a>>);

impl<'a> Entrant<'a> {
    /// Calls each key once, so that later calls hit.
    pub fn new<K: Sync, V>(
        tokio: &'a Handle,
        keys: &'a [K],
        call: impl AsyncFn(&K) -> V + Sync + 'a,
    ) -> Self {
        tokio.block_on(stream::iter(keys).map(|key| call(key)).buffer_unordered(64).count());
        Self(Box::new(move |places| {
            tokio.block_on(async {
                for &place in places {
                    black_box(call(black_box(&keys[place])).await);
                }
            });
        }))
    }

    /// The same calls, on another runtime than the process's.
    pub fn on(self, cache: &'a cache_runtime::Runtime) -> Self {
        Self(Box::new(move |places| {
            let _entered = cache.enter();
            self.0(places);
        }))
    }
}

pub struct Traffic {
    places: Vec<usize>,
    pub threads: usize,
}

impl Traffic {
    pub fn hot_key(threads: usize) -> Self {
        Self { places: vec![0; TRACE_LENGTH], threads }
    }

    pub fn zipf(keys: usize, threads: usize) -> Self {
        Self {
            places: traces::zipf(keys, 0.99)
                .take(TRACE_LENGTH.max(2 * keys).next_multiple_of(STRIDE))
                .collect(),
            threads,
        }
    }

    /// For each entrant, the nanoseconds that a call takes its thread.
    pub fn time(&self, entrants: &[Entrant<'_>]) -> Vec<f64> {
        origin::expect_loads("local hits", 0, || {
            medians(ROUNDS, entrants, |entrant| self.trial(entrant))
        })
    }

    fn trial(&self, entrant: &Entrant<'_>) -> f64 {
        let start = Barrier::new(self.threads);
        let run = |thread: usize| {
            let strides = self.places.chunks(STRIDE).cycle();
            let mut strides = strides.skip(thread * self.places.len() / STRIDE / self.threads);
            strides.by_ref().take(8).for_each(&entrant.0);
            start.wait();
            let began = Instant::now();
            let done = strides.take_while(|_| began.elapsed() < TRIAL).map(&entrant.0).count();
            (done * STRIDE) as f64 / began.elapsed().as_secs_f64()
        };
        let calls_a_second: f64 = thread::scope(|scope| {
            let threads: Vec<_> = (0..self.threads).map(|n| scope.spawn(move || run(n))).collect();
            threads.into_iter().map(|thread| thread.join().expect("no panic")).sum()
        });
        1e9 * self.threads as f64 / calls_a_second
    }
}

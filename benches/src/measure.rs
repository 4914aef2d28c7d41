//! Rounds, medians and rates.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

/// Gives each entrant `rounds` trials, taking turns and starting each round with the next one, so
/// that a slow spell of the machine strikes them all. Returns each entrant's results.
pub fn interleave<E, T>(
    rounds: usize,
    entrants: &[E],
    mut trial: impl FnMut(&E) -> T,
) -> Vec<Vec<T>> {
    let mut results: Vec<Vec<T>> = entrants.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for turn in 0..entrants.len() {
            let index = (round + turn) % entrants.len();
            results[index].push(trial(&entrants[index]));
        }
    }
    results
}

/// Each entrant's median over [`interleave`]d trials.
pub fn medians<E>(rounds: usize, entrants: &[E], trial: impl FnMut(&E) -> f64) -> Vec<f64> {
    interleave(rounds, entrants, trial).into_iter().map(median).collect()
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    per_mille(samples, 500)
}

/// The sample that `rank` in a thousand do not exceed.
pub fn per_mille(samples: impl IntoIterator<Item = f64>, rank: usize) -> f64 {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * rank).div_ceil(1000).max(1) - 1]
}

pub fn least(samples: impl IntoIterator<Item = f64>) -> f64 {
    per_mille(samples, 0)
}

pub fn most(samples: impl IntoIterator<Item = f64>) -> f64 {
    per_mille(samples, 1000)
}

/// Calls a second, when `tasks` tasks share out the numbers and each makes one call at a time.
pub async fn rate<F: Future + Send>(
    tasks: u64,
    numbers: Range<u64>,
    call: impl Fn(u64) -> F + Clone + Send + 'static,
) -> f64 {
    let next = Arc::new(AtomicU64::new(numbers.start));
    let began = Instant::now();
    let mut running = JoinSet::new();
    for _ in 0..tasks {
        let (next, call) = (next.clone(), call.clone());
        running.spawn(async move {
            loop {
                let number = next.fetch_add(1, Ordering::Relaxed);
                if number >= numbers.end {
                    break;
                }
                std::hint::black_box(call(number).await);
            }
        });
    }
    running.join_all().await;
    (numbers.end - numbers.start) as f64 / began.elapsed().as_secs_f64()
}

pub async fn timed(work: impl Future) -> Duration {
    let began = Instant::now();
    work.await;
    began.elapsed()
}

pub fn millis(span: Duration) -> f64 {
    span.as_secs_f64() * 1e3
}

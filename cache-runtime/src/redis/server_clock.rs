//! A server's time, told from this host's monotonic clock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::clock::{Clock, ServerTime};

/// How far two clocks are taken to part, at most: one part in this many.
const DRIFT: u64 = 5_000;

/// One answer to `TIME`.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) sent: Instant,
    pub(super) received: Instant,
    pub(super) unix_micros: u64,
}

pub(super) struct ServerClock {
    origin: Instant,
    /// An upper bound of the server's Unix microseconds at `origin`.
    at_origin: AtomicU64,
    /// When that bound was last checked, in microseconds after `origin`.
    checked: AtomicU64,
}

impl ServerClock {
    pub(super) fn new(first: Sample) -> Self {
        Self { origin: first.sent, at_origin: first.unix_micros.into(), checked: 0.into() }
    }

    pub(super) fn now(&self) -> ServerTime {
        // Ours first, so that a stall between the two readings shortens lifetimes.
        let local = Clock::System.now();
        ServerTime { local, millis: self.millis_at(Instant::now()) }
    }

    /// An upper bound of the server's Unix milliseconds.
    fn millis_at(&self, now: Instant) -> u64 {
        let elapsed = micros(now.saturating_duration_since(self.origin));
        self.at_origin.load(Ordering::Relaxed).saturating_add(elapsed) / 1000
    }

    /// A slow answer gives a loose bound, so the old one is kept while the sample allows it.
    pub(super) fn correct(&self, sample: Sample) {
        let [sent, received] = [sample.sent, sample.received].map(|at| micros(at - self.origin));
        let unchecked = received.saturating_sub(self.checked.swap(received, Ordering::Relaxed));
        let old = self.at_origin.load(Ordering::Relaxed).saturating_add(unchecked / DRIFT);
        let [lowest, highest] = [received, sent].map(|at| sample.unix_micros.saturating_sub(at));
        let bound = if (lowest..highest).contains(&old) { old } else { highest };
        self.at_origin.store(bound, Ordering::Relaxed);
    }
}

fn micros(span: Duration) -> u64 {
    u64::try_from(span.as_micros()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_steps_and_ignores_slow_answers() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let sample = |sent, received, server: u64| Sample {
            sent: at(sent),
            received: at(received),
            unix_micros: server * 1000,
        };
        let clock = ServerClock::new(sample(0, 1, 50_001));
        clock.correct(sample(500, 700, 50_700));
        assert_eq!(clock.millis_at(at(1000)), 51_001);
        clock.correct(sample(1000, 1001, 90_000));
        assert_eq!(clock.millis_at(at(1500)), 90_500);
        clock.correct(sample(1500, 1501, 20_000));
        assert_eq!(clock.millis_at(at(2000)), 20_500);
    }
}

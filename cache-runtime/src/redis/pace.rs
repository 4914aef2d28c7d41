//! How long to wait: for an answer, and between attempts.

use std::pin::pin;
use std::time::Duration;

use super::error::LinkError;

/// A timeout is counted in this many sleeps. A process that was busy or stopped for long has then
/// used up one of them, and looks at its socket again before it blames the server.
pub(super) const TICKS: u32 = 8;

pub(super) async fn patiently<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, LinkError>>,
) -> Result<T, LinkError> {
    let mut work = pin!(work);
    for _ in 0..TICKS {
        if let Ok(done) = tokio::time::timeout(limit / TICKS, &mut work).await {
            return done;
        }
    }
    Err(LinkError::unreachable(format_args!("no answer within {limit:?}")))
}

/// Between half of `span` and all of it, so that a fleet does not act in step.
pub(super) fn jittered(span: Duration) -> Duration {
    span.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// Pauses that start at nothing and double up to half a second.
#[derive(Default)]
pub(super) struct Backoff {
    next: Duration,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(25);
    const LONGEST: Duration = Duration::from_millis(500);

    pub(super) async fn pause(&mut self) {
        if !self.next.is_zero() {
            tokio::time::sleep(jittered(self.next)).await;
        }
        self.next = (self.next * 2).clamp(Self::FIRST, Self::LONGEST);
    }

    /// Starts over, unless the connection failed so soon that this would make a tight loop.
    pub(super) fn connection_lasted(&mut self, span: Duration) {
        if span > Self::LONGEST {
            self.next = Duration::ZERO;
        }
    }
}

//! What a caller is told when a guard or a timeout refuses its load.

use std::fmt;
use std::time::Duration;

/// The advice where nothing tells when the origin will have room.
const GUESS: Duration = Duration::from_secs(1);

/// A load, or a call to a [`RateLimiter`](crate::RateLimiter), was refused.
///
/// A cached function receives it in its `fallback`, or returns it through `From<Rejected>` on its
/// error type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("refused because {reason}; retry after {retry_after:?}")]
pub struct Rejected {
    reason: Reason,
    retry_after: Duration,
}

/// Which protection refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// `max_qps`, or a [`RateLimiter`](crate::RateLimiter).
    Rate,
    /// `max_concurrent`.
    Concurrency,
    /// The origin's breaker.
    Breaker,
    /// The function's `timeout`.
    Timeout,
}

impl Rejected {
    /// A refusal, as for a test of the code that handles one.
    #[must_use]
    pub fn new(reason: Reason, retry_after: Duration) -> Self {
        let millis = u64::try_from(retry_after.as_micros().div_ceil(1_000)).unwrap_or(u64::MAX);
        Self { reason, retry_after: Duration::from_millis(millis.max(1)) }
    }

    pub(crate) fn timed_out() -> Self {
        Self::new(Reason::Timeout, GUESS)
    }

    pub(super) fn crowded() -> Self {
        Self::new(Reason::Concurrency, GUESS)
    }

    /// Which protection refused.
    #[must_use]
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// When it is worth trying again, rounded up to a millisecond. For [`Reason::Concurrency`] and
    /// [`Reason::Timeout`], where that is unknown, it is one second.
    #[must_use]
    pub fn retry_after(&self) -> Duration {
        self.retry_after
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Rate => "the rate limit is reached",
            Self::Concurrency => "too many loads are running",
            Self::Breaker => "the origin's breaker is open",
            Self::Timeout => "the load timed out",
        })
    }
}

//! Monotonic time, cheap enough to read on every hit.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A point on a [`Clock`], in 2^-32 s. Arithmetic saturates, so "forever" needs no special case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Moment(pub(crate) u64);

/// Clocks start here, 34 years in, so that a value older than this host's boot has a birth time.
const START: u64 = 1 << 62;

impl Moment {
    pub(crate) const PAST: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// At most 1/64 s later.
    pub(crate) fn rounded_up(self) -> Self {
        Self(self.0 | ((1 << 26) - 1))
    }

    /// The time from `earlier` to `self`, or zero.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        let nanos =
            (u128::from(self.0.saturating_sub(earlier.0)) * 1_000_000_000).div_ceil(1 << 32);
        Duration::from_nanos(u64::try_from(nanos).unwrap_or(u64::MAX))
    }
}

fn ticks(span: Duration) -> u64 {
    let fraction = (u64::from(span.subsec_nanos()) << 32) / 1_000_000_000;
    span.as_secs().saturating_mul(1 << 32).saturating_add(fraction)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(ticks(span)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(ticks(span)))
    }
}

/// Where a runtime reads the time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    /// The kernel's coarse monotonic clock.
    System,
    /// The clock of the current tokio runtime, which a test can pause and advance.
    #[cfg(feature = "test-util")]
    Tokio(tokio::time::Instant),
}

impl Clock {
    #[inline]
    pub(crate) fn now(self) -> Moment {
        match self {
            Self::System => {
                Moment(START + coarsetime::Instant::now_without_cache_update().as_ticks())
            }
            #[cfg(feature = "test-util")]
            Self::Tokio(origin) => Moment(START) + origin.elapsed(),
        }
    }

    /// Sleeps until [`Self::now`] has reached `moment`.
    pub(crate) async fn sleep_until(self, moment: Moment) {
        if moment == Moment::NEVER {
            return std::future::pending().await;
        }
        while self.now() < moment {
            tokio::time::sleep(moment.since(self.now()).max(Duration::from_millis(1))).await;
        }
    }

    /// How far [`Self::now`] can be behind. Deadlines are brought forward by this much.
    pub(crate) fn lag(self) -> Duration {
        match self {
            Self::System => Duration::from_millis(if cfg!(windows) { 16 } else { 10 }),
            #[cfg(feature = "test-util")]
            Self::Tokio(_) => Duration::ZERO,
        }
    }
}

/// Whole milliseconds, saturating.
pub(crate) fn millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}

/// A Redis server's clock and ours, read together. Hosts' wall clocks play no part.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ServerTime {
    /// Unix time on the server.
    pub(crate) millis: u64,
    pub(crate) local: Moment,
}

impl ServerTime {
    pub(crate) fn to_server(self, moment: Moment) -> u64 {
        let (ahead, behind) = (moment.since(self.local), self.local.since(moment));
        self.millis.saturating_add(millis(ahead)).saturating_sub(millis(behind))
    }

    pub(crate) fn to_local(self, server: u64) -> Moment {
        let ahead = Duration::from_millis(server.saturating_sub(self.millis));
        self.local + ahead - Duration::from_millis(self.millis.saturating_sub(server))
    }

    /// Whether `server` has clearly not come yet, as after a failover to a slower clock.
    pub(crate) fn is_future(self, server: u64) -> bool {
        server > self.millis.saturating_add(100)
    }
}

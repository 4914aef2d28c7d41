//! Monotonic time, cheap enough to read on every hit.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A point on a [`Clock`], in nanoseconds. Arithmetic saturates, so "forever" needs no special case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Moment(pub(crate) u64);

/// Clocks start here, 146 years in, so that a value older than this host's boot has a birth time.
const START: u64 = 1 << 62;

impl Moment {
    pub(crate) const PAST: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// At most 17 ms later.
    pub(crate) fn rounded_up(self) -> Self {
        Self(self.0 | ((1 << 24) - 1))
    }

    /// The time from `earlier` to `self`, or zero.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

fn nanos(span: Duration) -> u64 {
    span.as_secs().saturating_mul(1_000_000_000).saturating_add(span.subsec_nanos().into())
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(span)))
    }
}

/// Where a runtime reads the time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    /// The system's monotonic clock; on Linux, the coarse one.
    System,
    /// The clock of the current tokio runtime, which a test can pause and advance.
    #[cfg(feature = "test-util")]
    Tokio(tokio::time::Instant),
}

impl Clock {
    #[inline]
    pub(crate) fn now(self) -> Moment {
        match self {
            Self::System => Moment(START + system::nanos()),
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
            Self::System => *SYSTEM_LAG,
            #[cfg(feature = "test-util")]
            Self::Tokio(_) => Duration::ZERO,
        }
    }
}

/// Two of the clock's ticks, since a busy kernel can be late with one.
static SYSTEM_LAG: LazyLock<Duration> =
    LazyLock::new(|| (2 * system::tick()).max(Duration::from_millis(10)));

#[cfg(any(target_os = "linux", target_os = "android"))]
mod system {
    use rustix::time::{ClockId, clock_getres, clock_gettime};

    #[inline]
    pub(super) fn nanos() -> u64 {
        let now = clock_gettime(ClockId::MonotonicCoarse);
        now.tv_sec.cast_unsigned() * 1_000_000_000 + now.tv_nsec.cast_unsigned()
    }

    pub(super) fn tick() -> std::time::Duration {
        clock_getres(ClockId::MonotonicCoarse).try_into().unwrap_or_default()
    }
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
mod system {
    use std::sync::LazyLock;
    use std::time::{Duration, Instant};

    pub(super) fn nanos() -> u64 {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        super::nanos(ORIGIN.elapsed())
    }

    pub(super) fn tick() -> Duration {
        Duration::ZERO
    }
}

/// Lets something through once a second, such as a line of the log that a flood would repeat.
#[derive(Default)]
pub(crate) struct Throttle(AtomicU64);

impl Throttle {
    pub(crate) fn allows(&self, now: Moment) -> bool {
        let next = |from| (now.0 >= from).then(|| (now + Duration::from_secs(1)).0);
        self.0.fetch_update(Relaxed, Relaxed, next).is_ok()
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

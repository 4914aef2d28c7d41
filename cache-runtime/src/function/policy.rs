//! A function's settings, and the lifetimes that follow from them. Strategies differ only here.

use std::time::Duration;

use super::{Function, Hooks, Strategy, Tier};
use crate::config::{Config, FunctionConfig};
use crate::local::Limits;
use crate::local::weight::ENTRY_OVERHEAD;

const LONGEST_DEFAULT_NULL_TTL: Duration = Duration::from_secs(5 * 60);
const DEFAULT_REFRESH_EVERY: Duration = Duration::from_secs(5 * 60);
/// The copies of a function whose values cannot be weighed.
const MOST_UNWEIGHED: usize = 10_000;
const DEFAULT_JITTER: f64 = 0.1;
/// A pinned key's first period is cut by up to this share, which spreads keys pinned together.
const FIRST_PERIOD_SPREAD: f64 = 0.9;
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);

/// The configured override, else the attribute's option, else the configured default.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(crate) strategy: Strategy,
    /// `Local` for every function of a runtime without Redis.
    pub(crate) tier: Tier,
    /// False where the function is switched off, or its `ttl` is zero.
    pub(crate) enabled: bool,
    /// How long a value is fresh; under `never_expire`, the reload period.
    pub(crate) ttl: Duration,
    pub(crate) null_ttl: Duration,
    pub(crate) error_ttl: Duration,
    pub(crate) timeout: Option<Duration>,
    pub(crate) gather: Option<Duration>,
    pub(crate) max_ids: usize,
    pub(crate) limits: Limits,
    pub(crate) max_age: Duration,
    grace: Grace,
    jitter: f64,
}

/// A random share of the jitter. The values of one run have the same, so one run reloads them.
#[derive(Clone, Copy)]
pub(crate) struct Draw(f64);

impl Draw {
    pub(crate) fn random() -> Self {
        Self(fastrand::f64())
    }
}

/// How long past its freshness a value is of use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grace {
    pub(crate) max_stale: Duration,
    pub(crate) stale_if_error: Duration,
}

impl Grace {
    pub(crate) fn longest(self) -> Duration {
        self.max_stale.max(self.stale_if_error)
    }
}

/// The kinds of value that age differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Ordinary,
    Null,
    Pinned,
}

impl Policy {
    pub(crate) fn new(
        (function, hooks): (&Function, &Hooks),
        config: &Config,
        own: &FunctionConfig,
        tier: Tier,
    ) -> Self {
        let (strategy, timing) = (function.spec.strategy, function.timing());
        let ttl = own.ttl.or(timing.ttl).unwrap_or(config.ttl);
        let null_ttl =
            own.null_ttl.or(timing.null_ttl).unwrap_or(ttl.min(LONGEST_DEFAULT_NULL_TTL));
        let ttl = match strategy {
            Strategy::NeverExpire => {
                own.refresh_every.or(timing.refresh_every).unwrap_or(DEFAULT_REFRESH_EVERY)
            }
            Strategy::Mutex | Strategy::LogicalExpire => ttl,
        };
        let max_stale = own.max_stale.or(timing.max_stale).unwrap_or(match strategy {
            // A value that tells its own end, as a token does, is of no use after it.
            _ if hooks.ttl_from.is_some() => Duration::ZERO,
            Strategy::Mutex => Duration::ZERO,
            Strategy::LogicalExpire | Strategy::NeverExpire => config.max_stale,
        });
        let stale_if_error = own.stale_if_error.or(timing.stale_if_error).unwrap_or(max_stale);
        Self {
            strategy,
            tier,
            enabled: own.enabled.unwrap_or(config.enabled) && !ttl.is_zero(),
            ttl,
            null_ttl,
            error_ttl: own.error_ttl.or(timing.error_ttl).unwrap_or_default(),
            timeout: own.timeout.or(timing.timeout),
            gather: timing.gather.filter(|period| !period.is_zero()),
            max_ids: function.spec.max_ids.max(1),
            limits: limits(hooks, config, own),
            max_age: own.max_age.unwrap_or(config.local.max_age),
            grace: Grace { max_stale, stale_if_error },
            jitter: timing.jitter.unwrap_or(DEFAULT_JITTER),
        }
    }

    pub(crate) fn grace(&self, class: Class) -> Grace {
        match class {
            Class::Ordinary => self.grace,
            Class::Null => Grace { max_stale: Duration::ZERO, stale_if_error: Duration::ZERO },
            Class::Pinned => Grace { max_stale: Duration::MAX, stale_if_error: Duration::MAX },
        }
    }

    /// Whether values are meant to last for as long as they are used.
    pub(crate) fn outlasts(&self, span: Duration) -> bool {
        self.strategy == Strategy::NeverExpire || self.ttl >= span
    }

    /// `ttl`, less a random share of up to `jitter`.
    pub(crate) fn jittered(&self, ttl: Duration, draw: Draw) -> Duration {
        shortened(ttl, self.jitter * draw.0)
    }

    /// The time until a newly pinned key's first reload.
    pub(crate) fn first_period(&self, draw: Draw) -> Duration {
        let spread = if self.jitter > 0.0 { FIRST_PERIOD_SPREAD } else { 0.0 };
        shortened(self.ttl, spread * draw.0)
    }
}

fn limits(hooks: &Hooks, config: &Config, own: &FunctionConfig) -> Limits {
    let configured = Some(config.local.max_entries).filter(|&most| most < usize::MAX);
    let default = if hooks.is_weighed() { usize::MAX } else { MOST_UNWEIGHED };
    Limits {
        entries: own.max_entries.or(configured).unwrap_or(default),
        bytes: own.max_bytes.unwrap_or(config.local.max_bytes),
        surcharge: if hooks.weigh.is_some() { ENTRY_OVERHEAD } else { 0 },
    }
}

/// The pause after the `failures`th failed refresh in a row.
pub(crate) fn back_off(failures: u32) -> Duration {
    let doubled = FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
    shortened(doubled.min(LONGEST_BACK_OFF), 0.25)
}

fn shortened(span: Duration, by: f64) -> Duration {
    if span == Duration::MAX {
        return span;
    }
    let cut = Duration::try_from_secs_f64(span.as_secs_f64() * by);
    span.saturating_sub(cut.unwrap_or_default())
}

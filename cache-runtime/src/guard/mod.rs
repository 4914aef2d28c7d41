//! What stands between a load and its origin: a breaker, `max_concurrent` and `max_qps`.

mod breaker;
mod held;
mod limiter;
mod origin;
mod pacer;
mod rate;
mod rejected;
mod slots;

pub use self::breaker::BreakerState;
pub(crate) use self::held::Held;
pub use self::limiter::RateLimiter;
pub use self::origin::OriginHealth;
pub(crate) use self::origin::{Origin, Permit};
pub(crate) use self::rate::{RateStore, rate_store};
pub use self::rejected::{Reason, Rejected};

/// What a load does when a guard has no room for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    /// It is refused at once.
    Refusable,
    /// It waits for its turn, and ignores the breaker: its function has no way to be refused.
    Waits,
    /// It waits behind all callers, and is refused by an open breaker.
    Background,
}

/// What a finished load says about its origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The origin works, even if the result was an error such as "not found".
    Success,
    /// It counts against the breaker.
    Failure,
}

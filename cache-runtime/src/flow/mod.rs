//! The read-through flow that all strategies share. It works on values of any type.
//!
//! A call that is no local [`hit`] becomes a [`call::Call`], with a [`lookup::Lookup`] for each of
//! its keys. [`run`] takes those through the steps, in order; start reading there.

mod background;
mod binding;
mod cache;
mod call;
mod claim;
mod engine;
mod fill;
mod flight;
mod freshness;
mod gather;
mod hit;
pub(crate) mod inputs;
mod instance;
mod lease;
mod load;
mod local_tier;
mod lookup;
mod misses;
mod namesakes;
mod nesting;
mod outcome;
mod progress;
mod read;
mod renewal;
mod run;
pub(crate) mod scope;
mod setback;
mod step;
mod sweep;
mod tally;
pub(crate) mod tokens;
mod wiring;
pub(crate) mod wrap;

pub(crate) use self::background::Refresh;
pub(crate) use self::binding::Binding;
pub use self::binding::Peeked;
pub(crate) use self::cache::Cache;
pub(crate) use self::call::Call;
pub(crate) use self::engine::Engine;
pub(crate) use self::fill::Absences;
pub(crate) use self::hit::hit;
pub use self::lease::Lease;
pub(crate) use self::load::uncached;
pub(crate) use self::local_tier::LocalTier;
pub(crate) use self::outcome::Values;
pub use self::outcome::{
    BodyResult, Cause, Failure, Loader, Made, Outcome, OwnError, OwnedId, SharedError,
};
pub use self::progress::Run;
pub(crate) use self::progress::{Answers, PendingProgress, Progress, Wanted};
pub(crate) use self::run::run;
pub use self::step::Step;
pub(crate) use self::wiring::Wiring;

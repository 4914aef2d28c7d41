//! The read-through flow that all strategies share. It works on values of any type.
//!
//! A call tries [`hit`], and then becomes a [`Call`] on a [`Site`](site::Site). There it joins the
//! key's [`flight`]: it takes another call's outcome, or makes a [`run`] of its own, which reads
//! the store and may end in a [`Lease`] to load.

mod cache;
mod caches;
mod call;
pub(crate) mod context;
mod engine;
mod fill;
mod flight;
mod hit;
mod hot;
mod invalidation;
mod lease;
mod nesting;
mod pins;
mod refresh;
mod renewal;
mod report;
mod run;
mod site;
mod tally;
mod warm;
mod watch;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub use self::call::Call;
pub(crate) use self::engine::Engine;
pub(crate) use self::invalidation::Deferred;
pub use self::lease::Lease;
pub use self::refresh::Refresh;
pub use self::warm::WarmCause;
pub(crate) use self::warm::{Receipt, Warmed};
pub(crate) use self::watch::Watch;
use crate::function::Value;
use crate::guard::{Rejected, Verdict};
use crate::key::{Key, KeyError};

/// What a call must do next.
pub enum Step {
    /// Return this.
    Done(Answer),
    /// Start the refresh, and return this value, which is stale or due to be reloaded.
    Stale(Value, Refresh),
    /// Load, and hand the result to the lease.
    Missing(Lease),
}

/// How a call ends.
pub enum Answer {
    /// With a value.
    Value(Value),
    /// With an error that the body made.
    Error(Box<dyn Any + Send>),
    /// With a refusal, for which no stale value can stand in.
    Refused(Rejected),
}

/// Makes one more copy of an error.
pub type SharedError = Arc<dyn Fn() -> Box<dyn Any + Send> + Send + Sync>;

/// What the flow needs to know of a body's error.
pub struct Failure {
    /// Absent where the error cannot be cloned, so that waiters must run the body themselves.
    pub shared: Option<SharedError>,
    /// Whether it counts against the breaker.
    pub verdict: Verdict,
}

/// The result of a body that ran in a task of its own.
pub type Loaded = Result<Value, (Box<dyn Any + Send>, Failure)>;

/// A body with its owned arguments, under a background strategy.
pub trait Loader: Send + Sync {
    /// Evaluates the `key(...)` option again, where there is one.
    fn key(&self) -> Option<Result<Key, KeyError>>;

    /// Runs the body once more.
    fn load(&self) -> BoxFuture<'static, Loaded>;
}

/// A cached value, as [`Entry::peek`](crate::Entry::peek) found it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Peeked<V> {
    /// What is inside `Ok`, or the function's whole output.
    pub value: V,
    /// The time since its load ended.
    pub age: Duration,
    /// Names the load: it is the same wherever the value is shared, and changes with each load.
    pub revision: u64,
    /// Whether its `ttl` has passed.
    pub stale: bool,
}

impl<V> Peeked<V> {
    pub(crate) fn map<T>(self, convert: impl FnOnce(V) -> T) -> Peeked<T> {
        let Self { value, age, revision, stale } = self;
        Peeked { value: convert(value), age, revision, stale }
    }
}

impl<V> std::fmt::Debug for Peeked<V> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Peeked")
            .field("age", &self.age)
            .field("revision", &self.revision)
            .field("stale", &self.stale)
            .finish_non_exhaustive()
    }
}

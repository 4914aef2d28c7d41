//! What a body gives, and how a key's part in a call ends.

use std::any::Any;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use crate::function::{AnyValue, Value};
use crate::guard::Rejected;
use crate::key::{Identity, Key, KeyError};

/// The answer for one key. Every member of its flight can have it.
#[derive(Clone)]
pub enum Outcome {
    /// A value that was there to be served.
    Hit(Value, Hit),
    /// What a miss came to: the body's value, a stand-in, or the filter's `None`.
    Loaded(Value),
    /// An error that the body made.
    Error(SharedError),
    /// A refusal, for which no stale value can stand in.
    Refused(Rejected),
}

/// How a call that waited for no load is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hit {
    Local,
    Stale,
    Redis,
}

/// The function's output, where that is an error.
pub type OwnError = Box<dyn Any + Send>;

/// Makes one more copy of an error.
pub type SharedError = Arc<dyn Fn() -> OwnError + Send + Sync>;

/// What the flow needs to know of a body's error.
pub struct Failure {
    /// Absent where the error cannot be cloned, so that waiters must run the body themselves.
    pub shared: Option<SharedError>,
    pub cause: Cause,
}

/// What an error says, going by `gone_if` and `failure_if`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The origin has failed, which counts against the breaker.
    Outage,
    /// The row is gone, and so the old value is wrong.
    Gone,
    Other,
}

/// What one run of a body has made.
pub struct Made {
    pub values: Values,
    /// A batch function's rows for ids that it was not asked for.
    pub unasked: Option<Unasked>,
}

/// One for each key that a run loads, in their order.
pub type Values = SmallVec<[Value; 1]>;

pub type Unasked = Box<dyn Any + Send>;

impl From<Value> for Made {
    fn from(value: Value) -> Self {
        Self { values: [value].into(), unasked: None }
    }
}

/// The result of a body that ran in a task of its own.
pub type BodyResult = Result<Made, (OwnError, Failure)>;

/// One id of a batch function, where a run in another task may load it.
pub struct OwnedId {
    pub id: Box<AnyValue>,
    /// The rest of its key, if its call may share a run with others that have the same.
    pub group: Option<Key>,
}

/// A body with its owned arguments, under a background strategy.
pub trait Loader: Send + Sync + 'static {
    /// Evaluates the `key(...)` option again, where there is one.
    fn key(&self, id: Option<&OwnedId>) -> Option<Result<Identity, KeyError>>;

    /// Runs the body once more. Only a batch function has `ids`.
    fn load(&self, ids: &[Arc<OwnedId>]) -> BoxFuture<'static, BodyResult>;
}

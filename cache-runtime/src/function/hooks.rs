//! What the untyped engine needs to know about a function's types.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::payload::{Payload, Unshareable};

/// What is inside `Ok`, or a function's whole output, with its type erased.
pub type AnyValue = dyn Any + Send + Sync;

/// A shared [`AnyValue`].
pub type Value = Arc<AnyValue>;

/// How a value is to be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    /// For `ttl`.
    Value,
    /// `None`: for `null_ttl`, and never stale.
    Null,
    /// Not at all: a generic output that turned out to be an `Err`.
    Error,
}

/// Turns values into payloads and back.
#[derive(Clone, Copy, Debug)]
pub struct Codec {
    /// Serializes a value.
    pub encode: fn(&AnyValue) -> Result<Payload, Unshareable>,
    /// Deserializes bytes with a shape checksum, exactly or not at all.
    pub decode: fn(&[u8], u64) -> Option<Value>,
    /// Compares a value with its decoded self.
    pub same: Option<fn(&AnyValue, &AnyValue) -> bool>,
}

type Measure<T> = Box<dyn Fn(&AnyValue) -> T + Send + Sync>;

/// The typed operations of one instantiation of a function.
pub struct Hooks {
    /// The names of the value's type and of the generic arguments.
    pub types: String,
    /// Tells `None` and errors from other values.
    pub kind: fn(&AnyValue) -> ValueKind,
    /// Makes `None`, where the value is an `Option`.
    pub null: Option<fn() -> Value>,
    /// Absent under `tier = "local"`.
    pub codec: Option<Codec>,
    /// The `ttl_from` option.
    pub ttl_from: Option<Measure<Duration>>,
    /// The `weigh` option.
    pub weigh: Option<Measure<usize>>,
    /// Whether the function has a result for a refusal.
    pub refusable: bool,
}

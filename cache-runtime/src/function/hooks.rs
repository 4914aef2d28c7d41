//! What the untyped engine needs to know about a function's types.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::key::{Key, KeyError};
use crate::local::NewTable;
use crate::payload::Codec;

/// What is inside `Ok`, or a function's whole output, with its type erased.
pub type AnyValue = dyn Any + Send + Sync;

/// A shared [`AnyValue`].
pub type Value = Arc<AnyValue>;

pub(crate) const OWN_TYPE: &str = "each instantiation of a function has a cache of its own";

pub(crate) fn typed<V: 'static>(value: &AnyValue) -> &V {
    value.downcast_ref().expect(OWN_TYPE)
}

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

/// Gives the bytes that a value takes.
pub type Estimate = fn(&AnyValue) -> usize;

type Measure<T> = Box<dyn Fn(&AnyValue) -> T + Send + Sync>;

/// The typed operations of one instantiation of a function.
pub struct Hooks {
    /// The name of the value's type.
    pub value_type: &'static str,
    /// The names of the generic arguments.
    pub generics: String,
    /// Tells `None` and errors from other values.
    pub kind: fn(&AnyValue) -> ValueKind,
    /// Makes `None`, where the value is an `Option`.
    pub null: Option<fn() -> Value>,
    /// Absent under `tier = "local"`.
    pub codec: Option<Codec>,
    /// Makes the table for its copies.
    pub(crate) table: NewTable,
    /// The `ttl_from` option.
    pub ttl_from: Option<Measure<Duration>>,
    /// The `tags_from` option.
    pub tags_from: Option<Measure<Result<Vec<Key>, KeyError>>>,
    /// The `weigh` option.
    pub weigh: Option<Measure<usize>>,
    /// Estimates a value's heap, where it is `Serialize`.
    pub estimate: Option<Estimate>,
    /// Whether the function has a result for a refusal.
    pub refusable: bool,
}

impl Hooks {
    pub(crate) fn is_weighed(&self) -> bool {
        self.weigh.is_some() || self.estimate.is_some()
    }
}

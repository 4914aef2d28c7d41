//! Converts between a function's outputs and the flow's values and errors.
//!
//! Nothing here depends on the function, only on its output type, so functions share this code.

use std::any::{TypeId, type_name};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;

use super::bounds::SharedValue;
use super::probe::Probe;
use super::shape::Output;
use crate::flow::{Cause, Failure, Outcome, OwnError, SharedError, hit};
use crate::function::{AnyValue, Estimate, Function, Hooks, OWN_TYPE, Value, ValueKind, typed};
use crate::guard::Rejected;
use crate::key::{Key, KeyError, Parts};
use crate::local::new_table;
use crate::payload::{Checks, Codec, Holds};

/// What a function's types can do, and the options that are functions of them.
pub struct Traits<R, V, E> {
    /// Absent under `tier = "local"`.
    pub codec: Option<Encoding>,
    /// None under `verify = false`.
    pub checks: Checks,
    /// Absent where the error cannot be cloned or sent.
    pub share_error: Option<ShareError<E>>,
    /// The output for a refusal.
    pub refusal: Refusal<R>,
    /// The `ttl_from` option.
    pub ttl_from: Option<fn(&V) -> Duration>,
    /// The `tags_from` option.
    pub tags_from: Option<TagsFrom<V>>,
    /// The `weigh` option.
    pub weigh: Option<fn(&V) -> usize>,
    /// Absent for a value that is not `Serialize`.
    pub estimate: Option<Estimate>,
    /// The `failure_if` option.
    pub failure_if: Option<fn(&E) -> bool>,
    /// The `gone_if` option.
    pub gone_if: Option<fn(&E) -> bool>,
}

impl<R, V, E> Traits<R, V, E> {
    pub(super) const NONE: Self = Self {
        codec: None,
        checks: Checks::NONE,
        share_error: None,
        refusal: Refusal::Impossible,
        ttl_from: None,
        tags_from: None,
        weigh: None,
        estimate: None,
        failure_if: None,
        gone_if: None,
    };
}

type TagsFrom<V> = fn(&V) -> Result<Vec<Key>, KeyError>;

/// What a caller gets when a load is refused and no stale value stands in.
pub enum Refusal<R> {
    /// There is no such output, so the flow never refuses.
    Impossible,
    /// The generated code evaluates `fallback`.
    Fallback,
    /// An error made from the refusal.
    Convert(fn(Rejected) -> R),
}

/// All that needs serde.
#[derive(Clone, Copy)]
pub struct Encoding {
    codec: Codec,
    kind_of_result: fn(&AnyValue) -> ValueKind,
}

impl Encoding {
    pub(super) fn of<V: Holds<T> + Send + Sync + 'static, T: SharedValue>() -> Self {
        let kind_of_result = |value: &AnyValue| {
            let is_ok = typed::<V>(value).content().is_some_and(serializes_as_ok);
            if is_ok { ValueKind::Value } else { ValueKind::Error }
        };
        Self { codec: Codec::of::<V, T>(), kind_of_result }
    }
}

/// Generic code cannot match on a `T` that is a `Result`, but serde writes its variant first.
fn serializes_as_ok(result: &impl Serialize) -> bool {
    fn start(result: &impl Serialize) -> [u8; 4] {
        let mut start = [0; 4];
        // It fails as soon as the buffer is full.
        _ = rmp_serde::encode::write(&mut start.as_mut_slice(), result);
        start
    }
    start(result) == start(&Ok::<(), ()>(()))
}

fn is_result<V>() -> bool {
    fn constructor(name: &str) -> Option<&str> {
        name.split('<').next()
    }
    constructor(type_name::<V>()) == constructor(type_name::<Result<(), ()>>())
}

/// How waiters get copies of an error. Each copy is boxed as the function's whole output.
pub struct ShareError<E> {
    clone: CloneError<E>,
    source: fn(E, CloneError<E>) -> SharedError,
}

type CloneError<E> = fn(&E) -> E;

impl<E> ShareError<E> {
    pub(super) fn by<R, V>(clone: CloneError<E>) -> Self
    where
        R: Output<V, E> + Send + 'static,
        E: Send + 'static,
    {
        let source = |error, clone: CloneError<E>| -> SharedError {
            // The lock spares errors from having to be `Sync`.
            let error = Mutex::new(error);
            Arc::new(move || Box::new(R::from_error(clone(&error.lock()))))
        };
        Self { clone, source }
    }
}

/// The conversions for one output type. It spares all other code the layers and their bounds.
pub trait Typing: Copy + Send + Sync + 'static {
    type Output: 'static;

    fn hit(function: &'static Function, instance: TypeId, key: &impl Parts)
    -> Option<Self::Output>;

    /// `generics` names the instantiation's generic arguments.
    fn hooks(self, generics: &str) -> Hooks;

    /// The value to store, or else the output with what the flow needs to know of its error.
    fn split(self, output: Self::Output) -> Result<Value, (Self::Output, Failure)>;

    fn output(value: Value) -> Self::Output;

    fn error(error: OwnError) -> Self::Output {
        *error.downcast().expect(OWN_TYPE)
    }

    fn open(outcome: Outcome) -> Result<Self::Output, Rejected> {
        match outcome {
            Outcome::Hit(value, _) | Outcome::Loaded(value) => Ok(Self::output(value)),
            Outcome::Error(copy) => Ok(Self::error(copy())),
            Outcome::Refused(why) => Err(why),
        }
    }

    fn refused(self, why: Rejected) -> Self::Output;
}

type Describe<R, V, E, T> = fn(Probe<R, V, E, T>) -> Traits<R, V, E>;

pub(super) struct Typed<R, V, E, T>(pub(super) Describe<R, V, E, T>);

impl<R, V, E, T> Typed<R, V, E, T> {
    fn traits(self) -> Traits<R, V, E> {
        (self.0)(Probe::NEW)
    }
}

impl<R, V, E, T> Clone for Typed<R, V, E, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R, V, E, T> Copy for Typed<R, V, E, T> {}

impl<R, V, E, T> Typing for Typed<R, V, E, T>
where
    R: Output<V, E> + 'static,
    V: Holds<T> + Clone + Send + Sync + 'static,
    E: 'static,
    T: 'static,
{
    type Output = R;

    #[inline]
    fn hit(function: &'static Function, instance: TypeId, key: &impl Parts) -> Option<R> {
        hit(function, instance, key).map(R::from_value)
    }

    fn hooks(self, generics: &str) -> Hooks {
        let Traits { codec, checks, refusal, ttl_from, tags_from, weigh, estimate, .. } =
            self.traits();
        let kind: fn(&AnyValue) -> ValueKind = match codec {
            _ if R::FALLIBLE || !is_result::<V>() => {
                |value| typed::<V>(value).content().map_or(ValueKind::Null, |_| ValueKind::Value)
            }
            Some(encoding) => encoding.kind_of_result,
            None => |_| ValueKind::Error,
        };
        let null: fn() -> Value = || Arc::new(V::null().expect("only an `Option` has this hook"));
        Hooks {
            value_type: type_name::<V>(),
            generics: generics.to_owned(),
            kind,
            null: V::null().map(|_| null),
            codec: codec.map(|encoding| encoding.codec.checked_by(checks)),
            table: new_table::<V>,
            ttl_from: ttl_from.map(erased),
            tags_from: tags_from.map(erased),
            weigh: weigh.map(erased),
            estimate,
            refusable: !matches!(refusal, Refusal::Impossible),
        }
    }

    fn split(self, output: R) -> Result<Value, (R, Failure)> {
        let error = match output.into_result() {
            Ok(value) => return Ok(Arc::new(value)),
            Err(error) => error,
        };
        let Traits { share_error, failure_if, gone_if, .. } = self.traits();
        let cause = if gone_if.is_some_and(|is_gone| is_gone(&error)) {
            Cause::Gone
        } else if failure_if.is_none_or(|is_outage| is_outage(&error)) {
            Cause::Outage
        } else {
            Cause::Other
        };
        let failure = Failure {
            shared: share_error.map(|share| (share.source)((share.clone)(&error), share.clone)),
            cause,
        };
        Err((R::from_error(error), failure))
    }

    fn output(value: Value) -> R {
        R::from_value(Arc::unwrap_or_clone(value.downcast().expect(OWN_TYPE)))
    }

    fn refused(self, why: Rejected) -> R {
        match self.traits().refusal {
            Refusal::Convert(convert) => convert(why),
            Refusal::Impossible | Refusal::Fallback => {
                unreachable!("a call was refused that has no result for a refusal")
            }
        }
    }
}

fn erased<V: 'static, M: 'static>(
    measure: fn(&V) -> M,
) -> Box<dyn Fn(&AnyValue) -> M + Send + Sync> {
    Box::new(move |value| measure(typed(value)))
}

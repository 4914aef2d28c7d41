//! What the attribute needs of the user's types, each with the error that says so.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::guard::Rejected;

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a cached value",
    label = "a cached value must be `Clone + Send + Sync + 'static`",
    note = "every caller gets a clone: derive `Clone`, or return an `Arc<{Self}>`"
)]
pub trait CachedValue: Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<V: Clone + Send + Sync + 'static> CachedValue for V {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in Redis",
    label = "a shared value must be `Serialize + DeserializeOwned`",
    note = "derive `Serialize` and `Deserialize`, or keep it in the process with `tier = \"local\"`"
)]
pub trait SharedValue: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> SharedValue for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a cache key or tag",
    label = "this is not `Serialize`",
    note = "derive `Serialize`; or leave an argument out with `skip(...)`, or choose the key's \
            parts with `key(...)`"
)]
pub trait KeyPart: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> KeyPart for T {}

/// Checks one part by itself, so that an error underlines it and not the whole key.
#[inline]
pub fn part<T: KeyPart + ?Sized>(part: &T) -> impl Serialize {
    part
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` has no way to say that a key is absent",
    label = "this option answers `None`",
    note = "return `Option<T>` or `Result<Option<T>, E>`"
)]
pub trait Nullable {
    const ABSENT: Self;
}

#[diagnostic::do_not_recommend]
impl<T> Nullable for Option<T> {
    const ABSENT: Self = None;
}

#[diagnostic::do_not_recommend]
impl<T, E> Nullable for Result<Option<T>, E> {
    const ABSENT: Self = Ok(None);
}

/// The output for a key that cannot exist.
#[must_use]
pub fn absent<R: Nullable>() -> R {
    R::ABSENT
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` has no way to report a timeout",
    label = "a load that times out needs a result",
    note = "add `fallback = |why| ...`, or return a `Result` whose error is `From<Rejected>`"
)]
pub trait Refusable {
    fn refused(why: Rejected) -> Self;
}

#[diagnostic::do_not_recommend]
impl<V, E: From<Rejected>> Refusable for Result<V, E> {
    fn refused(why: Rejected) -> Self {
        Err(why.into())
    }
}

#[diagnostic::on_unimplemented(
    message = "a background load cannot keep this `{Self}`",
    label = "this must be `Clone + Send + 'static`",
    note = "the load outlives its caller, and may run again: derive `Clone`, pass an `Arc`, or \
            use `strategy = \"mutex\"`"
)]
pub trait KeptValue: Clone + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + 'static> KeptValue for T {}

#[diagnostic::on_unimplemented(
    message = "a background load cannot copy the `{Self}` behind this reference",
    label = "this must refer to something that is `Clone + Send + Sync + 'static`",
    note = "the load outlives its caller: derive `Clone`, pass an `Arc` (for a method, \
            `self: &Arc<Self>`), or use `strategy = \"mutex\"`"
)]
pub trait KeptReferent: ToOwned<Owned: Send + Sync> + 'static {}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Send + Sync> + ?Sized + 'static> KeptReferent for T {}

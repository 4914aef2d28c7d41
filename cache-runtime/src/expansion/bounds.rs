//! What the attribute needs of the user's types, each with the error that says so.

use std::convert::Infallible;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::guard::Rejected;
use crate::key::{Key, KeyError};

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in Redis",
    label = "a shared value must be `Serialize + DeserializeOwned`",
    note = "derive `Serialize` and `Deserialize`, or keep it in the process with `tier = \"local\"`"
)]
pub trait SharedValue: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> SharedValue for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be checked for what serde changes or leaves out",
    label = "a shared value must be `PartialEq` or `Debug`",
    note = "derive either; or keep it in the process with `tier = \"local\"`, or share it unchecked \
            with `verify = false`"
)]
pub trait Comparable {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a cache key or tag",
    label = "this is not `Serialize`",
    note = "derive `Serialize`; or leave an argument out with `skip(...)`, or choose the key's \
            parts with `key(...)`"
)]
pub trait KeyPart<Route> {
    type Checked: Serialize + ?Sized;

    fn checked(&self) -> &Self::Checked;
}

/// Implemented by nothing. It gives `KeyPart` a second route, so that for a type that has neither
/// the compiler leaves `Checked` unknown, and does not report each use of the key as well.
pub trait NoType: Serialize {}

macro_rules! key_part {
    ($route:ty: $bound:ident) => {
        #[diagnostic::do_not_recommend]
        impl<T: $bound + ?Sized> KeyPart<$route> for T {
            type Checked = T;

            #[inline]
            fn checked(&self) -> &T {
                self
            }
        }
    };
}

key_part!((): Serialize);
key_part!(Infallible: NoType);

/// Checks one part of a key by itself, so that an error underlines that part.
#[inline]
pub fn part<Route, T: KeyPart<Route> + ?Sized>(part: &T) -> &T::Checked {
    part.checked()
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a duration",
    label = "this must be a `std::time::Duration`, or seconds as a `u64`"
)]
pub trait Period {
    fn into_duration(self) -> Duration;
}

impl Period for Duration {
    fn into_duration(self) -> Duration {
        self
    }
}

impl Period for u64 {
    fn into_duration(self) -> Duration {
        Duration::from_secs(self)
    }
}

/// The value of a duration option that is not a literal.
pub fn duration(period: impl Period) -> Duration {
    period.into_duration()
}

/// Applies the `ttl_from` option. The value comes first, which gives a closure its argument's type.
pub fn ttl_of<V, P: Period>(value: &V, ttl_from: impl FnOnce(&V) -> P) -> Duration {
    ttl_from(value).into_duration()
}

/// Applies the `tags_from` option.
///
/// # Errors
/// When a tag's `Serialize` fails.
pub fn tags_of<'a, V, I: IntoIterator<Item: Serialize>>(
    value: &'a V,
    tags_from: impl FnOnce(&'a V) -> I,
) -> Result<Vec<Key>, KeyError> {
    tags_from(value).into_iter().map(|tag| Key::tag(&tag)).collect()
}

/// Applies the `weigh` option, whose result is of any integer type.
pub fn weight_of<V, W: TryInto<usize>>(value: &V, weigh: impl FnOnce(&V) -> W) -> usize {
    weigh(value).try_into().unwrap_or(usize::MAX)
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

#[diagnostic::on_unimplemented(
    message = "another task cannot load ids of the type `{Self}`",
    label = "the list's items must be `Send + Sync + 'static`",
    note = "`gather` and the background strategies need that: pass owned ids"
)]
pub trait SendableId: Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Send + Sync + 'static> SendableId for T {}

#[diagnostic::on_unimplemented(
    message = "a batch function cannot use this `{Self}` for a second run",
    label = "an argument that is passed by value must be `Clone`",
    note = "one call may run the body more than once: derive `Clone`, or pass a reference"
)]
pub trait Reusable: Clone {}

#[diagnostic::do_not_recommend]
impl<T: Clone> Reusable for T {}

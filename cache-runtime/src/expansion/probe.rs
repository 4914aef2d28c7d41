//! Finds out what a declared type is and can do, by method resolution.
//!
//! Each probe dereferences to one of a lower rank. A method call takes the highest rank whose
//! bounds hold where the call is written: in the user's function, which knows the declared type.
//! That sees through aliases, and needs no trait in scope.

#![expect(clippy::unnecessary_wraps, reason = "a method has one signature at every rank")]
#![expect(clippy::unused_self, reason = "the receiver's type is what selects each method")]

use std::fmt::Debug;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::Serialize;

use super::bounds::{Comparable, Refusable, SharedValue};
use super::shape::{NotAResult, Output};
use super::site::Site;
use super::typing::{Encoding, Refusal, ShareError, Traits, Typed, Typing};
use crate::function::{Estimate, Function, typed};
use crate::local::weight;
use crate::payload::{Checks, Holds};

/// Tells which of the four shapes the output `R` has.
pub struct Returning<R, const RANK: u8>(PhantomData<fn() -> R>);

/// Tells what the output `R`, its value `V`, its error `E` and the value's content `T` can do.
pub struct Probe<R, V, E, T, const RANK: u8 = 3>(PhantomData<Layers<R, V, E, T>>);

/// Tells whether `T` can be cloned. Where it must and cannot, something else reports that.
pub struct Cloning<T, const RANK: u8 = 1>(PhantomData<fn() -> T>);

pub type Cloner<T> = Option<fn(&T) -> T>;

pub type AskCloning<T> = fn(Cloning<T>) -> Cloner<T>;

type Layers<R, V, E, T> = fn() -> (R, V, E, T);

macro_rules! outranks {
    ($probe:ident<$($param:ident),*>, $high:literal, $low:literal) => {
        impl<$($param),*> Deref for $probe<$($param,)* $high> {
            type Target = $probe<$($param,)* $low>;

            #[inline]
            fn deref(&self) -> &Self::Target {
                &$probe(PhantomData)
            }
        }
    };
}

outranks!(Cloning<T>, 1, 0);
outranks!(Returning<R>, 2, 1);
outranks!(Returning<R>, 1, 0);
outranks!(Probe<R, V, E, T>, 3, 2);
outranks!(Probe<R, V, E, T>, 2, 1);
outranks!(Probe<R, V, E, T>, 1, 0);

/// Starts the description of a function's output.
#[must_use]
pub fn returning<R>() -> Returning<R, 2> {
    Returning(PhantomData)
}

impl<T, E> Returning<Result<Option<T>, E>, 2> {
    pub fn shape(&self) -> Probe<Result<Option<T>, E>, Option<T>, E, T> {
        Probe::NEW
    }
}

impl<T, E> Returning<Result<T, E>, 1> {
    pub fn shape(&self) -> Probe<Result<T, E>, T, E, T> {
        Probe::NEW
    }
}

impl<T> Returning<Option<T>, 1> {
    pub fn shape(&self) -> Probe<Option<T>, Option<T>, NotAResult, T> {
        Probe::NEW
    }
}

impl<T> Returning<T, 0> {
    pub fn shape(&self) -> Probe<T, T, NotAResult, T> {
        Probe::NEW
    }
}

/// With the bounds on the `impl`, a value that fails them leaves the site without a type, and the
/// compiler reports nothing further about it.
impl<R, V, E, T> Probe<R, V, E, T>
where
    R: Output<V, E> + 'static,
    V: Holds<T> + Clone + Send + Sync + 'static,
    E: 'static,
    T: 'static,
{
    /// A closure's type has all the generic arguments of the function around it, `Self` and
    /// `impl Trait` among them, so `instantiation` tells instantiations apart.
    #[inline]
    pub fn site<I>(
        self,
        function: &'static Function,
        instantiation: I,
        traits: fn(Self) -> Traits<R, V, E>,
    ) -> Site<impl Typing<Output = R> + use<R, V, E, T, I>, I> {
        Site::new(function, Typed(traits), instantiation)
    }
}

/// What an option requires, rather than asks about.
impl<R, V, E, T> Probe<R, V, E, T> {
    pub(super) const NEW: Self = Self(PhantomData);

    pub fn defaults(&self) -> Traits<R, V, E> {
        Traits::NONE
    }

    pub fn codec(&self) -> Option<Encoding>
    where
        T: SharedValue,
        V: Holds<T> + Send + Sync + 'static,
    {
        Some(Encoding::of::<V, T>())
    }

    pub fn required_refusal(&self) -> Refusal<R>
    where
        R: Refusable,
    {
        Refusal::Convert(R::refused)
    }

    pub fn share_error_by(&self, clone: fn(&E) -> E) -> Option<ShareError<E>>
    where
        R: Output<V, E> + Send + 'static,
        E: Send + 'static,
    {
        Some(ShareError::by::<R, V>(clone))
    }
}

impl<R, V: PartialEq + Debug + 'static, E, T> Probe<R, V, E, T, 3> {
    pub fn checks(&self) -> Checks {
        Checks::by_both::<V>()
    }
}

impl<R, V: PartialEq + 'static, E, T> Probe<R, V, E, T, 2> {
    pub fn checks(&self) -> Checks {
        Checks::by_eq::<V>()
    }
}

impl<R, V: Holds<T> + Debug + 'static, E, T> Probe<R, V, E, T, 1> {
    pub fn checks(&self) -> Checks
    where
        T: Serialize,
    {
        Checks::by_debug::<V, T>()
    }
}

impl<V: Send + 'static, E: Clone + Send + 'static, T> Probe<Result<V, E>, V, E, T, 1> {
    pub fn share_error(&self) -> Option<ShareError<E>> {
        Some(ShareError::by::<Result<V, E>, V>(E::clone))
    }
}

impl<R, V: Serialize + 'static, E, T> Probe<R, V, E, T, 1> {
    pub fn estimate(&self) -> Option<Estimate> {
        Some(|value| weight::estimate(typed::<V>(value)))
    }
}

impl<R: Refusable, V, E, T> Probe<R, V, E, T, 1> {
    pub fn refusal(&self) -> Refusal<R> {
        Refusal::Convert(R::refused)
    }
}

impl<R, V, E, T> Probe<R, V, E, T, 0> {
    pub fn checks(&self) -> Checks
    where
        T: Comparable,
    {
        Checks::NONE
    }

    pub fn estimate(&self) -> Option<Estimate> {
        None
    }

    pub fn share_error(&self) -> Option<ShareError<E>> {
        None
    }

    pub fn refusal(&self) -> Refusal<R> {
        Refusal::Impossible
    }
}

impl<T> Cloning<T> {
    pub(super) const NEW: Self = Self(PhantomData);
}

impl<T: Clone> Cloning<T, 1> {
    #[inline]
    pub fn cloner(&self) -> Cloner<T> {
        Some(T::clone)
    }
}

impl<T> Cloning<T, 0> {
    pub fn cloner(&self) -> Cloner<T> {
        None
    }
}

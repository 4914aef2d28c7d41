//! Arguments that a background load owns, because it outlives its caller and may run many times.

use std::borrow::Borrow;
use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::bounds::{KeptReferent, KeptValue};
use crate::flow::{BodyResult, Loader, OwnedId};
use crate::function::typed;
use crate::key::{Exposure, Identity, KeyError};

/// An argument that was passed by value. It carries its `clone`, so that only [`keep`] needs the
/// bound and a missing one is reported once.
pub struct Kept<T> {
    value: T,
    clone: fn(&T) -> T,
}

/// Takes an argument that was passed by value.
pub fn keep<T: KeptValue>(value: T) -> Kept<T> {
    Kept { value, clone: T::clone }
}

impl<T> Kept<T> {
    pub fn take(self) -> T {
        self.value
    }
}

impl<T> Clone for Kept<T> {
    fn clone(&self) -> Self {
        Self { value: (self.clone)(&self.value), clone: self.clone }
    }
}

/// A copy of what an argument referred to, which every load borrows.
pub struct Copied<T: ?Sized>(Arc<dyn Borrow<T> + Send + Sync>);

/// Copies what a `&T` argument refers to.
pub fn copy<T: KeptReferent + ?Sized>(referent: &T) -> Copied<T> {
    Copied(Arc::new(referent.to_owned()))
}

/// Copies what an `Option<&T>` argument refers to.
pub fn copy_some<T: KeptReferent + ?Sized>(referent: Option<&T>) -> Option<Copied<T>> {
    referent.map(copy)
}

impl<T: ?Sized> Clone for Copied<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> Deref for Copied<T> {
    type Target = T;

    fn deref(&self) -> &T {
        (*self.0).borrow()
    }
}

type Body<A> = Box<dyn Fn(A, &[Arc<OwnedId>]) -> BoxFuture<'static, BodyResult> + Send + Sync>;
type KeyOption<A, K> = fn(A, &K, Exposure) -> Result<Identity, KeyError>;

/// A body with the tuple of its arguments. `K` is the id of a batch function.
pub struct OwnedBody<A, K = ()> {
    /// The lock spares arguments from having to be `Sync`.
    arguments: Mutex<A>,
    body: Body<A>,
    key: Option<KeyOption<A, K>>,
    exposure: Exposure,
}

impl<A, K> OwnedBody<A, K> {
    pub(super) fn new(arguments: A, body: Body<A>, exposure: Exposure) -> Self {
        Self { arguments: Mutex::new(arguments), body, key: None, exposure }
    }

    /// Adds the `key(...)` option, which the load evaluates again in its own task.
    #[must_use]
    pub fn keyed(self, key: KeyOption<A, K>) -> Self {
        Self { key: Some(key), ..self }
    }
}

impl<A: Clone, K> OwnedBody<A, K> {
    fn arguments(&self) -> A {
        self.arguments.lock().clone()
    }
}

impl<A: Clone + Send + 'static, K: 'static> Loader for OwnedBody<A, K> {
    fn key(&self, id: Option<&OwnedId>) -> Option<Result<Identity, KeyError>> {
        let id = typed::<K>(id.map_or(&(), |it| &*it.id));
        self.key.map(|key| key(self.arguments(), id, self.exposure))
    }

    fn load(&self, ids: &[Arc<OwnedId>]) -> BoxFuture<'static, BodyResult> {
        (self.body)(self.arguments(), ids)
    }
}

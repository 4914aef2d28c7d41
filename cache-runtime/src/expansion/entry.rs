//! One key of one function, as the `entry` option hands it out.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::probe::{AskCloning, Cloner, Cloning};
use super::site::{Local, PendingStep, Purpose, Site, Unbound, boxed, value_or_end};
use super::typing::Typing;
use crate::error::Error;
use crate::flow::{Binding, Lease, Loader, Peeked, Step, uncached};
use crate::function::Value;
use crate::store::Effect;

/// The cache entry of one function for one set of arguments.
///
/// The function that [`entry = name`](crate::cached#entries) adds makes one. It holds the
/// arguments, and does nothing until one of its methods is awaited. That acts on the runtime that
/// is current then.
///
/// ```
/// # use cache_runtime::cached;
/// #[cached(entry = stock_entry)]
/// async fn stock(product: u64) -> Result<u32, String> {
///     Ok(12)
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), cache_runtime::Error> {
/// let entry = stock_entry(7);
/// entry.set(Ok(11)).await?;
/// assert_eq!(stock(7).await, Ok(11));
/// assert_eq!(entry.peek().await.map(|found| found.value), Some(11));
///
/// entry.invalidate().await?;
/// assert_eq!(stock(7).await, Ok(12));
/// # Ok(()) }
/// ```
#[must_use = "an entry does nothing until one of its methods is awaited"]
pub struct Entry<S>(PlainEntry<S>);

/// The arguments and the body behind an [`Entry`]. Only generated code makes one; name this trait
/// to write a function that takes any entry.
pub trait Source {
    /// What the cached function returns.
    type Output: 'static;

    /// The future that reads, loads and stores. It is `Send` if the function is.
    type Flow: Future<Output = Self::Output>;

    #[doc(hidden)]
    type Typing: Typing<Output = Self::Output>;

    #[doc(hidden)]
    fn typing(&self) -> Self::Typing;

    #[doc(hidden)]
    fn look_up(&self, purpose: Purpose) -> Local<Self::Output, Unbound<Self::Typing>>;

    #[doc(hidden)]
    fn flow(self, call: PendingStep) -> Self::Flow;

    /// A second one, if its key can be pinned.
    #[doc(hidden)]
    fn duplicate(&self) -> Option<Self>
    where
        Self: Sized;
}

impl<S: Source> Entry<S> {
    /// Drops the value in the whole fleet, for every version and instantiation of the function. No
    /// later call gets a value whose load began before this. A pinned key is reloaded at once.
    ///
    /// # Errors
    ///
    /// If Redis did not take the change, which then holds in this process and is sent again; or if
    /// the key cannot be serialized.
    #[must_use = "this does nothing unless it is awaited"]
    pub fn invalidate(&self) -> BoxFuture<'static, Result<(), Error>> {
        invalidate(self.0.key(), Effect::Drop)
    }

    /// Marks the value stale, so that it can still be served while it is reloaded.
    ///
    /// # Errors
    ///
    /// As [`invalidate`](Self::invalidate).
    #[must_use = "this does nothing unless it is awaited"]
    pub fn expire(&self) -> BoxFuture<'static, Result<(), Error>> {
        invalidate(self.0.key(), Effect::Expire)
    }

    /// Stores what the function would return now, without running it. An `Err` is never cached, so
    /// setting one invalidates.
    ///
    /// # Errors
    ///
    /// As [`invalidate`](Self::invalidate).
    #[must_use = "this does nothing unless it is awaited"]
    pub fn set(&self, output: S::Output) -> BoxFuture<'static, Result<(), Error>> {
        match self.value_of(output) {
            Some(value) => set(self.0.key(), value, self.loader()),
            None => self.invalidate(),
        }
    }

    /// Loads now, whatever is cached, stores the value, and returns what the function would. Other
    /// callers get the old value meanwhile, and keep it if the load fails.
    pub async fn refresh(self) -> S::Output {
        let flow = match self.bind_to_load() {
            Ok(key) => self.run(key.replace()),
            Err(absent) => return absent,
        };
        flow.await
    }

    /// Runs the body alone: no cache, no guard, no `timeout` and no `valid_if`. The cached
    /// functions that it calls only run theirs too, except those with `propagate = false`.
    pub async fn uncached(self) -> S::Output {
        uncached(self.body()).await
    }

    /// The body with these arguments, for a pinned key to reload with.
    fn loader(&self) -> Option<Arc<dyn Loader>> {
        let source = self.0.0.duplicate()?;
        Lease::loader_of(|lease| _ = boxed(|| source.flow(missing(lease))).now_or_never())
    }

    /// The key on the current runtime, or else the output that `valid_if` answers with.
    pub(crate) fn bind_to_load(&self) -> Result<Binding, S::Output> {
        match self.0.0.look_up(Purpose::Load) {
            Local::Hit(absent) => Err(absent),
            Local::Miss(key) => Ok(key.bind()),
        }
    }

    /// Takes the step as the function would, running the body if it says so.
    fn run(self, step: PendingStep) -> Pin<Box<S::Flow>> {
        boxed(|| self.0.0.flow(step))
    }

    fn body(self) -> Pin<Box<S::Flow>> {
        self.run(missing(Lease::BARE))
    }

    /// Runs the body in this task, for a value to fill the lease with. Without one the load has ended.
    pub(crate) async fn load(self, lease: Lease) -> Option<(Lease, Value)> {
        let (typing, load) = (self.0.0.typing(), lease.run(self.body()));
        value_or_end(typing, lease, load.await).continue_value()
    }

    /// What would be stored for `output`, unless it is an `Err`.
    pub(crate) fn value_of(&self, output: S::Output) -> Option<Value> {
        self.0.0.typing().split(output).ok()
    }
}

impl<S: Source<Output = Result<V, E>>, V: 'static, E: 'static> Entry<S> {
    /// The value that a call would get without a load, with its age and revision. It never loads.
    ///
    /// The value is what is inside `Ok`. For a function that does not return a `Result`, the method
    /// of the same name gives the whole output.
    #[must_use = "this does nothing unless it is awaited"]
    pub fn peek(&self) -> BoxFuture<'static, Option<Peeked<V>>> {
        let value =
            |output: Result<V, E>| output.unwrap_or_else(|_| unreachable!("a cached `Err`"));
        peek(self.0.key(), value)
    }
}

/// The methods of an [`Entry`] whose function does not return a `Result`.
pub struct PlainEntry<S>(S);

impl<S> Deref for Entry<S> {
    type Target = PlainEntry<S>;

    fn deref(&self) -> &PlainEntry<S> {
        &self.0
    }
}

impl<S: Source> PlainEntry<S> {
    /// The output that a call would get without a load, with its age and revision. It never loads.
    #[must_use = "this does nothing unless it is awaited"]
    pub fn peek(&self) -> BoxFuture<'static, Option<Peeked<S::Output>>> {
        peek(self.key(), std::convert::identity)
    }

    fn key(&self) -> Unbound<S::Typing> {
        self.0.look_up(Purpose::Inspect).into_key()
    }
}

impl<S> fmt::Debug for Entry<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Entry").finish_non_exhaustive()
    }
}

fn missing(lease: Lease) -> PendingStep {
    Box::pin(std::future::ready(Step::Missing(lease)))
}

// These three depend on the output type alone, so their futures do not borrow the arguments.

pub(super) fn invalidate(
    key: Unbound<impl Typing>,
    effect: Effect,
) -> BoxFuture<'static, Result<(), Error>> {
    Box::pin(async move { key.bind().invalidate(effect).await })
}

pub(super) fn set(
    key: Unbound<impl Typing>,
    value: Value,
    loader: Option<Arc<dyn Loader>>,
) -> BoxFuture<'static, Result<(), Error>> {
    Box::pin(async { key.bind().set(value, loader).await })
}

/// It names no type that may borrow, so the future does not either.
pub(super) fn peek<Y: Typing, T: 'static>(
    key: Unbound<Y>,
    convert: fn(Y::Output) -> T,
) -> BoxFuture<'static, Option<Peeked<T>>> {
    Box::pin(async move { Some(key.bind().peek().await?.map(|it| convert(Y::output(it)))) })
}

/// The start of a call through its entry: a hit, or the rest of the flow.
#[inline]
pub fn start<S: Source>(entry: Entry<S>) -> Local<S::Output, Pin<Box<S::Flow>>> {
    let source = entry.0.0;
    match source.look_up(Purpose::Call) {
        Local::Hit(output) => Local::Hit(output),
        Local::Miss(key) => Local::Miss(boxed(|| source.flow(key.call()))),
    }
}

/// An entry function's arguments, and the closures that generated code gives for them.
pub struct Closures<Y, A, K, B> {
    typing: Y,
    arguments: A,
    look_up: K,
    flow: B,
    duplicate: Cloner<Self>,
}

impl<Y: Copy, A: Clone, K: Clone, B: Clone> Clone for Closures<Y, A, K, B> {
    fn clone(&self) -> Self {
        let (arguments, look_up) = (self.arguments.clone(), self.look_up.clone());
        Self { arguments, look_up, flow: self.flow.clone(), ..*self }
    }
}

impl<Y, A, K, B> Entry<Closures<Y, A, K, B>> {
    /// Under `never_expire`, where `set` leaves its arguments with a pinned key.
    #[doc(hidden)]
    #[inline]
    pub fn pinnable(mut self, ask: AskCloning<Closures<Y, A, K, B>>) -> Self {
        self.0.0.duplicate = ask(Cloning::NEW);
        self
    }
}

impl<Y: Typing, I> Site<Y, I> {
    #[inline]
    pub fn entry<A, K, B, F>(self, arguments: A, look_up: K, flow: B) -> Entry<Closures<Y, A, K, B>>
    where
        K: Fn(&A, Purpose) -> Local<Y::Output, Unbound<Y>>,
        B: FnOnce(A, PendingStep) -> F,
        F: Future<Output = Y::Output>,
    {
        Entry(PlainEntry(Closures {
            typing: self.typing,
            arguments,
            look_up,
            flow,
            duplicate: None,
        }))
    }
}

impl<Y: Typing, A, K, B, F> Source for Closures<Y, A, K, B>
where
    K: Fn(&A, Purpose) -> Local<Y::Output, Unbound<Y>>,
    B: FnOnce(A, PendingStep) -> F,
    F: Future<Output = Y::Output>,
{
    type Output = Y::Output;
    type Flow = F;
    type Typing = Y;

    fn typing(&self) -> Y {
        self.typing
    }

    #[inline]
    fn look_up(&self, purpose: Purpose) -> Local<Y::Output, Unbound<Y>> {
        (self.look_up)(&self.arguments, purpose)
    }

    fn flow(self, call: PendingStep) -> F {
        (self.flow)(self.arguments, call)
    }

    fn duplicate(&self) -> Option<Self> {
        self.duplicate.map(|duplicate| duplicate(self))
    }
}

//! One id of a batch function, as the `entry` option hands it out.

use std::fmt;
use std::hash::Hash;
use std::pin::Pin;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::call::BatchCall;
use super::output::{BatchOutput, Collection, ContentOf};
use super::site::{BatchSite, Batching, Found, Rows, distinct, look_up_all, take_apart, value_of};
use crate::error::Error;
use crate::expansion::entry::{invalidate, peek, set};
use crate::expansion::probe::{AskCloning, Cloner, Cloning};
use crate::expansion::site::{Local, Purpose, Unbound, boxed};
use crate::expansion::typing::Typing;
use crate::flow::{Absences, Binding, Lease, Peeked, PendingProgress, Progress, Run, uncached};
use crate::function::Value;
use crate::key::Key;
use crate::store::Effect;

/// The cache entry of one id of a [batch function](crate::cached#batch-functions).
///
/// It is like an [`Entry`](crate::Entry), but [`set`](Self::set) and [`peek`](Self::peek) deal in that id's
/// *content*: an `Option` of a map's value, or the `Vec` of its rows.
///
/// ```
/// # use cache_runtime::cached;
/// # use std::collections::HashMap;
/// #[cached(batch(products), entry = stock_entry)]
/// async fn stock(products: &[u64]) -> HashMap<u64, u32> {
///     products.iter().map(|&product| (product, 12)).collect()
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), cache_runtime::Error> {
/// stock_entry(7).set(Some(11)).await?;
/// assert_eq!(stock(&[7, 8]).await, HashMap::from([(7, 11), (8, 12)]));
/// # Ok(()) }
/// ```
#[must_use = "an entry does nothing until one of its methods is awaited"]
pub struct BatchEntry<S>(S);

/// The arguments and the body behind a [`BatchEntry`]. Only generated code makes one; name this
/// trait to write a function that takes any such entry.
pub trait BatchSource: Sized {
    /// An item of the function's list.
    type Id: Clone + Eq + Hash;

    /// What the function returns.
    type Output: BatchOutput;

    /// The future that reads, loads and stores. It is `Send` if the function is.
    type Flow: Future<Output = Self::Output>;

    #[doc(hidden)]
    type Batching: Batching<Id = Self::Id, Output = Self::Output>;

    #[doc(hidden)]
    fn batching(&self) -> Self::Batching;

    #[doc(hidden)]
    fn id(&self) -> &Self::Id;

    #[doc(hidden)]
    fn group(&self) -> Option<Key>;

    #[doc(hidden)]
    fn look_up(&self, id: &Self::Id, purpose: Purpose) -> Found<Self::Batching>;

    #[doc(hidden)]
    fn flow(self, call: BatchCall<Self::Batching>) -> Self::Flow;

    /// A second one, if its arguments can be cloned.
    #[doc(hidden)]
    fn duplicate(&self) -> Option<Self>;
}

impl<S: BatchSource> BatchEntry<S> {
    /// As [`Entry::invalidate`](crate::Entry::invalidate).
    ///
    /// # Errors
    ///
    /// As there.
    #[must_use = "this does nothing unless it is awaited"]
    pub fn invalidate(&self) -> BoxFuture<'static, Result<(), Error>> {
        invalidate(self.key(), Effect::Drop)
    }

    /// As [`Entry::expire`](crate::Entry::expire).
    ///
    /// # Errors
    ///
    /// As there.
    #[must_use = "this does nothing unless it is awaited"]
    pub fn expire(&self) -> BoxFuture<'static, Result<(), Error>> {
        invalidate(self.key(), Effect::Expire)
    }

    /// Stores the id's content without running the function. `None`, or no rows, is its absence.
    ///
    /// # Errors
    ///
    /// As [`invalidate`](Self::invalidate).
    #[must_use = "this does nothing unless it is awaited"]
    pub fn set(&self, content: ContentOf<S::Output>) -> BoxFuture<'static, Result<(), Error>> {
        let loader = self.0.duplicate().and_then(|source| {
            Lease::loader_of(|lease| {
                _ = Self(source).run(Progress::of_lease(lease, 1)).now_or_never();
            })
        });
        set(self.key(), self.value_of(content), loader)
    }

    /// The content that a call would get without a load, with its age and revision. It never loads.
    #[must_use = "this does nothing unless it is awaited"]
    pub fn peek(&self) -> BoxFuture<'static, Option<Peeked<ContentOf<S::Output>>>> {
        peek(self.key(), |one| Rows::<S::Batching>::content(value_of::<S::Output>(one)))
    }

    /// Loads the id now, whatever is cached, and returns what the function would for a list of it.
    pub async fn refresh(self) -> S::Output {
        let Some(key) = self.bind_to_load() else { return empty() };
        self.run(Progress::of_step(key.replace())).await
    }

    /// As [`Entry::uncached`](crate::Entry::uncached), for a list of this id.
    pub async fn uncached(self) -> S::Output {
        uncached(self.run(Progress::of_lease(Lease::BARE, 1))).await
    }

    /// The key on the current runtime, unless `valid_if` says that the id is absent.
    pub(crate) fn bind_to_load(&self) -> Option<Binding> {
        let Local::Miss(key) = self.0.look_up(self.0.id(), Purpose::Load) else { return None };
        Some(key.bind().with_id(self.0.batching().erasure().map(|it| it.erase(self.0.id(), None))))
    }

    pub(crate) fn id(&self) -> &S::Id {
        self.0.id()
    }

    /// Entries that have the same can be loaded with the arguments of any one.
    pub(crate) fn group(&self) -> Option<Key> {
        self.0.group()
    }

    /// Runs the body in this task for the ids that `run` wants, and stores them. False if it fails.
    pub(crate) async fn load(self, run: Run, ids: Vec<S::Id>) -> bool {
        let batching = self.0.batching();
        let list: Vec<_> = distinct(&ids).cloned().collect();
        let bare = Progress::of_lease(Lease::BARE, list.len());
        let body = run.lease.run(self.0.flow(BatchCall::of_all(batching, list, bare)));
        let storing = match body.await.map(|output| take_apart(batching, &ids, output)) {
            Ok(Ok((values, unasked))) => run.lease.fill(values, Absences::beside(unasked.as_ref())),
            Ok(Err((_, failure))) => {
                drop(run.fail(&failure));
                return false;
            }
            Err(why) => {
                drop(run.time_out(&why));
                return false;
            }
        };
        storing.await;
        true
    }

    pub(crate) fn value_of(&self, content: ContentOf<S::Output>) -> Value {
        let one = S::Output::one(Rows::<S::Batching>::value(content));
        self.0
            .batching()
            .typing()
            .split(one)
            .unwrap_or_else(|_| unreachable!("content is no error"))
    }

    fn key(&self) -> Unbound<<S::Batching as Batching>::Typing> {
        self.0.look_up(self.0.id(), Purpose::Inspect).into_key()
    }

    fn run(self, progress: PendingProgress) -> Pin<Box<S::Flow>> {
        let call = BatchCall::of_all(self.0.batching(), vec![self.0.id().clone()], progress);
        boxed(|| self.0.flow(call))
    }
}

impl<S> fmt::Debug for BatchEntry<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("BatchEntry").finish_non_exhaustive()
    }
}

fn empty<R: BatchOutput>() -> R {
    R::of_rows(R::Rows::default())
}

/// The start of a call through the entry of its first id: a hit, or the rest of the flow.
#[inline]
pub fn start_batch<S: BatchSource>(
    ids: &[S::Id],
    entry: impl FnOnce(S::Id) -> BatchEntry<S>,
) -> Local<S::Output, Pin<Box<S::Flow>>> {
    let Some(first) = ids.first() else { return Local::Hit(empty()) };
    let BatchEntry(source) = entry(first.clone());
    match look_up_all(
        source.batching(),
        ids,
        || source.group(),
        |id, purpose| source.look_up(id, purpose),
    ) {
        Local::Hit(output) => Local::Hit(output),
        Local::Miss(call) => Local::Miss(boxed(|| source.flow(call))),
    }
}

/// An id and the other arguments, and the closures that generated code gives for them.
pub struct Closures<B: Batching, A, K, F> {
    batching: B,
    id: B::Id,
    arguments: A,
    group: fn(&A) -> Option<Key>,
    look_up: K,
    flow: F,
    duplicate: Cloner<Self>,
}

impl<B: Batching, A: Clone, K: Clone, F: Clone> Clone for Closures<B, A, K, F> {
    fn clone(&self) -> Self {
        let (id, arguments) = (self.id.clone(), self.arguments.clone());
        Self { id, arguments, look_up: self.look_up.clone(), flow: self.flow.clone(), ..*self }
    }
}

impl<B: Batching, A, K, F> BatchEntry<Closures<B, A, K, F>> {
    /// As for an [`Entry`](crate::Entry).
    #[doc(hidden)]
    #[inline]
    pub fn pinnable(mut self, ask: AskCloning<Closures<B, A, K, F>>) -> Self {
        self.0.duplicate = ask(Cloning::NEW);
        self
    }
}

impl<B: Batching> BatchSite<B> {
    #[inline]
    pub fn entry<A, K, F, Flow>(
        self,
        (id, arguments): (B::Id, A),
        group: fn(&A) -> Option<Key>,
        look_up: K,
        flow: F,
    ) -> BatchEntry<Closures<B, A, K, F>>
    where
        K: Fn(&A, &B::Id, Purpose) -> Found<B>,
        F: FnOnce(A, BatchCall<B>) -> Flow,
        Flow: Future<Output = B::Output>,
    {
        let batching = self.batching;
        BatchEntry(Closures { batching, id, arguments, group, look_up, flow, duplicate: None })
    }
}

impl<B: Batching, A, K, F, Flow> BatchSource for Closures<B, A, K, F>
where
    K: Fn(&A, &B::Id, Purpose) -> Found<B>,
    F: FnOnce(A, BatchCall<B>) -> Flow,
    Flow: Future<Output = B::Output>,
{
    type Id = B::Id;
    type Output = B::Output;
    type Flow = Flow;
    type Batching = B;

    fn batching(&self) -> B {
        self.batching
    }

    fn id(&self) -> &B::Id {
        &self.id
    }

    fn group(&self) -> Option<Key> {
        (self.group)(&self.arguments)
    }

    #[inline]
    fn look_up(&self, id: &B::Id, purpose: Purpose) -> Found<B> {
        (self.look_up)(&self.arguments, id, purpose)
    }

    fn flow(self, call: BatchCall<B>) -> Flow {
        (self.flow)(self.arguments, call)
    }

    fn duplicate(&self) -> Option<Self> {
        self.duplicate.map(|duplicate| duplicate(self))
    }
}

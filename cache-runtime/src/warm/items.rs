//! What can be warmed: entries and pairs, from iterators and streams.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, stream};

use super::pairs::Warming;
use super::report::{WarmCause, Warmed};
use crate::expansion::{Entry, Source};
use crate::flow::{Absences, Binding, Call, Lease, Outcome, run};
use crate::function::ValueKind;

/// An iterator or a stream of [`WarmItem`]s. `Form` tells which, and is inferred.
#[diagnostic::on_unimplemented(
    message = "`warm` takes an iterator or a stream of entries, or of `(entry, result)` pairs",
    note = "the items and the cached function's future must be `Send`"
)]
pub trait WarmItems<'a, Form> {
    #[doc(hidden)]
    type Item: WarmItem<'a>;

    #[doc(hidden)]
    fn into_stream(self) -> stream::BoxStream<'a, Self::Item>;
}

pub enum Iterated {}
pub enum Streamed {}

impl<'a, I> WarmItems<'a, Iterated> for I
where
    I: IntoIterator<Item: WarmItem<'a>, IntoIter: Send + 'a>,
{
    type Item = I::Item;

    fn into_stream(self) -> stream::BoxStream<'a, I::Item> {
        Box::pin(stream::iter(self))
    }
}

impl<'a, S: Stream<Item: WarmItem<'a>> + Send + 'a> WarmItems<'a, Streamed> for S {
    type Item = S::Item;

    fn into_stream(self) -> stream::BoxStream<'a, S::Item> {
        Box::pin(self)
    }
}

/// An [`Entry`] or a [`BatchEntry`](crate::BatchEntry), alone or in a pair with what its `set` takes.
pub trait WarmItem<'a>: Sized + Send + 'a {
    #[doc(hidden)]
    const CONCURRENCY: usize;

    #[doc(hidden)]
    const BATCH_SIZE: usize;

    #[doc(hidden)]
    fn warm(batch: Vec<Self>, context: &Context) -> BoxFuture<'a, Outcomes>;
}

/// These two keep the flow's types out of the public trait.
pub struct Context(pub(super) Arc<Warming>);

pub struct Outcomes(pub(super) Vec<Warmed>);

impl<'a, S: Source<Flow: Send> + Send + 'a> WarmItem<'a> for Entry<S> {
    const CONCURRENCY: usize = 16;
    const BATCH_SIZE: usize = 1;

    fn warm(batch: Vec<Self>, _: &Context) -> BoxFuture<'a, Outcomes> {
        Box::pin(async move {
            let mut outcomes = Vec::new();
            for entry in batch {
                let loaded = AssertUnwindSafe(load(entry)).catch_unwind().await;
                let warmed = loaded.unwrap_or(Err(Warmed::Failed(WarmCause::Panic)));
                outcomes.push(warmed.err().unwrap_or(Warmed::Stored));
            }
            Outcomes(outcomes)
        })
    }
}

async fn load<S: Source>(entry: Entry<S>) -> Result<(), Warmed> {
    let key = to_cache(entry.bind_to_load().ok())?;
    let kind = key.cache.hooks().kind;
    let lease = lease(key).await?;
    let (lease, value) = entry.load(lease).await.ok_or(Warmed::Failed(WarmCause::Load))?;
    let is_error = kind(&*value) == ValueKind::Error;
    lease.fill([value].into(), Absences::Sure).await;
    if is_error { Err(Warmed::Failed(WarmCause::Load)) } else { Ok(()) }
}

/// An entry's key, if it is to be cached.
pub(super) fn to_cache(key: Option<Binding>) -> Result<Binding, Warmed> {
    let key = key.ok_or(Warmed::Skipped)?;
    match (key.is_keyed, key.is_cached()) {
        (false, _) => Err(Warmed::Failed(WarmCause::Key)),
        (true, false) => Err(Warmed::Skipped),
        (true, true) => Ok(key),
    }
}

/// Goes the way of a refresh, which callers never wait for at a guard, up to the load.
fn lease(Binding { cache, target, .. }: Binding) -> BoxFuture<'static, Result<Lease, Warmed>> {
    Box::pin(async {
        let mut call = Call::refresh(cache, [target]).ok_or(Warmed::Skipped)?;
        run(&mut call).await;
        Lease::of(call).map_err(|mut call| without_load(call.outcome()))
    })
}

pub(super) fn without_load(outcome: Option<Outcome>) -> Warmed {
    match outcome {
        Some(Outcome::Error(_)) => Warmed::Failed(WarmCause::Load),
        Some(Outcome::Refused(why)) => Warmed::Failed(WarmCause::Refused(why)),
        Some(Outcome::Hit(..) | Outcome::Loaded(_)) | None => Warmed::Skipped,
    }
}

impl<'a, S, Output> WarmItem<'a> for (Entry<S>, Output)
where
    S: Source<Output = Output> + Send + 'a,
    Output: Send + 'static,
{
    const CONCURRENCY: usize = 1024;
    const BATCH_SIZE: usize = 256;

    fn warm(batch: Vec<Self>, context: &Context) -> BoxFuture<'a, Outcomes> {
        let bound = batch.into_iter().map(|(entry, output)| {
            Ok((
                to_cache(entry.bind_to_load().ok())?,
                entry.value_of(output).ok_or(Warmed::Failed(WarmCause::Load))?,
            ))
        });
        context.0.clone().store(bound.collect()).map(Outcomes).boxed()
    }
}

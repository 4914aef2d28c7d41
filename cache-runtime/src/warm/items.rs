//! What can be warmed: entries and pairs, from iterators and streams.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, stream};

use crate::call::{Entry, Source};
use crate::load::{Receipt, WarmCause, Warmed, Watch};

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

/// An [`Entry`], or a pair of one and what its function would return.
pub trait WarmItem<'a>: Sized + Send + 'a {
    #[doc(hidden)]
    const CONCURRENCY: usize;

    #[doc(hidden)]
    const BATCH_SIZE: usize;

    #[doc(hidden)]
    fn warm(batch: Vec<Self>, context: &Context) -> BoxFuture<'a, Outcomes>;
}

/// These two keep the engine's types out of the public trait.
pub struct Context {
    pub(super) watch: Arc<Watch>,
}

pub struct Outcomes(pub(super) Vec<Warmed>);

impl<'a, S: Source<Flow: Send> + Send + 'a> WarmItem<'a> for Entry<S> {
    const CONCURRENCY: usize = 16;
    const BATCH_SIZE: usize = 1;

    fn warm(batch: Vec<Self>, _: &Context) -> BoxFuture<'a, Outcomes> {
        Box::pin(async move {
            let mut outcomes = Vec::new();
            for entry in batch {
                let loaded = AssertUnwindSafe(load(entry)).catch_unwind().await;
                outcomes.push(loaded.unwrap_or(Warmed::Failed(WarmCause::Panic)));
            }
            Outcomes(outcomes)
        })
    }
}

async fn load<S: Source>(entry: Entry<S>) -> Warmed {
    let Some(call) = entry.bind_to_load().ok() else { return Warmed::Skipped };
    // The output cannot tell: a stale value or a fallback may stand in for a failure.
    let receipt = Receipt::default();
    match call.begin_warming(receipt.clone()).await {
        Ok(warming) => drop(entry.run(warming.into_step()).await),
        Err(outcome) => return outcome,
    }
    receipt.get().cloned().unwrap_or(Warmed::Failed(WarmCause::Load))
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
            let call = entry.bind_to_load().map_err(|_| Warmed::Skipped)?;
            Ok((call, entry.value_of(output).ok_or(Warmed::Failed(WarmCause::Load))?))
        });
        context.watch.clone().store(bound.collect()).map(Outcomes).boxed()
    }
}

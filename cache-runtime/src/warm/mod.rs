//! Filling the cache before callers come.

mod batches;
mod items;
mod job;
#[cfg(feature = "test-util")]
mod memory;
mod offer;
mod pairs;
mod redis;
mod report;

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt};

pub(crate) use self::items::{Iterated, Streamed};
pub use self::items::{WarmItem, WarmItems};
pub use self::job::{WarmingJob, WarmingJobBuilder};
use self::pairs::Warming;
pub use self::report::{WarmCause, WarmFailure, WarmReport};

/// Loads [entries](crate::Entry), or stores pairs of an entry and its function's result.
///
/// `items` is an iterator or a stream, and is read only as fast as it is worked off. Keys that are
/// fresh, or being loaded, are skipped. A failure is counted, and the rest goes on. Loads wait at
/// their origin's limits, behind callers.
///
/// A pair is not stored if its key is invalidated after this future is first polled. An earlier
/// invalidation is not known, so let a stream run the query rather than fetching the rows first.
///
/// ```
/// # use cache_runtime::{cached, warm};
/// #[cached(entry = square_entry)]
/// async fn square(side: u64) -> u64 {
///     side * side
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// assert_eq!(warm((0..10).map(square_entry)).concurrency(4).await.stored, 10);
///
/// let report = warm((0..30).map(|side| (square_entry(side), side * side))).await;
/// assert_eq!((report.stored, report.skipped), (20, 10));
/// # }
/// ```
pub fn warm<'a, Form>(items: impl WarmItems<'a, Form>) -> Warm<'a> {
    let items = items.into_stream();
    let start: Start<'a> = Box::new(|options| Box::pin(run(items, options)));
    Warm { planned: Some((start, Options { concurrency: None, on_progress: None })), running: None }
}

/// The future of [`warm`], with its options. They have no effect once it has been polled.
#[must_use = "nothing is warmed unless this is awaited"]
pub struct Warm<'a> {
    planned: Option<(Start<'a>, Options<'a>)>,
    running: Option<BoxFuture<'a, WarmReport>>,
}

type Start<'a> = Box<dyn FnOnce(Options<'a>) -> BoxFuture<'a, WarmReport> + Send + 'a>;
type OnProgress<'a> = Box<dyn FnMut(&WarmReport) + Send + 'a>;

struct Options<'a> {
    concurrency: Option<usize>,
    on_progress: Option<OnProgress<'a>>,
}

impl<'a> Warm<'a> {
    /// How many items are in hand at once: by default 16 entries, or 1,024 pairs or entries of a batch function. Zero counts as 1.
    pub fn concurrency(mut self, items: usize) -> Self {
        if let Some((_, options)) = &mut self.planned {
            options.concurrency = Some(items.max(1));
        }
        self
    }

    /// Calls `observe` with the counts so far, after each entry, or each batch of entries or pairs.
    pub fn on_progress(mut self, observe: impl FnMut(&WarmReport) + Send + 'a) -> Self {
        if let Some((_, options)) = &mut self.planned {
            options.on_progress = Some(Box::new(observe));
        }
        self
    }
}

impl Future for Warm<'_> {
    type Output = WarmReport;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<WarmReport> {
        if let Some((start, options)) = self.planned.take() {
            self.running = Some(start(options));
        }
        self.running.as_mut().map_or(Poll::Pending, |running| running.as_mut().poll(context))
    }
}

impl fmt::Debug for Warm<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Warm").finish_non_exhaustive()
    }
}

async fn run<'a, Item: WarmItem<'a>>(
    items: impl Stream<Item = Item>,
    Options { concurrency, mut on_progress }: Options<'a>,
) -> WarmReport {
    let warming = items::Context(Arc::new(Warming::begin()));
    let concurrency = concurrency.unwrap_or(Item::CONCURRENCY);
    let batch_size = Item::BATCH_SIZE.min(concurrency);
    let mut position = 0;
    let batches = items.ready_chunks(batch_size).map(|batch| {
        let first = position;
        position += batch.len() as u64;
        let outcomes = Item::warm(batch, &warming);
        async move { (first, outcomes.await) }
    });
    let mut batches = pin!(batches.buffer_unordered(concurrency / batch_size));

    let mut report = WarmReport::default();
    while let Some((first, outcomes)) = batches.next().await {
        for (position, outcome) in (first..).zip(outcomes.0) {
            report.count(position, outcome);
        }
        if let Some(observe) = &mut on_progress {
            observe(&report);
        }
        // Without Redis nothing else here need ever wait.
        tokio::task::yield_now().await;
    }
    report
}

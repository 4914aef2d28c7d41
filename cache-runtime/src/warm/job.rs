//! Warming that repeats: at start-up, on a schedule, and when a hit rate falls.

use std::fmt;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::error::Error;
use crate::flow::Engine;
use crate::flow::scope::Scope;
use crate::function::registry;

const SAMPLE_EVERY: Duration = Duration::from_secs(10);
/// Fewer calls say nothing about a hit rate. They count towards the next sample.
const FEWEST_CALLS: u64 = 100;
const DEFAULT_REST: Duration = Duration::from_secs(60);

type Work = Box<dyn FnMut() -> BoxFuture<'static, ()> + Send>;

/// Says when a job runs. See [`Runtime::warming_job`](crate::Runtime::warming_job).
#[must_use = "the job does nothing until it is started"]
pub struct WarmingJobBuilder {
    engine: Arc<Engine>,
    work: Work,
    at_start: bool,
    period: Option<Duration>,
    bounds: Vec<(String, f64)>,
    rest: Duration,
}

impl WarmingJobBuilder {
    pub(crate) fn new(engine: Arc<Engine>, work: Work) -> Self {
        Self { engine, work, at_start: false, period: None, bounds: Vec::new(), rest: DEFAULT_REST }
    }

    /// Runs as soon as the job is started.
    pub fn at_start(self) -> Self {
        Self { at_start: true, ..self }
    }

    /// Runs when this long has passed since the job started, or its last run ended.
    pub fn every(self, period: Duration) -> Self {
        Self { period: Some(period), ..self }
    }

    /// Runs when the share of `function`'s calls that are hits falls below `bound`. It is judged
    /// every 10 s, once there have been 100 calls. This can be given for several functions.
    pub fn when_hit_rate_below(mut self, function: &str, bound: f64) -> Self {
        self.bounds.push((function.to_owned(), bound));
        self
    }

    /// How long after a run the hit rates are ignored; by default a minute.
    pub fn rest(self, rest: Duration) -> Self {
        Self { rest, ..self }
    }

    /// Starts the job on the current tokio runtime. It ends with the cache's runtime.
    ///
    /// # Errors
    ///
    /// If the job would never run, or a function, bound or period is impossible.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn start(self) -> Result<WarmingJob, Error> {
        let Self { engine, work, at_start, period, bounds, rest } = self;
        if !at_start && period.is_none() && bounds.is_empty() {
            return Err(invalid("", "it needs `at_start`, `every` or `when_hit_rate_below`"));
        }
        if period == Some(Duration::ZERO) {
            return Err(invalid(".every", "must be above zero"));
        }
        let bounds = bounds.iter().map(|(function, share)| Bound::new(function, *share));
        let bounds = bounds.collect::<Result<_, _>>()?;
        let (runs, counted) = watch::channel(0);
        let job = Schedule { engine: Arc::downgrade(&engine), work, period, bounds, rest, runs };
        let stop = CancellationToken::new();
        let work = stop.clone().run_until_cancelled_owned(job.keep_running(at_start));
        engine.tasks.spawn_on(&Handle::current(), work.map(drop));
        Ok(WarmingJob { runs: counted, stop })
    }
}

fn invalid(option: &str, problem: &str) -> Error {
    Error::Config { setting: format!("warming_job{option}"), problem: problem.to_owned() }
}

/// A job that has been started. Dropping this leaves it running.
#[derive(Clone, Debug)]
pub struct WarmingJob {
    runs: watch::Receiver<u64>,
    stop: CancellationToken,
}

impl WarmingJob {
    /// How many runs have ended.
    #[must_use]
    pub fn runs(&self) -> u64 {
        *self.runs.borrow()
    }

    /// Waits until the first run, or the job, has ended.
    pub async fn first_run(&self) {
        _ = self.runs.clone().wait_for(|&runs| runs > 0).await;
    }

    /// Ends the job, and drops a run that is under way.
    pub fn stop(&self) {
        self.stop.cancel();
    }
}

struct Schedule {
    /// Weak, so that a waiting job does not keep its runtime alive.
    engine: Weak<Engine>,
    work: Work,
    period: Option<Duration>,
    bounds: Vec<Bound>,
    rest: Duration,
    runs: watch::Sender<u64>,
}

impl Schedule {
    async fn keep_running(mut self, at_start: bool) {
        if at_start {
            self.run().await;
        }
        while self.period.is_some() || !self.bounds.is_empty() {
            let rest = if *self.runs.borrow() == 0 { Duration::ZERO } else { self.rest };
            tokio::select! {
                () = sleep(self.period.unwrap_or_default()), if self.period.is_some() => {}
                () = low_hit_rate(&self.engine, &mut self.bounds, rest) => {}
            }
            self.run().await;
        }
    }

    async fn run(&mut self) {
        let Some(engine) = self.engine.upgrade() else { return };
        let work = &mut self.work;
        let work = AssertUnwindSafe(async move { work().await }).catch_unwind();
        if Scope::on(engine).around(work).await.is_err() {
            tracing::error!("a warming job panicked");
        }
        self.runs.send_modify(|runs| *runs += 1);
    }
}

async fn low_hit_rate(engine: &Weak<Engine>, bounds: &mut [Bound], rest: Duration) {
    if bounds.is_empty() {
        return pending().await;
    }
    sleep(rest).await;
    let counts = |bound: &Bound| Counts::of(engine, bound.function);
    for bound in &mut *bounds {
        bound.judged = counts(bound);
    }
    loop {
        sleep(SAMPLE_EVERY).await;
        if bounds.iter_mut().any(|bound| bound.is_broken(counts(bound))) {
            return;
        }
    }
}

struct Bound {
    function: usize,
    share: f64,
    judged: Counts,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    hits: u64,
    calls: u64,
}

impl Counts {
    fn of(engine: &Weak<Engine>, function: usize) -> Self {
        let Some(engine) = engine.upgrade() else { return Self::default() };
        let stats = engine.local.functions[function].stats(engine.local.clock.now());
        // No warming would turn a key that the filter denies into a hit.
        let misses = stats.misses.saturating_sub(stats.filtered);
        Self { hits: stats.hits(), calls: stats.hits() + misses }
    }
}

impl Bound {
    fn new(function: &str, share: f64) -> Result<Self, Error> {
        if !(share > 0.0 && share <= 1.0) {
            return Err(invalid(".when_hit_rate_below", "must be above 0, and at most 1"));
        }
        Ok(Self { function: registry::resolve(function)?, share, judged: Counts::default() })
    }

    #[expect(clippy::cast_precision_loss, reason = "a rate needs no more")]
    fn is_broken(&mut self, now: Counts) -> bool {
        let calls = now.calls.saturating_sub(self.judged.calls);
        if calls < FEWEST_CALLS {
            return false;
        }
        let hits = now.hits.saturating_sub(std::mem::replace(&mut self.judged, now).hits);
        (hits as f64) < self.share * calls as f64
    }
}

impl fmt::Debug for WarmingJobBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("WarmingJobBuilder").finish_non_exhaustive()
    }
}

//! The load step: one run of the body, for all the keys that a call may load.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use tokio::time::{Instant, Sleep, sleep};
use tracing::{Instrument, Span};

use super::call::{Call, at};
use super::fill::{Began, fill};
use super::flight::{Role, Stage};
use super::lookup::{Lookup, Next};
use super::nesting::{Enclosing, WaitNode};
use super::outcome::{Failure, Loader, Outcome, OwnError};
use super::scope;
use crate::error::Error;
use crate::function::Value;
use crate::guard::{Rejected, Verdict};

pub(super) struct Load {
    pub(super) call: Call,
    began: Began,
    /// What the body passes on to the cached functions that it calls.
    inner: Enclosing,
    /// When the body started, until it has ended.
    running_since: OnceLock<Instant>,
}

/// What a body runs in.
pub(super) struct Surroundings {
    enclosing: Enclosing,
    span: Span,
    timeout: Option<Pin<Box<Sleep>>>,
}

impl Surroundings {
    /// Those of the caller, for a body that is no load.
    pub(super) fn unchanged() -> Self {
        Self { enclosing: Enclosing::current(), span: Span::none(), timeout: None }
    }

    /// Runs `body`, unless it outlasts the function's `timeout`. Each function compiles this anew.
    pub(super) fn around<F: Future>(
        self,
        body: F,
    ) -> impl Future<Output = Result<F::Output, Rejected>> {
        let Self { enclosing, span, mut timeout } = self;
        let mut body = Box::pin(enclosing.scope(body).instrument(span));
        poll_fn(move |context| match body.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => poll_timeout(&mut timeout, context).map(Err),
        })
    }
}

fn poll_timeout(
    timeout: &mut Option<Pin<Box<Sleep>>>,
    context: &mut Context<'_>,
) -> Poll<Rejected> {
    let ended = timeout.as_mut().map_or(Poll::Pending, |sleep| sleep.as_mut().poll(context));
    ended.map(|()| Rejected::timed_out())
}

impl Load {
    pub(super) fn begin(mut call: Call) -> Box<Self> {
        let Call { cache, enclosing, lookups, permit } = &mut call;
        let began = Began { tick: cache.tick(), at: cache.now() };
        let takeover = began.at + cache.engine.config.refresh.takeover_after;
        let mut node = None::<Arc<WaitNode>>;
        for lookup in at(lookups, Next::Load).filter(|lookup| lookup.role() != Role::Bystander) {
            lookup.seat.set_stage(Stage::Loading { began: began.tick, takeover });
            lookup.seat.flight.node().wait_for(node.get_or_insert_default());
        }
        let held =
            permit.as_ref().map_or_else(|| enclosing.held.nested(), |it| enclosing.held.with(it));
        let inner = Enclosing { held, node: node.or_else(|| enclosing.node.clone()) };
        Box::new(Self { call, began, inner, running_since: OnceLock::new() })
    }

    /// Counts the run of the body that begins now.
    pub(super) fn start_body(&self) -> Surroundings {
        let Call { cache, lookups, .. } = &self.call;
        cache.counters().loads.add(1);
        self.running_since.get_or_init(Instant::now);
        let mut loading = lookups.iter().filter(|lookup| lookup.next == Next::Load);
        let can_time_out = cache.hooks().refusable || loading.all(Lookup::is_unawaited);
        let timeout = cache.policy().timeout.filter(|_| can_time_out && !scope::in_transaction());
        Surroundings {
            enclosing: self.inner.clone(),
            span: tracing::info_span!("cache.load", function = &*cache.function().name),
            timeout: timeout.map(|timeout| Box::pin(sleep(timeout))),
        }
    }

    /// Runs `loader`'s body, and ends the load with its result. An error that nothing stands in for
    /// comes back.
    pub(super) async fn run_to_end(&mut self, loader: &dyn Loader) -> Result<(), OwnError> {
        match self.start_body().around(loader.load()).await {
            Ok(Ok(value)) => _ = self.fill(value).await,
            Ok(Err((error, failure))) => return self.fail(&failure).map(drop).ok_or(error),
            Err(why) => self.time_out(&why),
        }
        Ok(())
    }

    pub(super) async fn fill(&mut self, value: Value) -> Result<(), Error> {
        self.end_body(Verdict::Success);
        fill(&mut self.call, self.began, [value]).await
    }

    /// Ends a load that gave an error. Returns a stale value if one stands in for it.
    pub(super) fn fail(&mut self, failure: &Failure) -> Option<Value> {
        self.end_body(failure.verdict);
        let Call { cache, lookups, .. } = &mut self.call;
        cache.counters().load_failures.add(1);
        for lookup in at(lookups, Next::Load) {
            lookup.set_back(cache, self.began.tick, failure.shared.as_ref());
            lookup.fail(cache, failure.shared.clone().map(Outcome::Error));
        }
        match &lookups[0].outcome {
            Some(Outcome::Loaded(stand_in)) => Some(stand_in.clone()),
            _ => None,
        }
    }

    pub(super) fn time_out(&mut self, why: &Rejected) {
        self.end_body(Verdict::Failure);
        let Call { cache, lookups, .. } = &mut self.call;
        cache.counters().count_refusal(why);
        for lookup in at(lookups, Next::Load) {
            lookup.set_back(cache, self.began.tick, None);
            if cache.hooks().refusable {
                lookup.fail(cache, Some(Outcome::Refused(why.clone())));
            } else {
                // Callers that wait for it have no result for a refusal.
                lookup.give_way();
            }
        }
    }

    /// Frees the permit, and notes how long the body ran.
    fn end_body(&mut self, verdict: Verdict) {
        if let Some(took) = self.running_since.take().map(|since| since.elapsed()) {
            let cache = &self.call.cache;
            cache.function().load_time.record(took);
            #[cfg(feature = "metrics")]
            cache.engine.metrics.record_load(&cache.function().name, took);
        }
        if let Some(permit) = self.call.permit.take() {
            permit.finish(verdict);
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.end_body(Verdict::Failure);
        }
    }
}

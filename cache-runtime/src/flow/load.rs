//! The load step: one run of the body, for all the keys that a call may load.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use tokio::time::{Instant, Sleep, sleep};
use tracing::Span;

use super::cache::Cache;
use super::call::{Call, at};
use super::fill::{Absences, Began, fill};
use super::flight::{Role, Stage};
use super::inputs::{Basis, Inputs, Quality, Used};
use super::lookup::{Lookup, Next};
use super::nesting::{Enclosing, Interest, WaitNode};
use super::outcome::{Cause, Failure, Loader, Outcome, OwnError, Unasked, Values};
use super::scope;
use crate::error::Error;
use crate::function::Strategy;
use crate::guard::{Rejected, Verdict};
use crate::store::Effect;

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
        mut self,
        body: F,
    ) -> impl Future<Output = Result<F::Output, Rejected>> {
        let mut body = Box::pin(body);
        poll_fn(move |context| {
            let mut polled = Poll::Pending;
            self.run_inside(&mut || polled = body.as_mut().poll(context));
            match polled {
                Poll::Ready(output) => Poll::Ready(Ok(output)),
                Poll::Pending => self.poll_timeout(context).map(Err),
            }
        })
    }

    fn run_inside(&mut self, poll: &mut dyn FnMut()) {
        let _inside = (self.span.enter(), self.enclosing.enter());
        poll();
    }

    fn poll_timeout(&mut self, context: &mut Context<'_>) -> Poll<Rejected> {
        let ended = self.timeout.as_mut().map_or(Poll::Pending, |it| it.as_mut().poll(context));
        ended.map(|()| Rejected::timed_out())
    }
}

/// Runs a body so that the cached functions which it calls only run theirs.
pub(crate) async fn uncached<F: Future>(body: F) -> F::Output {
    let mut surroundings = Surroundings::unchanged();
    surroundings.enclosing.interest = Interest::Uncached;
    surroundings.around(body).await.expect("it has no timeout")
}

impl Load {
    pub(super) fn begin(mut call: Call) -> Box<Self> {
        call.hold_back_waiting();
        let Call { cache, enclosing, lookups, permit } = &mut call;
        let local = &cache.engine.local;
        let watch = cache.hooks().tags_from.as_ref().map(|_| local.floors.watch(&local.ticker));
        let began = Began { tick: cache.tick(), at: cache.now(), watch };
        let takeover = began.at + cache.engine.config.refresh.takeover_after;
        let mut node = None::<Arc<WaitNode>>;
        for lookup in at(lookups, Next::Load).filter(|lookup| lookup.role() != Role::Bystander) {
            lookup.seat.set_stage(Stage::Loading { began: began.tick, takeover });
            lookup.seat.flight.node().wait_for(node.get_or_insert_default());
        }
        let held =
            permit.as_ref().map_or_else(|| enclosing.held.nested(), |it| enclosing.held.with(it));
        // A value that is not kept depends on nothing, unless a load is made from it.
        let interest = if node.is_some() || enclosing.inputs().is_some() {
            Interest::Inputs(Arc::default())
        } else {
            enclosing.interest.clone()
        };
        let inner = Enclosing { held, node: node.or_else(|| enclosing.node.clone()), interest };
        Box::new(Self { call, began, inner, running_since: OnceLock::new() })
    }

    /// Counts the run of the body that begins now.
    pub(super) fn start_body(&self) -> Surroundings {
        let cache = &self.call.cache;
        cache.counters().loads.add(1);
        self.running_since.get_or_init(Instant::now);
        let can_time_out = cache.hooks().refusable || self.call.loading().all(Lookup::is_unawaited);
        let timeout = cache.policy().timeout.filter(|_| can_time_out && !scope::in_transaction());
        Surroundings {
            enclosing: self.inner.clone(),
            span: tracing::info_span!("cache.load", function = &*cache.function().name),
            timeout: timeout.map(|timeout| Box::pin(sleep(timeout))),
        }
    }

    /// Runs `loader`'s body, and ends the load with its result. An error that nothing stands in for
    /// comes back.
    pub(super) async fn run_to_end(
        &mut self,
        loader: &dyn Loader,
    ) -> Result<Option<Unasked>, OwnError> {
        let ids: Vec<_> = self.call.loading().filter_map(|it| it.target.id.clone()).collect();
        match self.start_body().around(loader.load(&ids)).await {
            Ok(Ok(made)) => {
                let unasked = made.unasked;
                _ = self.fill(made.values, Absences::beside(unasked.as_ref())).await;
                return Ok(unasked);
            }
            Ok(Err((error, failure))) => return self.fail(&failure).then_some(None).ok_or(error),
            Err(why) => self.time_out(&why),
        }
        Ok(None)
    }

    /// Stores a value for each key that it loads.
    pub(super) async fn fill(&mut self, values: Values, absences: Absences) -> Result<(), Error> {
        self.end_body(Verdict::Success);
        let used = self.used();
        fill(&mut self.call, (&self.began, used), values, absences).await
    }

    /// The call, for the keys that it has left. It may wait for those, and so must hold no lease.
    pub(super) fn into_call(mut self) -> Call {
        self.call.release_idle_claims();
        self.call.split_off(|_| true)
    }

    fn used(&self) -> Used {
        self.inner.inputs().map(|inputs| Inputs::take(inputs)).unwrap_or_default()
    }

    /// Ends a load that gave an error. True if a stale value stands in for each of the call's own keys.
    pub(super) fn fail(&mut self, failure: &Failure) -> bool {
        self.end_body(if failure.cause == Cause::Outage {
            Verdict::Failure
        } else {
            Verdict::Success
        });
        let used = self.used();
        let Call { cache, lookups, .. } = &mut self.call;
        cache.counters().load_failures.add(1);
        let mut is_covered = true;
        for lookup in at(lookups, Next::Load) {
            let basis = used.clone().into_basis(&lookup.target);
            lookup.basis = Basis { quality: Quality::Makeshift, ..basis };
            if failure.cause == Cause::Gone && lookup.role() != Role::Bystander {
                drop_old_value(lookup, cache);
            }
            // A pin's arguments may be what has failed, and a caller's may do better.
            let is_pinned =
                lookup.role() == Role::Refresh && cache.policy().strategy == Strategy::NeverExpire;
            let shared = failure.shared.as_ref().filter(|_| !is_pinned);
            lookup.set_back(cache, self.began.tick, shared);
            lookup.fail(cache, shared.cloned().map(Outcome::Error));
            is_covered &=
                lookup.place.is_none() || matches!(lookup.outcome, Some(Outcome::Loaded(_)));
        }
        is_covered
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

/// For a row that is gone. A key that had no value costs the fleet no message.
fn drop_old_value(lookup: &mut Lookup, cache: &Cache) {
    cache.instance.pins.unpin(lookup.target.key());
    if lookup.last_read.record.take().is_some() || lookup.role() == Role::Replacement {
        cache.engine.invalidator.owe(&lookup.target.at.change(Effect::Drop));
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.end_body(Verdict::Failure);
        }
    }
}

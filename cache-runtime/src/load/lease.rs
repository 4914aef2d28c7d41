//! The right to load a key, and what becomes of the load's result.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::cache::Outcome;
use super::flight::{Ending, Role, Stage};
use super::nesting::Enclosing;
use super::renewal::Renewal;
use super::run::Run;
use super::site::Site;
use super::{Answer, Failure, Step, Warmed, context};
use crate::clock::Moment;
use crate::error::Error;
use crate::function::{Kind, Value};
use crate::guard::{Held, Permit, Rejected, Verdict};
use crate::local::Tick;
use crate::store::{Effect, Grant};

/// The right to run a function's body. If it is dropped, the next waiter gets it at once.
pub struct Lease(pub(super) Box<Load>);

pub(super) struct Load {
    pub(super) site: Arc<Site>,
    /// Absent where the result is not to be cached.
    pub(super) run: Option<Run>,
    pub(super) grant: Option<(Grant, Renewal)>,
    permit: Option<Permit>,
    pub(super) began: Tick,
    pub(super) began_at: Moment,
    /// When the body started, until it has ended.
    running_since: Option<Instant>,
    purpose: Purpose,
    enclosing: Enclosing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The value was missing or due.
    Fill,
    /// `refresh`: the result also invalidates every other value of the key.
    Reload,
    /// `set`: as `Reload`, with no body to run.
    Set,
}

impl Site {
    /// Passes the guard, for a load that asks for no lease.
    pub(super) async fn pass_guard(&self, held: &Held) -> Result<Option<Permit>, Rejected> {
        let Some(origin) = self.origin() else { return Ok(None) };
        let passed = async {
            let mut permit = origin.admit(self.caller_patience(), held).await?;
            permit.pace().await.map(|()| Some(permit))
        };
        passed.await.inspect_err(|why| self.count_refusal(why))
    }
}

impl Lease {
    pub(super) fn new(
        run: Run,
        grant: Option<(Grant, Renewal)>,
        permit: Option<Permit>,
        purpose: Purpose,
    ) -> Self {
        let site = run.site.clone();
        let (began, began_at) = (site.tick(), site.now());
        let takeover = began_at + site.engine.config.refresh.takeover_after;
        run.seat.set_stage(Stage::Loading { began, takeover });
        let waits = Some(run.seat.flight.waits().clone());
        let enclosing = Enclosing { waits, ..run.enclosing.clone() };
        let running_since = (purpose != Purpose::Set).then(Instant::now);
        Self(Box::new(Load {
            site,
            run: Some(run),
            grant,
            permit,
            began,
            began_at,
            running_since,
            purpose,
            enclosing,
        }))
    }

    /// The step of a call that only runs its body: behind the guard, unless in a transaction.
    pub(super) async fn uncached(site: Arc<Site>) -> Step {
        site.counters().misses.add(1);
        let enclosing = Enclosing::current();
        let permit = match context::transaction() {
            Some(_) => None,
            None => match site.pass_guard(&enclosing.held).await {
                Ok(permit) => permit,
                Err(why) => return Step::Done(Answer::Refused(why)),
            },
        };
        let (began, running_since, purpose) = (Tick::FIRST, Some(Instant::now()), Purpose::Fill);
        let load = Load {
            site,
            run: None,
            grant: None,
            permit,
            began,
            began_at: Moment::PAST,
            running_since,
            purpose,
            enclosing,
        };
        Step::Missing(Self(Box::new(load)))
    }

    /// Runs the body in this task.
    ///
    /// # Errors
    ///
    /// If it outlasts the function's `timeout`.
    pub fn run<F: Future>(
        &self,
        body: F,
    ) -> impl Future<Output = Result<F::Output, Rejected>> + use<F> {
        let (enclosing, timeout, span) = self.begin();
        let body = enclosing.scope(body).instrument(span);
        async move {
            tokio::select! {
                biased;
                output = body => Ok(output),
                () = time_out(timeout) => Err(Rejected::timed_out()),
            }
        }
    }

    fn begin(&self) -> (Enclosing, Option<Duration>, Span) {
        let Load { site, run, permit, enclosing, .. } = &*self.0;
        site.counters().loads.add(1);
        let held = match permit {
            Some(permit) => enclosing.held.with(permit),
            None => enclosing.held.nested(),
        };
        let is_refresh = run.as_ref().is_some_and(|run| run.role() == Role::Refresh);
        let can_time_out = site.cache.hooks.refusable || (is_refresh && site.loads_in_background());
        let timeout =
            site.policy().timeout.filter(|_| can_time_out && context::transaction().is_none());
        let span = tracing::info_span!("cache.load", function = &*site.family().name);
        (Enclosing { held, waits: enclosing.waits.clone() }, timeout, span)
    }

    /// Stores the value that the body made, and hands it to those who wait.
    #[must_use]
    pub fn store(self, value: Value) -> BoxFuture<'static, ()> {
        // A call does not fail with the store, which replays what it is owed.
        Box::pin(async move { _ = self.fill(value).await })
    }

    /// Ends a load that gave an error. Returns a stale value if one stands in for it.
    #[must_use]
    pub fn fail(self, failure: Failure) -> Option<Value> {
        self.0.site.counters().load_failures.add(1);
        let began = self.0.began;
        let run = self.give_up(failure.verdict)?;
        run.set_back(began, failure.shared.as_ref());
        let stand_in = run.stand_in();
        if stand_in.is_none() {
            run.seat.end(match failure.shared {
                Some(error) => Ending::Shared(Outcome::Error(error), run.site.tick()),
                None => Ending::Failed,
            });
        }
        stand_in
    }

    /// Ends a load that timed out. Returns a stale value if one stands in for it.
    #[must_use]
    pub fn refuse(self, why: Rejected) -> Option<Value> {
        self.0.site.count_refusal(&why);
        let began = self.0.began;
        let run = self.give_up(Verdict::Failure)?;
        run.set_back(began, None);
        if !run.site.cache.hooks.refusable {
            return None;
        }
        match run.end_with(Outcome::Refused(why)) {
            Outcome::Loaded(value) => Some(value),
            _ => None,
        }
    }

    /// Frees the permit and the lease. Returns the run, unless its caller must see the failure.
    fn give_up(mut self, verdict: Verdict) -> Option<Run> {
        self.0.finish(verdict);
        self.0.run.take().filter(|_| self.0.purpose == Purpose::Fill)
    }

    pub(super) async fn fill(mut self, value: Value) -> Result<(), Error> {
        let site = self.0.site.clone();
        let kind = (site.cache.hooks.kind)(&*value);
        self.0.finish(Verdict::Success);
        let Some(run) = self.0.run.take() else { return Ok(()) };
        let purpose = self.0.purpose;
        if kind == Kind::Error {
            run.set_back(self.0.began, None);
            run.seat.end(Ending::Failed);
            return match purpose {
                Purpose::Set => site.engine.invalidate(site.change(Effect::Drop)).await,
                Purpose::Fill | Purpose::Reload => Ok(()),
            };
        }

        // Whoever comes after this judges the value's age itself, since settling can take long.
        let ended = site.tick();
        let (mut known, write) = site.wrap(value, kind, self.0.filling(&run));
        let view = self.0.grant.as_ref().map(|(grant, _)| grant.claim.view);
        let as_of = if self.0.settle(&run, &mut known, write).await { ended } else { self.0.began };
        run.recover();
        run.receipt.iter().for_each(|receipt| _ = receipt.set(Warmed::Stored));
        run.seat.end(Ending::Shared(Outcome::Loaded(known.value), as_of));
        let sent = match purpose {
            Purpose::Fill => Ok(()),
            Purpose::Reload | Purpose::Set => {
                site.engine.invalidate(site.change(Effect::KeepOnly(known.revision))).await
            }
        };
        if let (Some(store), Some(view)) = (site.store(), view) {
            store.stored(&site.address, view);
        }
        sent
    }
}

async fn time_out(timeout: Option<Duration>) {
    match timeout {
        Some(timeout) => Box::pin(tokio::time::sleep(timeout)).await,
        None => std::future::pending().await,
    }
}

impl Load {
    fn finish(&mut self, verdict: Verdict) {
        if let Some(since) = self.running_since.take() {
            self.site.time_load(since.elapsed());
        }
        if let Some(permit) = self.permit.take() {
            permit.finish(verdict);
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.finish(Verdict::Failure);
        }
    }
}

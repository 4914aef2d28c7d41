//! What generated code holds while it runs the body.

use std::sync::{Arc, mpsc};

use futures_util::future::BoxFuture;

use super::background;
use super::call::Call;
use super::fill::Absences;
use super::load::{Load, Surroundings};
use super::lookup::Next;
use super::outcome::{Failure, Loader, Made, Outcome, OwnError, OwnedId, Unasked, Values};
use crate::function::Value;
use crate::guard::Rejected;

/// The right to run a function's body. If it is dropped, the next waiter gets it at once.
pub struct Lease(Right);

enum Right {
    Load(Box<Load>),
    /// To run it with no cache, guard or timeout around it.
    Bare,
    /// Only to hand over its [`Loader`], which nothing but generated code can make.
    HandOver(mpsc::Sender<Arc<dyn Loader>>),
}

/// What is left of a lease once its body has run in the background.
pub(super) enum Spawned {
    Load(Box<Load>),
    Bare(Values),
}

impl Lease {
    pub(crate) const BARE: Self = Self(Right::Bare);

    /// The lease of a call that has been run, if it has keys to load.
    #[expect(clippy::result_large_err, reason = "most calls come back, and a box would cost each")]
    pub(crate) fn of(call: Call) -> Result<Self, Call> {
        if call.has(Next::Load) { Ok(Self(Right::Load(Load::begin(call)))) } else { Err(call) }
    }

    /// The loader that `flow` would spawn, if it had a lease. The body does not run.
    pub(crate) fn loader_of(flow: impl FnOnce(Self)) -> Option<Arc<dyn Loader>> {
        let (sender, loader) = mpsc::channel();
        flow(Self(Right::HandOver(sender)));
        loader.try_recv().ok()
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
        self.surroundings().around(body)
    }

    fn surroundings(&self) -> Surroundings {
        self.load().map_or_else(Surroundings::unchanged, Load::start_body)
    }

    /// Runs the body in a task of its own, which finishes even if the caller leaves.
    #[must_use]
    pub fn spawn(self, loader: impl Loader) -> BoxFuture<'static, Result<Outcome, OwnError>> {
        self.spawn_for_one(Arc::new(loader))
    }

    fn spawn_for_one(
        self,
        loader: Arc<dyn Loader>,
    ) -> BoxFuture<'static, Result<Outcome, OwnError>> {
        Box::pin(async move {
            match self.spawn_for(&[], loader).await? {
                (Spawned::Load(mut load), _) => Ok(load.call.take_outcome()),
                (Spawned::Bare(mut values), _) => Ok(Outcome::Loaded(values.remove(0))),
            }
        })
    }

    /// A bare run has no keys to take its `ids` from.
    pub(super) async fn spawn_for(
        self,
        ids: &[Arc<OwnedId>],
        loader: Arc<dyn Loader>,
    ) -> Result<(Spawned, Option<Unasked>), OwnError> {
        match self.0 {
            Right::Load(load) => {
                let (load, ended) = background::load(load, loader).await;
                Ok((Spawned::Load(load), ended?))
            }
            Right::Bare => {
                let Made { values, unasked } =
                    loader.load(ids).await.map_err(|(error, _)| error)?;
                Ok((Spawned::Bare(values), unasked))
            }
            Right::HandOver(to) => {
                _ = to.send(loader);
                std::future::pending().await
            }
        }
    }

    /// Stores the values that the body made, and hands them to those who wait.
    pub(crate) fn fill(self, values: Values, absences: Absences) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            if let Some(mut load) = self.into_load() {
                // A call does not fail with the store, which replays what it is owed.
                _ = load.fill(values, absences).await;
            }
        })
    }

    /// Ends a load that gave an error. Returns a stale value if one stands in for it.
    pub(crate) fn fail(self, failure: &Failure) -> Option<Value> {
        let mut load = self.into_load()?;
        match load.fail(failure).then(|| load.call.take_outcome())? {
            Outcome::Loaded(stand_in) => Some(stand_in),
            _ => None,
        }
    }

    /// Ends a load that has timed out.
    pub(crate) fn time_out(self, why: Rejected) -> Outcome {
        let outcome = self.into_load().and_then(|mut load| {
            load.time_out(&why);
            load.call.outcome()
        });
        outcome.unwrap_or(Outcome::Refused(why))
    }

    pub(super) fn load(&self) -> Option<&Load> {
        if let Right::Load(load) = &self.0 { Some(load) } else { None }
    }

    pub(super) fn into_load(self) -> Option<Box<Load>> {
        if let Right::Load(load) = self.0 { Some(load) } else { None }
    }
}

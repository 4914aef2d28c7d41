//! What generated code holds while it runs the body.

use std::sync::{Arc, mpsc};

use futures_util::future::BoxFuture;

use super::background;
use super::call::Call;
use super::load::{Load, Surroundings};
use super::lookup::Next;
use super::outcome::{Failure, Loader, Outcome, OwnError};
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
        if let Right::Load(load) = &self.0 { load.start_body() } else { Surroundings::unchanged() }
    }

    /// Runs the body in a task of its own, which finishes even if the caller leaves.
    #[must_use]
    pub fn spawn(self, loader: impl Loader) -> BoxFuture<'static, Result<Outcome, OwnError>> {
        self.spawn_erased(Arc::new(loader))
    }

    fn spawn_erased(
        self,
        loader: Arc<dyn Loader>,
    ) -> BoxFuture<'static, Result<Outcome, OwnError>> {
        Box::pin(async move {
            match self.0 {
                Right::Load(load) => background::load(load, loader).await,
                Right::Bare => loader.load().await.map(Outcome::Loaded).map_err(|(error, _)| error),
                Right::HandOver(to) => {
                    _ = to.send(loader);
                    std::future::pending().await
                }
            }
        })
    }

    /// Stores the value that the body made, and hands it to those who wait.
    pub(crate) fn fill(self, value: Value) -> BoxFuture<'static, Outcome> {
        Box::pin(async move {
            if let Some(mut load) = self.into_load() {
                // A call does not fail with the store, which replays what it is owed.
                _ = load.fill(value.clone()).await;
            }
            Outcome::Loaded(value)
        })
    }

    /// Ends a load that gave an error. Returns a stale value if one stands in for it.
    pub(crate) fn fail(self, failure: &Failure) -> Option<Value> {
        self.into_load()?.fail(failure)
    }

    /// Ends a load that has timed out.
    pub(crate) fn time_out(self, why: Rejected) -> Outcome {
        let outcome = self.into_load().and_then(|mut load| {
            load.time_out(&why);
            load.call.outcome()
        });
        outcome.unwrap_or(Outcome::Refused(why))
    }

    fn into_load(self) -> Option<Box<Load>> {
        if let Right::Load(load) = self.0 { Some(load) } else { None }
    }
}

//! What generated code holds while it runs the body.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::background;
use super::call::Call;
use super::load::{Load, Surroundings};
use super::lookup::Next;
use super::outcome::{Failure, Loader, Outcome, OwnError};
use crate::function::Value;
use crate::guard::Rejected;

/// The right to run a function's body. If it is dropped, the next waiter gets it at once.
pub struct Lease(Option<Box<Load>>);

impl Lease {
    /// For a body that runs with no cache, guard or timeout around it.
    pub(crate) const BARE: Self = Self(None);

    /// The lease of a call that has been run, if it has keys to load.
    pub(crate) fn of(call: Call) -> Result<Self, Call> {
        if call.has(Next::Load) { Ok(Self(Some(Load::begin(call)))) } else { Err(call) }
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
        self.0.as_deref().map_or_else(Surroundings::unchanged, Load::start_body).around(body)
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
            let Some(load) = self.0 else {
                return loader.load().await.map(Outcome::Loaded).map_err(|(error, _)| error);
            };
            background::load(load, loader).await
        })
    }

    /// Stores the value that the body made, and hands it to those who wait.
    pub(crate) fn fill(self, value: Value) -> BoxFuture<'static, Outcome> {
        Box::pin(async move {
            let Some(mut load) = self.0 else { return Outcome::Loaded(value) };
            // A call does not fail with the store, which replays what it is owed.
            _ = load.fill(value.clone()).await;
            Outcome::Loaded(value)
        })
    }

    /// Ends a load that gave an error. Returns a stale value if one stands in for it.
    pub(crate) fn fail(self, failure: &Failure) -> Option<Value> {
        self.0?.fail(failure)
    }

    /// Ends a load that has timed out.
    pub(crate) fn time_out(self, why: Rejected) -> Outcome {
        let outcome = self.0.and_then(|mut load| {
            load.time_out(&why);
            load.call.outcome()
        });
        outcome.unwrap_or(Outcome::Refused(why))
    }
}

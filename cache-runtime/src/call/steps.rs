//! The engine's steps as an expansion matches on them, with one more way through: the body alone.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};

use super::owned::Loader;
use crate::function::Value;
use crate::guard::Rejected;
use crate::load::{self, Answer, Step};

/// A call that process memory did not answer.
pub enum Call {
    Cached(BoxFuture<'static, Step>),
    /// `Entry::uncached`.
    Uncached,
}

/// The next step under `mutex`.
pub enum Mutex {
    /// Return this: it was cached, or another caller's load ended with it.
    Fresh(Answer),
    /// Load, and store.
    Missing(Lease),
}

/// The next step under a background strategy.
pub enum Background {
    /// Return this: it was cached, or another caller's load ended with it.
    Fresh(Answer),
    /// Start the refresh, and return this.
    Stale(Answer, Refresh),
    /// Start the load, and wait for it.
    Missing(Lease),
}

impl Call {
    /// Reads the envelope, waiting for another's load if one is under way.
    pub async fn read(self) -> Mutex {
        match self.read_or_stale().await {
            Background::Fresh(answer) | Background::Stale(answer, _) => Mutex::Fresh(answer),
            Background::Missing(lease) => Mutex::Missing(lease),
        }
    }

    /// As `read`, but a value that is due for a reload comes with the right to start that.
    pub async fn read_or_stale(self) -> Background {
        let Self::Cached(step) = self else { return Background::Missing(Lease::Uncached) };
        match step.await {
            Step::Done(answer) => Background::Fresh(answer),
            Step::Stale(value, refresh) => {
                Background::Stale(Answer::Value(value), Refresh(refresh))
            }
            Step::Missing(lease) => Background::Missing(Lease::Held(lease)),
        }
    }
}

/// The right to start a key's one background reload.
pub struct Refresh(load::Refresh);

impl Refresh {
    pub fn start<A: Clone + Send + 'static>(self, loader: Loader<A>) {
        self.0.start(loader.erase());
    }
}

/// The right to run the body.
pub enum Lease {
    Held(load::Lease),
    Uncached,
}

impl Lease {
    /// Runs the body in the caller's task. It is boxed so that no wrapper holds a second copy.
    pub fn run<F: Future>(
        &self,
        body: F,
    ) -> impl Future<Output = Result<F::Output, Rejected>> + use<F> {
        let body = Box::pin(body);
        match self {
            Self::Held(lease) => Either::Left(lease.run(body)),
            Self::Uncached => Either::Right(body.map(Ok)),
        }
    }

    /// Runs the body in a task of its own, which also stores its value.
    pub fn spawn<A: Clone + Send + 'static>(self, loader: Loader<A>) -> BoxFuture<'static, Answer> {
        self.spawn_erased(loader.erase())
    }

    fn spawn_erased(self, loader: std::sync::Arc<dyn load::Loader>) -> BoxFuture<'static, Answer> {
        match self {
            Self::Held(lease) => lease.spawn(loader),
            Self::Uncached => Box::pin(async move {
                loader.load().await.map_or_else(|(error, _)| Answer::Error(error), Answer::Value)
            }),
        }
    }

    pub(super) fn store(lease: load::Lease, value: Value) -> BoxFuture<'static, Answer> {
        lease.store(value.clone()).map(|()| Answer::Value(value)).boxed()
    }
}

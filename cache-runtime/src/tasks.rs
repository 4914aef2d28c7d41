//! A runtime's background tasks, which end together.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::keeper;

#[derive(Clone, Default)]
pub(crate) struct Tasks {
    /// Where housekeeping runs in place of the keeper thread, so that a test can pause its time.
    host: Option<Handle>,
    stop: CancellationToken,
    /// The token's state, without its lock.
    stopped: Arc<AtomicBool>,
}

impl Tasks {
    #[cfg(feature = "test-util")]
    pub(crate) fn on(host: Handle) -> Self {
        Self { host: Some(host), ..Self::default() }
    }

    /// Runs housekeeping, which holds no code of the user's.
    pub(crate) fn keep(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.spawn_on(self.host(), work);
    }

    /// Runs housekeeping that ends soon by itself, and must not be cut short.
    pub(crate) fn finish(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.host().spawn(work);
    }

    /// Runs `work` on one of the application's tokio runtimes.
    pub(crate) fn spawn_on(&self, host: &Handle, work: impl Future<Output = ()> + Send + 'static) {
        host.spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    pub(crate) async fn unless_stopped<F: Future>(&self, work: F) -> Option<F::Output> {
        self.stop.run_until_cancelled(work).await
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Acquire)
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, Ordering::Release);
        self.stop.cancel();
    }

    fn host(&self) -> &Handle {
        self.host.as_ref().unwrap_or_else(|| keeper::handle())
    }
}

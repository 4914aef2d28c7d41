//! A runtime's background tasks, which end together.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::runtime::Handle;
use tokio::task::{JoinError, JoinHandle};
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

    /// Tasks that run where these do, and end apart from them.
    pub(crate) fn sibling(&self) -> Self {
        Self { host: self.host.clone(), ..Self::default() }
    }

    /// Runs housekeeping, which holds no code of the user's.
    pub(crate) fn keep(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.spawn_on(self.host(), work);
    }

    /// Runs housekeeping that ends soon by itself, and must not be cut short.
    pub(crate) fn finish(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.host().spawn(work);
    }

    /// Runs `work` on one of the application's tokio runtimes. The task gives `None` if it is stopped.
    pub(crate) fn spawn_on<T: Send + 'static>(
        &self,
        host: &Handle,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        host.spawn(self.stop.clone().run_until_cancelled_owned(work))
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

/// A task's output, or its panic.
pub(crate) async fn joined<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => resume_unwind(panic),
        // The tokio runtime is shutting down, and drops the caller next.
        Err(Err(_)) => std::future::pending().await,
    }
}

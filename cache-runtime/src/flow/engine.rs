//! One runtime's parts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Semaphore;

use super::local_tier::LocalTier;
use super::renewal::Renewals;
use crate::bloom::Filters;
use crate::config::Config;
use crate::guard::{Origin, RateStore};
use crate::health::{Health, RedisState};
use crate::hot::Hotspot;
use crate::invalidation::Invalidator;
use crate::redis::Link;
use crate::stats::Stats;
use crate::store::{Backend, ProcessId, Store};
use crate::tasks::Tasks;

/// Refreshes that wait for a worker or run. Beyond that, stale values are served a little longer.
pub(super) const MOST_REFRESHES: usize = 16_384;

pub(crate) struct Engine {
    pub(crate) local: Arc<LocalTier>,
    pub(crate) config: Config,
    pub(crate) process: ProcessId,
    /// Absent without a fleet: the copies in the process are then all that there is.
    pub(super) store: Option<Arc<dyn Store>>,
    /// The store's servers: the primary, and then the backup.
    pub(crate) backends: Vec<Backend>,
    pub(crate) invalidator: Arc<Invalidator>,
    pub(super) renewals: Option<Arc<Renewals>>,
    pub(super) origins: BTreeMap<String, Arc<Origin>>,
    pub(crate) rates: Arc<dyn RateStore>,
    pub(crate) filters: Arc<Filters>,
    pub(crate) hotspot: Option<Arc<Hotspot>>,
    #[cfg(feature = "metrics")]
    pub(super) metrics: crate::metrics::Publisher,
    pub(crate) tasks: Tasks,
    pub(super) refresh_queue: Arc<Semaphore>,
    pub(super) refresh_workers: Semaphore,
    pub(super) serials: AtomicU64,
}

impl Engine {
    /// A number that no other unshared value of this runtime has.
    pub(crate) fn serial(&self) -> u64 {
        self.serials.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn stats(&self) -> Stats {
        let LocalTier { functions, budget, clock, .. } = &*self.local;
        let functions = functions.iter().map(|function| function.stats(clock.now()));
        Stats { functions: functions.collect(), bytes: budget.bytes(), total_bytes: budget.limit() }
    }

    pub(crate) fn health(&self) -> Health {
        let state = |server: usize| match self.backends.get(server) {
            None => RedisState::NotConfigured,
            Some(backend) if backend.store().is_up() => RedisState::Up,
            Some(_) => RedisState::Down,
        };
        Health {
            redis: state(0),
            backup: state(1),
            congested: self.links().any(Link::is_congested),
            pending_invalidations: self.invalidator.pending(),
            widened_invalidations: self.invalidator.overflow.count(),
            refreshes: MOST_REFRESHES - self.refresh_queue.available_permits(),
            origins: self.origins.values().map(|origin| origin.health()).collect(),
        }
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn publish_metrics(&self) {
        self.metrics.publish(|| self.stats(), &self.health());
    }

    /// Stops, frees leases, and delivers what is owed. Returns how much of that it could not.
    pub(crate) async fn shutdown(&self) -> usize {
        self.stop();
        if let Some(renewals) = &self.renewals {
            renewals.release_all().await;
        }
        let count = self.invalidator.close(self.config.shutdown_grace).await;
        if count > 0 {
            tracing::error!(count, "invalidations were not sent to Redis before shutdown");
        }
        self.links().for_each(Link::close);
        #[cfg(feature = "metrics")]
        self.publish_metrics();
        count
    }

    /// Ends background work and caching: from now on calls only run their bodies.
    pub(super) fn stop(&self) {
        self.tasks.stop();
        self.local.empty();
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        self.backends.iter().filter_map(Backend::link)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop();
    }
}

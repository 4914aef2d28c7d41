//! What an engine says about itself.

use std::time::Duration;

use super::Engine;
use super::cache::Family;
use super::site::Site;
use crate::guard::{Reason, Rejected};
use crate::health::{Health, RedisState};
use crate::stats::Stats;

impl Engine {
    pub(crate) fn stats(&self) -> Stats {
        Stats { functions: self.caches.families.iter().map(Family::stats).collect() }
    }

    pub(crate) fn health(&self) -> Health {
        let mut states =
            self.stores.servers_up().map(|up| if up { RedisState::Up } else { RedisState::Down });
        Health {
            redis: states.next().unwrap_or(RedisState::NotConfigured),
            backup: states.next().unwrap_or(RedisState::NotConfigured),
            congested: self.stores.is_congested(),
            pending_invalidations: self.pending_invalidations(),
            refreshes: self.refreshes(),
            origins: self.origins.values().map(|origin| origin.health()).collect(),
        }
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn publish_metrics(&self) {
        self.metrics.publish(|| self.stats(), &self.health());
    }

    #[cfg(feature = "metrics")]
    pub(super) fn keep_publishing_metrics(self: &std::sync::Arc<Self>) {
        let engine = std::sync::Arc::downgrade(self);
        self.tasks.keep(async move {
            loop {
                tokio::time::sleep(crate::metrics::PERIOD).await;
                let Some(engine) = engine.upgrade() else { return };
                engine.publish_metrics();
            }
        });
    }
}

impl Site {
    pub(super) fn count_refusal(&self, why: &Rejected) {
        let counters = self.counters();
        counters.refusals.add(1);
        match why.reason() {
            Reason::Rate => &counters.refused_by_rate,
            Reason::Concurrency => &counters.refused_by_concurrency,
            Reason::Breaker => &counters.refused_by_breaker,
            Reason::Timeout => &counters.refused_by_timeout,
        }
        .add(1);
    }

    /// Notes how long a body ran, whatever came of it.
    pub(super) fn time_load(&self, took: Duration) {
        self.family().load_time.record(took);
        #[cfg(feature = "metrics")]
        self.engine.metrics.record_load(&self.family().name, took);
    }
}

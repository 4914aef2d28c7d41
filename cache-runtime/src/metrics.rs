//! Publishes a runtime's counters and state through the `metrics` facade (feature `metrics`).
//!
//! Calls touch only the runtime's own counters. Those are copied to the recorder once a second.

#![expect(clippy::cast_precision_loss, reason = "gauges are floating point")]

use std::sync::Arc;
use std::time::Duration;

use metrics::{Label, counter, gauge, histogram};
use parking_lot::Mutex;

use crate::guard::BreakerState;
use crate::health::{Health, RedisState};
use crate::stats::{FunctionStats, Stats};

pub(crate) const PERIOD: Duration = Duration::from_secs(1);

/// A counter's name, the label that tells it from others of that name, and its source.
type Series = (&'static str, Option<(&'static str, &'static str)>, fn(&FunctionStats) -> u64);

const COUNTERS: &[Series] = &[
    ("cache_hits_total", Some(("tier", "local")), |it| it.local_hits),
    ("cache_hits_total", Some(("tier", "redis")), |it| it.redis_hits),
    ("cache_stale_hits_total", None, |it| it.stale_hits),
    ("cache_misses_total", None, |it| it.misses),
    ("cache_coalesced_total", None, |it| it.coalesced),
    ("cache_loads_total", None, |it| it.loads),
    ("cache_load_failures_total", None, |it| it.load_failures),
    ("cache_stand_ins_total", None, |it| it.stand_ins),
    ("cache_refresh_failures_total", None, |it| it.refresh_failures),
    ("cache_refusals_total", Some(("reason", "rate")), |it| it.refused_by_rate),
    ("cache_refusals_total", Some(("reason", "concurrency")), |it| it.refused_by_concurrency),
    ("cache_refusals_total", Some(("reason", "breaker")), |it| it.refused_by_breaker),
    ("cache_refusals_total", Some(("reason", "timeout")), |it| it.refused_by_timeout),
    ("cache_filtered_total", None, |it| it.filtered),
    ("cache_decode_misses_total", None, |it| it.decode_misses),
    ("cache_unshared_total", None, |it| it.unshared),
    ("cache_unkeyed_total", None, |it| it.unkeyed),
    ("cache_evictions_total", None, |it| it.evictions),
];

pub(crate) struct Publisher {
    namespace: Label,
    /// What the recorder has been told. It gets increments, so that runtimes add up.
    published: Mutex<Stats>,
}

impl Publisher {
    pub(crate) fn new(namespace: &str) -> Self {
        let namespace = Label::new("namespace", Arc::<str>::from(namespace));
        Self { namespace, published: Mutex::default() }
    }

    pub(crate) fn record_load(&self, function: &Arc<str>, took: Duration) {
        let labels = self.labels([Label::new("function", function.clone())]);
        histogram!("cache_load_duration_seconds", labels).record(took);
    }

    /// Takes the counters under the lock, so that two publishers cannot pass each other.
    pub(crate) fn publish(&self, stats: impl FnOnce() -> Stats, health: &Health) {
        let mut published = self.published.lock();
        let (stats, nothing) = (stats(), FunctionStats::default());
        for (index, now) in stats.functions.iter().enumerate() {
            // A function that this process never calls gets no series.
            if COUNTERS.iter().any(|(.., count)| count(now) > 0) {
                self.publish_function(now, published.functions.get(index).unwrap_or(&nothing));
            }
        }
        self.set("cache_local_total_bytes", [], stats.bytes);
        self.set("cache_local_limit_bytes", [], stats.total_bytes);
        *published = stats;
        self.publish_health(health);
    }

    fn publish_function(&self, now: &FunctionStats, before: &FunctionStats) {
        let function = Label::new("function", Arc::<str>::from(&*now.name));
        for (name, kind, count) in COUNTERS {
            let mut labels = self.labels([function.clone()]);
            labels.extend(kind.map(|(key, value)| Label::new(key, value)));
            counter!(*name, labels).increment(count(now).saturating_sub(count(before)));
        }
        self.set("cache_local_entries", [function.clone()], now.entries);
        self.set("cache_local_bytes", [function.clone()], now.bytes);
        self.set("cache_pinned_keys", [function], now.pinned);
    }

    fn publish_health(&self, health: &Health) {
        for (server, state) in [("primary", health.redis), ("backup", health.backup)] {
            if state != RedisState::NotConfigured {
                let is_up = usize::from(state == RedisState::Up);
                self.set("cache_redis_up", [Label::new("server", server)], is_up);
            }
        }
        self.set("cache_redis_congested", [], usize::from(health.congested));
        counter!("cache_widened_invalidations_total", self.labels([]))
            .absolute(health.widened_invalidations);
        self.set("cache_pending_invalidations", [], health.pending_invalidations);
        self.set("cache_refreshes", [], health.refreshes);
        for origin in &health.origins {
            let name = Label::new("origin", origin.name.clone());
            for state in [BreakerState::Closed, BreakerState::Open, BreakerState::HalfOpen] {
                let labels = [name.clone(), Label::new("state", state.to_string())];
                self.set("cache_breaker_state", labels, usize::from(origin.breaker == state));
            }
            self.set("cache_origin_running", [name.clone()], origin.running);
            self.set("cache_origin_waiting", [name], origin.waiting);
        }
    }

    fn set(&self, name: &'static str, labels: impl IntoIterator<Item = Label>, value: usize) {
        gauge!(name, self.labels(labels)).set(value as f64);
    }

    fn labels(&self, own: impl IntoIterator<Item = Label>) -> Vec<Label> {
        [self.namespace.clone()].into_iter().chain(own).collect()
    }
}

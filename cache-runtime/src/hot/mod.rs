//! Which keys the fleet calls most.
//!
//! Early in each window of the store's clock, every process that has had calls adds its counts to
//! that window's ranking. Later in the window it reads the top. That is three commands for each
//! process and interval, and no message between processes.

mod detector;
mod lead;
pub(crate) mod ranking;
mod top_keys;

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;
use serde::Serialize;
use tokio::time::sleep;

use self::detector::Detector;
pub(crate) use self::lead::LoadTime;
use self::ranking::{Count, CountStore, Window, count_store};
use crate::clock::{Clock, Moment};
use crate::config::HotspotConfig;
use crate::function::registry;
use crate::key::Key;
use crate::store::Backend;

/// A process reports this many times `top` keys, since its own order differs from the fleet's.
const REPORTED_PER_HOT: usize = 4;
/// Processes report between these shares of a window, each at a point of its own.
const REPORTS: (f64, f64) = (0.05, 0.25);
/// From this share of a window on, its ranking is taken to be complete.
const COMPLETE: f64 = 0.4;

/// One of the fleet's most called keys. See [`Runtime::hot_keys`](crate::Runtime::hot_keys).
///
/// Its `Debug` output leaves the key out.
#[derive(Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HotKey {
    /// The function's name.
    pub function: String,
    /// The key's parts, as its name in Redis has them; for a `secret` function, their digest. It
    /// comes from callers, so escape it in a page.
    pub key: String,
    /// The calls in one `hotspot.interval`.
    pub calls: u64,
    /// Calls a second.
    pub rate: f64,
}

pub(crate) struct Hotspot {
    config: HotspotConfig,
    clock: Clock,
    detector: Detector,
    /// Absent without a fleet.
    store: Option<Arc<dyn CountStore>>,
    latest: RwLock<Latest>,
}

#[derive(Default)]
struct Latest {
    /// The keys over the threshold in the last complete ranking.
    fleet: Vec<Count>,
    /// Those that were over it in this process's last interval, which the store may not have yet.
    own: Vec<Count>,
    /// By function, the keys that are hot now.
    hot: HashMap<usize, HashSet<Key>>,
}

impl Hotspot {
    /// `None` where detection is switched off.
    pub(crate) fn new(
        config: &HotspotConfig,
        backend: Option<&Backend>,
        clock: Clock,
    ) -> Option<Arc<Self>> {
        config.enabled.then(|| {
            let detector = Detector::new(config.threshold);
            Arc::new(Self {
                config: config.clone(),
                clock,
                detector,
                store: backend.map(|backend| count_store(backend, clock)),
                latest: RwLock::default(),
            })
        })
    }

    /// Counts `calls` for one key, and says how many the thread's next sample is to stand for.
    pub(crate) fn sample(&self, function: usize, key: &[u64], calls: u32) -> u32 {
        self.detector.sample(function, key, calls)
    }

    pub(crate) fn is_hot(&self, function: usize, key: &Key) -> bool {
        self.latest.read().hot.get(&function).is_some_and(|keys| keys.contains(key))
    }

    pub(crate) fn keys_of(&self, function: usize) -> Vec<Key> {
        self.latest.read().hot.get(&function).into_iter().flatten().cloned().collect()
    }

    /// Learns what is hot in the fleet that this process joins.
    pub(crate) async fn catch_up(&self) {
        let fleet = self.latest_top().await;
        self.latest.write().fleet = fleet;
        self.review(&|_, _| ());
    }

    /// The hot keys, hottest first, with the ranking as the store has it now.
    #[expect(clippy::cast_precision_loss, reason = "a rate is an estimate")]
    pub(crate) async fn list(&self) -> Vec<HotKey> {
        let fleet = self.latest_top().await;
        let hottest = self.hottest(&fleet, &self.latest.read().own);
        let describe = |count: Count| HotKey {
            function: registry::all()[count.function].name.to_string(),
            key: count.key.text(),
            calls: count.calls,
            rate: count.calls as f64 / self.config.interval.as_secs_f64(),
        };
        hottest.into_iter().map(describe).collect()
    }

    /// Keeps the hot keys up to date for ever, and tells `on_hot` of each key that turns hot.
    pub(crate) async fn track(self: Arc<Self>, on_hot: impl Fn(usize, &Key)) {
        let notice = async {
            loop {
                self.detector.crossed.notified().await;
                self.review(&on_hot);
            }
        };
        let exchange = async {
            let point = REPORTS.0 + fastrand::f64() * (REPORTS.1 - REPORTS.0);
            let point = self.config.interval.mul_f64(point);
            loop {
                // An idle process costs the store nothing.
                self.detector.called.notified().await;
                sleep(self.config.interval / 2).await;
                while self.exchange(point, &on_hot).await {}
            }
        };
        tokio::join!(notice, exchange);
    }

    /// Reports when a window is next `point` old, then reads it. False if there had been no calls.
    async fn exchange(&self, point: Duration, on_hot: &impl Fn(usize, &Key)) -> bool {
        let interval = self.config.interval;
        let now = self.now().await;
        let window = Window::at(now + interval.saturating_sub(point), interval);
        sleep((window.start() + point).saturating_sub(now)).await;

        let counts = self.detector.finish_interval(self.config.top * REPORTED_PER_HOT);
        let own = counts.iter().filter(|count| count.calls >= self.config.threshold);
        self.latest.write().own = own.cloned().collect();
        if let (Some(store), false) = (&self.store, counts.is_empty()) {
            // Counts that are lost only make the fleet's a little low.
            _ = store.add(window, &counts).await;
        }

        sleep(interval.mul_f64(COMPLETE)).await;
        let fleet = self.top(window).await;
        self.latest.write().fleet = fleet;
        self.review(on_hot);
        !counts.is_empty()
    }

    fn review(&self, on_hot: &impl Fn(usize, &Key)) {
        let mut latest = self.latest.write();
        let mut hottest = self.hottest(&latest.fleet, &latest.own);
        let before = std::mem::take(&mut latest.hot);
        for count in &hottest {
            latest.hot.entry(count.function).or_default().insert(count.key.clone());
        }
        drop(latest);
        hottest.retain(|it| !before.get(&it.function).is_some_and(|keys| keys.contains(&it.key)));
        for count in hottest {
            on_hot(count.function, &count.key);
        }
    }

    /// Each source can only be too low, so a key's highest count is the best.
    fn hottest(&self, fleet: &[Count], own: &[Count]) -> Vec<Count> {
        let mut counts = [fleet, own, &self.detector.over_threshold(self.config.top)].concat();
        counts.sort_by_key(|count| Reverse(count.calls));
        let mut seen = HashSet::default();
        counts.retain(|count| seen.insert((count.function, count.key.clone())));
        counts.truncate(self.config.top);
        counts
    }

    async fn latest_top(&self) -> Vec<Count> {
        self.top(Window::last_complete(self.now().await, self.config.interval)).await
    }

    async fn top(&self, window: Window) -> Vec<Count> {
        let Some(store) = &self.store else { return Vec::new() };
        store.top(window, self.config.top, self.config.threshold).await.unwrap_or_default()
    }

    /// Without the store's clock, intervals go on by the process's own.
    async fn now(&self) -> Duration {
        if let Some(store) = &self.store
            && let Ok(now) = store.now().await
        {
            return now;
        }
        self.clock.now().since(Moment::PAST)
    }
}

impl fmt::Debug for HotKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("HotKey")
            .field("function", &self.function)
            .field("calls", &self.calls)
            .field("rate", &self.rate)
            .finish_non_exhaustive()
    }
}

//! `never_expire`: the keys that this process reloads on a schedule, with or without callers.
//!
//! Every process that has called a key pins it. All are due together, and the lease picks one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::clock::{Clock, Moment};
use crate::invalidation::{Floor, any_above};
use crate::key::Key;
use crate::tasks::Tasks;

/// A key that stays due is looked at again after a pause that doubles between these.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// When a key should next be reloaded.
pub(crate) enum Due {
    At(Moment),
    /// Its reload has failed, or is in other hands.
    Unknown,
    /// Its row is gone, and it is unpinned.
    Never,
}

/// What a pin needs of the flow.
pub(crate) trait PinnedKey: Send + Sync + 'static {
    /// Those that outdate its value, other than by an invalidation of the key itself.
    fn floors(&self) -> impl Iterator<Item = &Floor>;

    /// If this is dropped, a reload that it has started goes on.
    fn reload_if_due(&self) -> impl Future<Output = Due> + Send;
}

/// The pins of one instantiation.
#[derive(Default)]
pub(crate) struct Pins {
    /// Each with a floor that has its task look again.
    by_key: Mutex<foldhash::HashMap<Key, Arc<Floor>>>,
    /// The map's length, so that functions without pins take no lock.
    count: AtomicUsize,
}

impl Pins {
    pub(crate) fn len(&self) -> usize {
        self.count.load(Ordering::Acquire)
    }

    pub(crate) fn contains(&self, key: &Key) -> bool {
        self.by_key.lock().contains_key(key)
    }

    pub(crate) fn has_place_for(&self, key: &Key, most: usize) -> bool {
        self.len() < most || self.contains(key)
    }

    /// Starts the key's schedule on the caller's tokio runtime, if fewer than `most` are pinned.
    pub(crate) fn pin<K: PinnedKey>(
        self: &Arc<Self>,
        key: &Key,
        most: usize,
        (clock, tasks): (Clock, &Tasks),
        pinned: impl FnOnce() -> K,
    ) {
        let mut by_key = self.by_key.lock();
        if by_key.len() >= most || by_key.contains_key(key) {
            return;
        }
        let outdated = by_key.entry(key.clone()).or_default().clone();
        self.count.store(by_key.len(), Ordering::Release);
        drop(by_key);
        let pin = Pin { pins: self.clone(), key: key.clone(), outdated, pinned: pinned() };
        tasks.spawn_on(&Handle::current(), pin.keep_fresh(clock));
    }

    /// Has the key reloaded now, if it is pinned and its value is no longer fresh.
    pub(crate) fn outdate(&self, key: &Key) {
        if self.len() > 0 {
            self.by_key.lock().get(key).inspect(|outdated| outdated.step());
        }
    }

    pub(crate) fn clear(&self) {
        let mut by_key = self.by_key.lock();
        by_key.drain().for_each(|(_, outdated)| outdated.step());
        self.count.store(0, Ordering::Release);
    }
}

/// Unpins its key when it is dropped, as it is with its tokio runtime.
struct Pin<K> {
    pins: Arc<Pins>,
    key: Key,
    outdated: Arc<Floor>,
    pinned: K,
}

impl<K> Pin<K> {
    fn is_in(&self, by_key: &foldhash::HashMap<Key, Arc<Floor>>) -> bool {
        by_key.get(&self.key).is_some_and(|it| Arc::ptr_eq(it, &self.outdated))
    }
}

impl<K: PinnedKey> Pin<K> {
    async fn keep_fresh(self, clock: Clock) {
        let mut pause = FIRST_PAUSE;
        loop {
            let outdated =
                any_above(self.pinned.floors().chain([&*self.outdated]).map(|it| (it, it.get())));
            if !self.is_in(&self.pins.by_key.lock()) {
                return;
            }
            let reload_and_sleep = async {
                // A hung reload is asked about again, since another may then take over.
                let reload =
                    tokio::time::timeout(LONGEST_PAUSE, Box::pin(self.pinned.reload_if_due()));
                let (until, next_pause) = match reload.await.unwrap_or(Due::Unknown) {
                    Due::At(moment) => (moment, FIRST_PAUSE),
                    Due::Unknown => (clock.now() + pause, LONGEST_PAUSE.min(pause * 2)),
                    Due::Never => return None,
                };
                clock.sleep_until(until).await;
                Some(next_pause)
            };
            pause = tokio::select! {
                biased;
                _ = outdated => FIRST_PAUSE,
                pause = reload_and_sleep => match pause {
                    Some(pause) => pause,
                    None => return,
                },
            };
        }
    }
}

impl<K> Drop for Pin<K> {
    fn drop(&mut self) {
        let mut by_key = self.pins.by_key.lock();
        if self.is_in(&by_key) {
            by_key.remove(&self.key);
            self.pins.count.store(by_key.len(), Ordering::Release);
        }
    }
}

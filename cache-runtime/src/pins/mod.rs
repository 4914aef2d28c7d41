//! `never_expire`: the keys that this process reloads on a schedule, with or without callers.
//!
//! Every process that has called a key pins it. All are due together, and the lease picks one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::clock::{Clock, Moment};
use crate::invalidation::{Dependencies, Floor, any_above};
use crate::key::Key;
use crate::tasks::Tasks;

/// A key that stays due is looked at again after a pause that doubles between these.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// When a key should next be reloaded.
pub(crate) enum Due {
    /// Or when one of its value's dependencies is invalidated.
    At(Moment, Dependencies),
    /// Its reload has failed, or is in other hands.
    Unknown,
    /// Its row is gone or its function is off, and it is unpinned.
    Never,
}

/// What a pin needs of the flow.
pub(crate) trait PinnedKey: Send + Sync + 'static {
    /// What a reload runs with.
    type Arguments: Clone + Send + 'static;

    /// Those that outdate its value, other than by an invalidation of the key itself.
    fn floors(&self) -> impl Iterator<Item = &Floor>;

    /// If this is dropped, a reload that it has started goes on.
    fn reload_if_due(&self, arguments: Self::Arguments) -> impl Future<Output = Due> + Send;
}

/// The pins of one instantiation, each with the arguments `A` that it reloads with.
pub(crate) struct Pins<A> {
    by_key: Mutex<foldhash::HashMap<Key, Arc<Shared<A>>>>,
    /// The map's length, so that functions without pins take no lock.
    count: AtomicUsize,
}

/// What a pin's task shares with calls.
struct Shared<A> {
    /// Has the task look again.
    outdated: Floor,
    arguments: Mutex<A>,
    /// Set by a failed reload, so that the next call brings its own arguments.
    is_doubted: AtomicBool,
}

impl<A> Default for Pins<A> {
    fn default() -> Self {
        Self { by_key: Mutex::default(), count: AtomicUsize::new(0) }
    }
}

impl<A> Pins<A> {
    pub(crate) fn len(&self) -> usize {
        self.count.load(Ordering::Acquire)
    }

    pub(crate) fn contains(&self, key: &Key) -> bool {
        self.with(key, |_| ()).is_some()
    }

    pub(crate) fn has_place_for(&self, key: &Key, most: usize) -> bool {
        self.len() < most || self.contains(key)
    }

    /// Whether the key is pinned, with arguments that have not failed.
    pub(crate) fn has_arguments(&self, key: &Key) -> bool {
        self.with(key, |pin| !pin.is_doubted.load(Ordering::Acquire)).unwrap_or(false)
    }

    pub(crate) fn doubt_arguments(&self, key: &Key) {
        self.with(key, |pin| pin.is_doubted.store(true, Ordering::Release));
    }

    /// Gives the arguments back if the key is not pinned.
    pub(crate) fn replace_arguments(&self, key: &Key, mut arguments: A) -> Option<A> {
        // The old ones are the user's, so they are dropped after the locks.
        let replaced = self.with(key, |pin| {
            std::mem::swap(&mut *pin.arguments.lock(), &mut arguments);
            pin.is_doubted.store(false, Ordering::Release);
        });
        replaced.is_none().then_some(arguments)
    }

    /// Starts the key's schedule on the caller's tokio runtime, if fewer than `most` are pinned. A
    /// key that is pinned already takes the arguments.
    pub(crate) fn pin<K: PinnedKey<Arguments = A>>(
        self: &Arc<Self>,
        (key, arguments): (&Key, A),
        most: usize,
        (clock, tasks): (Clock, &Tasks),
        pinned: impl FnOnce() -> K,
    ) where
        A: Send + 'static,
    {
        let Some(arguments) = self.replace_arguments(key, arguments) else { return };
        let (outdated, is_doubted) = Default::default();
        let shared = Arc::new(Shared { outdated, arguments: Mutex::new(arguments), is_doubted });
        let mut by_key = self.by_key.lock();
        if by_key.len() >= most || by_key.contains_key(key) {
            return;
        }
        by_key.insert(key.clone(), shared.clone());
        self.count.store(by_key.len(), Ordering::Release);
        drop(by_key);
        let pin = Pin { pins: self.clone(), key: key.clone(), shared, pinned: pinned() };
        tasks.spawn_on(&Handle::current(), pin.keep_fresh(clock));
    }

    /// Has the key reloaded now, if it is pinned and its value is no longer fresh.
    pub(crate) fn outdate(&self, key: &Key) {
        self.with(key, |pin| pin.outdated.step());
    }

    pub(crate) fn unpin(&self, key: &Key) {
        let mut by_key = self.by_key.lock();
        by_key.remove(key).inspect(|pin| pin.outdated.step());
        self.count.store(by_key.len(), Ordering::Release);
    }

    pub(crate) fn clear(&self) {
        let mut by_key = self.by_key.lock();
        by_key.drain().for_each(|(_, pin)| pin.outdated.step());
        self.count.store(0, Ordering::Release);
    }

    fn with<T>(&self, key: &Key, work: impl FnOnce(&Shared<A>) -> T) -> Option<T> {
        (self.len() > 0).then(|| self.by_key.lock().get(key).map(|pin| work(pin)))?
    }
}

/// Unpins its key when it is dropped, as it is with its tokio runtime.
struct Pin<K: PinnedKey> {
    pins: Arc<Pins<K::Arguments>>,
    key: Key,
    shared: Arc<Shared<K::Arguments>>,
    pinned: K,
}

impl<K: PinnedKey> Pin<K> {
    fn is_in(&self, by_key: &foldhash::HashMap<Key, Arc<Shared<K::Arguments>>>) -> bool {
        by_key.get(&self.key).is_some_and(|it| Arc::ptr_eq(it, &self.shared))
    }

    async fn keep_fresh(self, clock: Clock) {
        let mut pause = FIRST_PAUSE;
        loop {
            let outdated = any_above(
                self.pinned.floors().chain([&self.shared.outdated]).map(|it| (it, it.get())),
            );
            if !self.is_in(&self.pins.by_key.lock()) {
                return;
            }
            let reload_and_sleep = async {
                // A hung reload is asked about again, since another may then take over.
                let reload =
                    Box::pin(self.pinned.reload_if_due(self.shared.arguments.lock().clone()));
                match tokio::time::timeout(LONGEST_PAUSE, reload).await.unwrap_or(Due::Unknown) {
                    Due::At(moment, dependencies) => tokio::select! {
                        () = clock.sleep_until(moment) => Some(FIRST_PAUSE),
                        () = dependencies.until_outdated() => Some(FIRST_PAUSE),
                    },
                    Due::Unknown => {
                        clock.sleep_until(clock.now() + pause).await;
                        Some(LONGEST_PAUSE.min(pause * 2))
                    }
                    Due::Never => None,
                }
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

impl<K: PinnedKey> Drop for Pin<K> {
    fn drop(&mut self) {
        let mut by_key = self.pins.by_key.lock();
        if self.is_in(&by_key) {
            by_key.remove(&self.key);
            self.pins.count.store(by_key.len(), Ordering::Release);
        }
    }
}

//! `never_expire`: the keys that this process reloads on a schedule, with or without callers.
//!
//! Every process that has called a key pins it. All are due together, and the lease picks one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::Loader;
use super::cache::Cache;
use super::run::Run;
use super::site::Site;
use crate::clock::Moment;
use crate::function::policy::Class;
use crate::function::{Kind, Value};
use crate::key::Key;
use crate::local::{Known, Marks, Tick};

/// A key that stays due is looked at again after a pause that doubles between these.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Pins {
    by_key: Mutex<foldhash::HashMap<Key, Pin>>,
    /// The map's length, so that functions without pins take no lock.
    count: AtomicUsize,
    review_is_queued: AtomicBool,
}

struct Pin {
    /// Dropping it ends the pin's task.
    due: watch::Sender<Moment>,
    /// That of the value whose reload is scheduled.
    as_of: Tick,
    marks: Marks,
}

impl Pins {
    pub(super) fn len(&self) -> usize {
        self.count.load(Ordering::Acquire)
    }

    pub(super) fn contains(&self, key: &Key) -> bool {
        self.by_key.lock().contains_key(key)
    }

    pub(super) fn has_place_for(&self, key: &Key, max_pinned: usize) -> bool {
        self.len() < max_pinned || self.contains(key)
    }

    /// If the key is pinned, has it reloaded at `due`.
    pub(super) fn schedule(&self, key: &Key, due: Moment) {
        self.edit(|by_key| by_key.get(key).map(|pin| pin.due.send_replace(due)));
    }

    /// If the key is pinned, has it reloaded when `known` is due.
    pub(super) fn follow(&self, key: &Key, known: &Known) {
        self.edit(|by_key| {
            let pin = by_key.get_mut(key)?;
            pin.as_of = known.as_of;
            // A value that is due already is in the hands of a refresh.
            (known.fresh_until > known.checked).then(|| pin.due.send_replace(known.fresh_until))
        });
    }

    pub(super) fn remove(&self, key: &Key) {
        self.edit(|by_key| by_key.remove(key));
    }

    pub(super) fn clear(&self) {
        self.edit(|by_key| Some(std::mem::take(by_key)));
    }

    /// Whether the caller must see to a [`review`](Self::review).
    pub(super) fn needs_review(&self) -> bool {
        self.len() > 0 && !self.review_is_queued.swap(true, Ordering::AcqRel)
    }

    /// Has every key reloaded now that `floor` or one of its tags has outdated.
    pub(super) fn review(&self, floor: impl FnOnce() -> Tick, now: Moment) {
        self.review_is_queued.swap(false, Ordering::AcqRel);
        let floor = floor();
        for pin in self.by_key.lock().values() {
            if pin.as_of < floor.max(pin.marks.floor()) {
                pin.due.send_replace(now);
            }
        }
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut foldhash::HashMap<Key, Pin>) -> Option<T>) {
        if self.len() > 0 {
            let mut by_key = self.by_key.lock();
            edit(&mut by_key);
            self.count.store(by_key.len(), Ordering::Release);
        }
    }
}

impl Site {
    pub(super) fn is_worth_pinning(&self, value: &Value) -> bool {
        self.class_of_value() == Class::Pinned && (self.cache.hooks.kind)(&**value) == Kind::Value
    }

    /// Starts the key's schedule on the caller's tokio runtime, if there is room for it.
    pub(super) fn pin(&self, loader: &Arc<dyn Loader>, due: Moment, as_of: Tick) {
        let pins = &self.cache.pins;
        let mut by_key = pins.by_key.lock();
        if by_key.len() >= self.engine.config.refresh.max_pinned || by_key.contains_key(self.key())
        {
            return;
        }
        let (due, schedule) = watch::channel(due);
        by_key.insert(self.key().clone(), Pin { due, as_of, marks: self.marks.clone() });
        pins.count.store(by_key.len(), Ordering::Release);
        drop(by_key);

        // The task holds the engine weakly, so that pins do not keep a dropped runtime alive.
        let (engine, clock) = (Arc::downgrade(&self.engine), self.engine.caches.clock);
        let (index, address, marks) = (self.index, self.address.clone(), self.marks.clone());
        let mut task = PinTask { cache: self.cache.clone(), key: self.key().clone(), schedule };
        let loader = loader.clone();
        self.engine.tasks.spawn_on(&Handle::current(), async move {
            let mut next = *task.schedule.borrow_and_update();
            let mut pause = FIRST_PAUSE;
            loop {
                tokio::select! {
                    biased;
                    changed = task.schedule.changed() => match changed {
                        Ok(()) => (next, pause) = (*task.schedule.borrow_and_update(), FIRST_PAUSE),
                        Err(_) => return,
                    },
                    () = clock.sleep_until(next) => {
                        let Some(engine) = engine.upgrade() else { return };
                        let (cache, address, marks) = (task.cache.clone(), address.clone(), marks.clone());
                        let site = Arc::new(Site { engine, cache, index, address, marks });
                        let now = site.now();
                        if let Some(copy) = site.trusted_copy().filter(|copy| now < copy.fresh_until) {
                            next = copy.fresh_until;
                            continue;
                        }
                        if let Some(run) = Run::refresh(&site) {
                            run.reload_in_background(loader.clone());
                        }
                        (next, pause) = (now + pause, LONGEST_PAUSE.min(pause * 2));
                    }
                }
            }
        });
    }
}

/// Unpins its key when its tokio runtime drops it, so that the next call pins it on a living one.
struct PinTask {
    cache: Arc<Cache>,
    key: Key,
    schedule: watch::Receiver<Moment>,
}

impl Drop for PinTask {
    fn drop(&mut self) {
        // An error means that the key is unpinned already, and may have a new task.
        if self.schedule.has_changed().is_ok() {
            self.cache.pins.remove(&self.key);
            self.cache.copies.visit(&self.key, |copy| copy.set_quiet_until(Moment::PAST));
        }
    }
}

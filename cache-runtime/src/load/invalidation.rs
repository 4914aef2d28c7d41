//! Sending invalidations: at once, again later, or at the end of a transaction.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::{Engine, context};
use crate::clock::Moment;
use crate::error::Error;
use crate::store::Change;

const SENT_AT_ONCE: usize = 256;
/// How long after its transaction was dropped a commit may still land.
const LATE_COMMIT: Duration = Duration::from_secs(1);

/// An invalidation that is sent even if its sender is cancelled.
pub(super) struct Owed(Option<(Arc<Engine>, Change)>);

impl Owed {
    pub(super) fn new(engine: &Arc<Engine>, change: Change) -> Self {
        Self(Some((engine.clone(), change)))
    }

    pub(super) fn paid(mut self) {
        self.0 = None;
    }
}

impl Drop for Owed {
    fn drop(&mut self) {
        if let Some((engine, change)) = self.0.take() {
            engine.send_unawaited(change);
        }
    }
}

/// Invalidations to send again.
#[derive(Default)]
pub(super) struct Repeats {
    due: Mutex<HashSet<(Change, Moment)>>,
    under_way: RwLock<()>,
}

impl Engine {
    /// Invalidates now, or at the end of the enclosing transaction.
    pub(crate) async fn invalidate(self: &Arc<Self>, change: Change) -> Result<(), Error> {
        if context::transaction().is_some_and(|deferred| deferred.hold(self, &change)) {
            // Its row can be read from the commit on. The transaction's end adds the key again.
            _ = self.stores.filters.follow(&change).await;
            return Ok(());
        }
        let owed = Owed::new(self, change.clone());
        let sent = self.send(&change).await;
        owed.paid();
        self.repeat_if_configured(change);
        sent
    }

    async fn send(&self, change: &Change) -> Result<(), Error> {
        self.caches.apply(change);
        let Some(entries) = &self.stores.entries else {
            return Ok(self.stores.filters.follow(change).await?);
        };
        let sent = entries.apply(change, self.process()).await;
        // Again, for what was read from the store before the change reached it.
        self.caches.apply(change);
        Ok(sent?)
    }

    fn send_unawaited(self: &Arc<Self>, change: Change) {
        self.caches.apply(&change);
        self.repeat(change.clone(), Duration::ZERO);
        self.repeat_if_configured(change);
    }

    fn repeat_if_configured(self: &Arc<Self>, change: Change) {
        if !self.config.invalidate_again_after.is_zero() {
            self.repeat(change, self.config.invalidate_again_after);
        }
    }

    fn repeat(self: &Arc<Self>, change: Change, delay: Duration) {
        let clock = self.caches.clock;
        // Rounded up, so that equal changes that are due at about the same time are sent once.
        let due = if delay.is_zero() { Moment::PAST } else { (clock.now() + delay).rounded_up() };
        let mut repeats = self.repeats.due.lock();
        let repeat = (change.keeping_nothing().fitted(repeats.len()), due);
        if !repeats.insert(repeat.clone()) {
            return;
        }
        drop(repeats);

        let engine = self.clone();
        self.tasks.finish(async move {
            engine.tasks.unless_stopped(clock.sleep_until(due)).await;
            let _sending = engine.repeats.under_way.read().await;
            if engine.repeats.due.lock().remove(&repeat) {
                // A failure is the store's to replay.
                _ = engine.send(&repeat.0).await;
            }
        });
    }

    /// Sends every repeat now, and waits for those under way.
    pub(super) async fn flush_repeats(&self) {
        let _none_under_way = self.repeats.under_way.write().await;
        let repeats = std::mem::take(&mut *self.repeats.due.lock());
        let send = |(change, _)| async move { _ = self.send(&change).await };
        stream::iter(repeats).for_each_concurrent(SENT_AT_ONCE, send).await;
    }

    /// Invalidations that the store has not taken, or that are to be sent again.
    pub(crate) fn pending_invalidations(&self) -> usize {
        self.stores.backlog() + self.repeats.due.lock().len()
    }
}

/// The invalidations that a transaction holds back, for each runtime that it has used.
pub(crate) struct Deferred(Mutex<Option<Held>>);

type Held = Vec<(Arc<Engine>, HashSet<Change>)>;

impl Deferred {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    /// False once the transaction has ended.
    fn hold(&self, engine: &Arc<Engine>, change: &Change) -> bool {
        let mut held = self.0.lock();
        let Some(held) = &mut *held else { return false };
        let index = held.iter().position(|(it, _)| Arc::ptr_eq(it, engine)).unwrap_or_else(|| {
            held.push((engine.clone(), HashSet::new()));
            held.len() - 1
        });
        let changes = &mut held[index].1;
        changes.insert(change.clone().fitted(changes.len()));
        true
    }

    /// Sends them, at the end of the transaction's future.
    pub(crate) async fn send(&self) {
        let held = self.0.lock().take().unwrap_or_default();
        let mut owed = Vec::new();
        for (engine, changes) in held {
            owed.extend(changes.into_iter().map(|change| Owed::new(&engine, change)));
        }
        let send = |owed: Owed| async move {
            if let Some((engine, change)) = &owed.0 {
                // A failure is the store's to replay.
                _ = engine.invalidate(change.clone()).await;
            }
            owed.paid();
        };
        stream::iter(owed).for_each_concurrent(SENT_AT_ONCE, send).await;
    }
}

impl Drop for Deferred {
    /// The transaction's future was dropped or has panicked.
    fn drop(&mut self) {
        for (engine, changes) in self.0.get_mut().take().unwrap_or_default() {
            for change in changes {
                engine.send_unawaited(change.clone());
                engine.repeat(change, LATE_COMMIT + engine.config.invalidate_again_after);
            }
        }
    }
}

//! Remembers the invalidations since a warming began, which its values may predate.

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::Engine;
use crate::local::Tick;
use crate::store::{Address, Change, Effect};

/// The watches of one runtime.
#[derive(Default)]
pub(super) struct Watches(RwLock<Vec<Weak<Heard>>>);

type Heard = Mutex<foldhash::HashSet<Change>>;

impl Watches {
    pub(super) fn hear(&self, change: &Change) {
        for heard in self.0.read().iter().filter_map(Weak::upgrade) {
            let mut change = change.clone();
            if let Change::Key { effect, .. } = &mut change {
                *effect = Effect::Drop;
            }
            let mut heard = heard.lock();
            let change = change.fitted(heard.len());
            heard.insert(change);
        }
    }
}

/// Listens for as long as it lives.
pub(crate) struct Watch {
    pub(super) engine: Arc<Engine>,
    began: Tick,
    heard: Arc<Heard>,
}

impl Watch {
    /// Begins on the current runtime.
    pub(crate) fn begin() -> Self {
        let (engine, heard) = (super::context::engine(), Arc::default());
        let mut watches = engine.caches.watches.0.write();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Arc::downgrade(&heard));
        drop(watches);
        Self { began: engine.caches.ticker.take(), engine, heard }
    }

    /// Whether `at` has been invalidated, or messages have been missed, since the watch began.
    pub(super) fn has_outdated(&self, at: &Address) -> bool {
        let heard = self.heard.lock();
        self.engine.caches.gap.get() > self.began
            || !heard.is_empty() && at.covering_changes().any(|change| heard.contains(&change))
    }
}

//! Remembers the invalidations since some work began, which its values may predate.

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::queue::fitted;
use crate::store::{Address, Change, Effect};

/// The watches of one runtime.
#[derive(Default)]
pub(crate) struct Watches(RwLock<Vec<Weak<Watch>>>);

/// Listens for as long as it lives.
#[derive(Default)]
pub(crate) struct Watch(Mutex<foldhash::HashSet<Change>>);

impl Watches {
    pub(crate) fn begin(&self) -> Arc<Watch> {
        let (watch, mut watches) = (Arc::default(), self.0.write());
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Arc::downgrade(&watch));
        watch
    }

    pub(crate) fn hear(&self, change: &Change) {
        for watch in self.0.read().iter().filter_map(Weak::upgrade) {
            let mut change = change.clone();
            if let Change::Key { effect, .. } = &mut change {
                *effect = Effect::Drop;
            }
            let mut heard = watch.0.lock();
            let change = fitted(change, heard.len());
            heard.insert(change);
        }
    }
}

impl Watch {
    /// Whether it has heard an invalidation of `at`.
    pub(crate) fn has_heard_of(&self, at: &Address) -> bool {
        let heard = self.0.lock();
        !heard.is_empty() && at.covering_changes().any(|change| heard.contains(&change))
    }
}

//! The invalidations that a database transaction holds back until it ends.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::invalidator::Invalidator;
use crate::store::Change;

/// How long after its transaction was dropped a commit may still land.
const LATE_COMMIT: Duration = Duration::from_secs(1);

/// For each runtime that it has used. `None` once it has ended.
pub(crate) struct Transaction(Mutex<Option<Vec<Withheld>>>);

type Withheld = (Arc<Invalidator>, HashSet<Change>);

impl Transaction {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    /// Keeps the changes for the end of the transaction. False if that has come.
    pub(crate) async fn withhold(
        &self,
        invalidator: &Arc<Invalidator>,
        changes: &[Change],
    ) -> bool {
        {
            let mut all = self.0.lock();
            let Some(all) = &mut *all else { return false };
            if !all.iter().any(|(it, _)| Arc::ptr_eq(it, invalidator)) {
                all.push((invalidator.clone(), HashSet::default()));
            }
            for (_, held) in all.iter_mut().filter(|(it, _)| Arc::ptr_eq(it, invalidator)) {
                for change in changes {
                    held.insert(invalidator.overflow.fit(change.clone(), held.len()));
                }
            }
        }
        // Their rows can be read from the commit on. The transaction's end adds the keys again.
        invalidator.reach.filters.follow(changes).await;
        true
    }

    /// Sends them, at the end of the transaction's future.
    pub(crate) async fn end(&self) {
        let all = self.0.lock().take().unwrap_or_default();
        let promises: Vec<_> =
            all.into_iter().map(|(to, held)| to.promise(Vec::from_iter(held))).collect();
        for promise in promises {
            // A failure is the store's to replay.
            _ = promise.send().await;
        }
    }
}

impl Drop for Transaction {
    /// Its future was dropped or has panicked.
    fn drop(&mut self) {
        for (invalidator, held) in self.0.get_mut().take().unwrap_or_default() {
            let changes = Vec::from_iter(held);
            invalidator.send_unawaited(&changes);
            invalidator.repeat_after(&changes, LATE_COMMIT + invalidator.again_after);
        }
    }
}

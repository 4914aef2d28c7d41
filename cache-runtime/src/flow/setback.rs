//! What is remembered of loads that stored nothing: back-offs and kept errors.

use parking_lot::Mutex;

use super::inputs::Basis;
use super::outcome::SharedError;
use crate::clock::Moment;
use crate::invalidation::Tick;
use crate::keeper;
use crate::key::Key;

/// How many an instantiation remembers. Forgetting one costs an early retry.
const MOST_SETBACKS: usize = 16_384;

#[derive(Clone)]
pub(super) struct Setback {
    pub(super) as_of: Tick,
    /// How many loads in a row have failed.
    pub(super) failures: u32,
    /// No refresh starts before this.
    pub(super) retry_at: Moment,
    pub(super) error: Option<KeptError>,
}

/// An error to answer with, for `error_ttl`.
#[derive(Clone)]
pub(super) struct KeptError {
    pub(super) error: SharedError,
    pub(super) basis: Basis,
    pub(super) until: Moment,
}

/// Errors are the user's, so none is dropped under the lock.
#[derive(Default)]
pub(super) struct Setbacks(Mutex<foldhash::HashMap<Key, Setback>>);

impl Setbacks {
    pub(super) fn get(&self, key: &Key) -> Option<Setback> {
        self.0.lock().get(key).cloned()
    }

    /// Remembers it if `is_current`, which is asked after any [`Self::forget`] that it does not see.
    pub(super) fn remember(&self, key: &Key, setback: Setback, is_current: impl FnOnce() -> bool) {
        let mut forgotten = Vec::new();
        let mut by_key = self.0.lock();
        if by_key.len() >= MOST_SETBACKS {
            forgotten.extend(by_key.extract_if(|_, _| fastrand::bool()).map(|(_, it)| it));
        }
        if is_current() {
            forgotten.extend(by_key.insert(key.clone(), setback));
        }
    }

    pub(super) fn forget(&self, key: &Key) {
        let forgotten = self.0.lock().remove(key);
        if let Some(error) = forgotten.and_then(|setback| setback.error) {
            keeper::discard(error);
        }
    }

    pub(super) fn clear(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        keeper::discard(all);
    }
}

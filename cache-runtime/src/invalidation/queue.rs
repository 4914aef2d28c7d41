//! Queues of invalidations, which stay bounded by widening what does not fit.

use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::clock::{Clock, Moment, Throttle};
use crate::stats::Counter;
use crate::store::Change;

/// How many changes any queue holds one by one. Beyond that they are [widened](Change::widened).
pub(super) const QUEUE_LIMIT: usize = 500_000;

/// `change`, or a wider one if a queue of `queued` changes is full.
pub(super) fn fitted(change: Change, queued: usize) -> Change {
    if queued < QUEUE_LIMIT { change } else { change.widened() }
}

/// Counts and logs the widened changes that a runtime is to send.
pub(crate) struct Overflow {
    namespace: String,
    clock: Clock,
    count: Counter,
    log: Throttle,
}

impl Overflow {
    pub(crate) fn new(namespace: &str, clock: Clock) -> Self {
        Self {
            namespace: namespace.into(),
            clock,
            count: Counter::default(),
            log: Throttle::default(),
        }
    }

    pub(crate) fn count(&self) -> u64 {
        self.count.get()
    }

    /// As [`fitted`], for a change that will be sent.
    pub(super) fn fit(&self, change: Change, queued: usize) -> Change {
        let change = fitted(change, queued);
        if change.is_widened() {
            self.count.add(1);
            if self.log.allows(self.clock.now()) {
                tracing::warn!(
                    namespace = self.namespace,
                    "over {QUEUE_LIMIT} invalidations wait, so further ones are widened: a key \
                     clears its function and drops its filter, and a tag drops all tagged values"
                );
            }
        }
        change
    }
}

/// Changes in the order of a time. Equal ones of about the same time count once.
#[derive(Default)]
pub(super) struct Timeline {
    slices: BTreeMap<Moment, HashSet<Change>>,
    len: usize,
}

impl Timeline {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn earliest(&self) -> Option<Moment> {
        self.slices.keys().next().copied()
    }

    pub(super) fn insert(&mut self, time: Moment, change: Change) {
        self.len += usize::from(self.slices.entry(time.rounded_up()).or_default().insert(change));
    }

    /// Takes out those up to `time`.
    pub(super) fn take_until(&mut self, time: Moment) -> impl Iterator<Item = Change> + use<> {
        let next = || Some(self.slices.first_entry().filter(|it| *it.key() <= time)?.remove());
        let taken: Vec<_> = std::iter::from_fn(next).collect();
        self.len -= taken.iter().map(HashSet::len).sum::<usize>();
        taken.into_iter().flatten()
    }
}

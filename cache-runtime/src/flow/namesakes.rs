//! Finds the identities that share a written key, since an invalidation names only that.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::key::Key;

/// The identities that are longer than their written keys. Each begins with its own.
#[derive(Default)]
pub(super) struct Namesakes {
    /// So that most functions take no lock.
    is_used: AtomicBool,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    identities: BTreeSet<Key>,
    sweep_at: usize,
}

impl Namesakes {
    /// Adds one whose flight has been joined. Now and then it forgets those not `in_use`.
    pub(super) fn add(&self, identity: &Key, in_use: impl Fn(&Key) -> bool) {
        let mut table = self.table.lock();
        self.is_used.store(true, SeqCst);
        if table.identities.len() >= table.sweep_at {
            table.identities.retain(in_use);
            table.sweep_at = 2 * table.identities.len() + 64;
        }
        table.identities.insert(identity.clone());
    }

    /// Visits the written key itself, and each longer identity under it.
    pub(super) fn visit(&self, written: &Key, mut visit: impl FnMut(&Key)) {
        visit(written);
        if self.is_used.load(SeqCst) {
            let is_under = |identity: &&Key| identity.words().starts_with(written.words());
            let found: Vec<_> = self
                .table
                .lock()
                .identities
                .range(written..)
                .take_while(is_under)
                .cloned()
                .collect();
            found.iter().for_each(visit);
        }
    }
}

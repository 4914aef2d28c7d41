//! The invalidations that this process is sending now.
//!
//! A process does not hear its own messages. It applies a change again when the store has answered,
//! and until then the store may have taken it without any sign here.

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::store::{Change, Subject};

#[derive(Default)]
pub(crate) struct Sending(Mutex<Sends>);

#[derive(Default)]
struct Sends {
    subjects: HashMap<u64, SmallVec<[Subject; 1]>>,
    serial: u64,
}

/// Lasts until the changes have been applied again, or are to be repeated.
pub(crate) struct BeingSent<'a>(&'a Sending, u64);

impl Sending {
    pub(crate) fn begin(&self, changes: &[Change]) -> BeingSent<'_> {
        let subjects = changes.iter().map(Change::subject).collect();
        let Sends { subjects: by_serial, serial } = &mut *self.0.lock();
        *serial += 1;
        by_serial.insert(*serial, subjects);
        BeingSent(self, *serial)
    }

    pub(crate) fn names_any<'a>(&self, subjects: impl Iterator<Item = &'a Subject>) -> bool {
        if self.0.lock().subjects.is_empty() {
            return false;
        }
        let subjects: HashSet<_> = subjects.collect();
        self.0.lock().subjects.values().flatten().any(|subject| subjects.contains(subject))
    }
}

impl Drop for BeingSent<'_> {
    fn drop(&mut self) {
        self.0.0.lock().subjects.remove(&self.1);
    }
}

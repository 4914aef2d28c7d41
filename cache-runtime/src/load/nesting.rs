//! Cached calls inside loads: which permits they inherit, and whether a wait would be a deadlock.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::guard::Held;

tokio::task_local! {
    static ENCLOSING: Enclosing;
}

/// The load whose body is running.
#[derive(Clone, Default)]
pub(super) struct Enclosing {
    pub(super) held: Held,
    /// Of the innermost load that others may be waiting for.
    pub(super) waits: Option<Arc<Waits>>,
}

impl Enclosing {
    pub(super) fn current() -> Self {
        ENCLOSING.try_with(Self::clone).unwrap_or_default()
    }

    pub(super) fn scope<F: Future>(self, body: F) -> impl Future<Output = F::Output> {
        ENCLOSING.scope(self, body)
    }

    /// Notes that this load depends on `flight`, unless that already depends on this load.
    pub(super) fn depend_on<'a>(
        &self,
        flight: impl FnOnce() -> &'a Arc<Waits>,
    ) -> Result<Option<Dependency>, Cycle> {
        let Some(own) = &self.waits else { return Ok(None) };
        let flight = flight();
        // Noted before the search, so that of two loads that close a cycle at once, one sees it.
        own.0.lock().push(Arc::downgrade(flight));
        let dependency = Dependency { of: own.clone(), on: Arc::downgrade(flight) };
        let mut reached = vec![flight.clone()];
        let mut next = 0;
        while let Some(waits) = reached.get(next).cloned() {
            if Arc::ptr_eq(&waits, own) {
                return Err(Cycle);
            }
            for awaited in waits.0.lock().iter().filter_map(Weak::upgrade) {
                if !reached.iter().any(|it| Arc::ptr_eq(it, &awaited)) {
                    reached.push(awaited);
                }
            }
            next += 1;
        }
        Ok(Some(dependency))
    }
}

/// The flights that one flight's loads are calling into.
#[derive(Default)]
pub(super) struct Waits(Mutex<Vec<Weak<Waits>>>);

/// Waiting would be waiting for oneself.
pub(super) struct Cycle;

/// Lasts as long as the nested call.
pub(super) struct Dependency {
    of: Arc<Waits>,
    on: Weak<Waits>,
}

impl Drop for Dependency {
    fn drop(&mut self) {
        let mut waits = self.of.0.lock();
        if let Some(index) = waits.iter().position(|it| it.ptr_eq(&self.on)) {
            waits.swap_remove(index);
        }
    }
}

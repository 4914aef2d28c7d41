//! What a load's body passes on to the cached functions that it calls.

use std::sync::{Arc, Weak};

use super::slots::{Slot, Stall};
use super::{Origin, Permit};

/// The permits of the loads that enclose a call. The default is a call outside any load.
#[derive(Clone, Default)]
pub(crate) struct Held {
    holdings: Option<Arc<[Holding]>>,
    nested: bool,
}

/// The innermost permit of one origin.
#[derive(Clone)]
pub(super) struct Holding {
    origin: Arc<Origin>,
    /// Weak, because a load can outlive the one that started it.
    pub(super) slot: Weak<Slot>,
    pub(super) in_trial: bool,
}

/// See [`Held::waiting`].
#[must_use]
pub(crate) struct Waiting {
    _stalls: Vec<Stall>,
}

impl Held {
    pub(crate) fn is_empty(&self) -> bool {
        self.holdings.is_none()
    }

    /// For the body of a load that has this permit.
    pub(crate) fn with(&self, permit: &Permit) -> Self {
        let newest = Holding {
            origin: Arc::clone(&permit.origin),
            slot: permit.slot.as_ref().map(Arc::downgrade).unwrap_or_default(),
            in_trial: permit.in_trial,
        };
        let others = self.iter().filter(|held| !Arc::ptr_eq(&held.origin, &permit.origin));
        Self { holdings: Some(others.cloned().chain([newest]).collect()), nested: true }
    }

    /// For the body of a load whose origin has no guard.
    pub(crate) fn nested(&self) -> Self {
        Self { holdings: self.holdings.clone(), nested: true }
    }

    /// Marks the enclosing loads as waiting for another load, which may need one of their slots.
    pub(crate) fn waiting(&self) -> Waiting {
        let slots = self.iter().filter_map(|held| held.slot.upgrade());
        Waiting { _stalls: slots.map(Stall::new).collect() }
    }

    pub(super) fn is_nested(&self) -> bool {
        self.nested
    }

    pub(super) fn of(&self, origin: &Arc<Origin>) -> Option<&Holding> {
        self.iter().find(|held| Arc::ptr_eq(&held.origin, origin))
    }

    fn iter(&self) -> impl Iterator<Item = &Holding> {
        self.holdings.as_deref().unwrap_or_default().iter()
    }
}

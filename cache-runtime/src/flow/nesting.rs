//! Cached calls inside loads: which permits they inherit, where they report, and whether a wait would be a deadlock.
//!
//! Loads and flights make a wait-for graph. A flight waits for its loads, and a load for the flights
//! that its body is calling into.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::inputs::Inputs;
use super::instance::FunctionState;
use super::scope::Nested;
use crate::guard::Held;

thread_local! {
    static ENCLOSING: RefCell<Enclosing> = RefCell::default();
}

/// The load whose body is running.
#[derive(Clone, Default)]
pub(super) struct Enclosing {
    pub(super) held: Held,
    /// Of the innermost load that others may be waiting for.
    pub(super) node: Option<Arc<WaitNode>>,
    pub(super) interest: Interest,
}

/// What a body wants of the cached functions that it calls.
#[derive(Clone, Default)]
pub(super) enum Interest {
    #[default]
    None,
    /// Its value will depend on their answers.
    Inputs(Arc<Inputs>),
    /// It runs for `uncached()`, and so do they.
    Uncached,
}

impl Enclosing {
    pub(super) fn current() -> Self {
        ENCLOSING.try_with(|it| it.borrow().clone()).unwrap_or_default()
    }

    /// For work that gives the enclosing load no answer.
    pub(super) fn unconcerned() -> Self {
        Self { interest: Interest::None, ..Self::current() }
    }

    /// As a call of this function finds it.
    pub(super) fn of_call(function: &FunctionState) -> Self {
        if function.propagates { Self::current() } else { Self::unconcerned() }
    }

    /// Whether a call of this function must go through the flow, even if it has a copy.
    pub(super) fn is_interested_in(function: &FunctionState) -> bool {
        let is_interested = |it: &RefCell<Self>| !matches!(it.borrow().interest, Interest::None);
        function.propagates && ENCLOSING.try_with(is_interested).unwrap_or(false)
    }

    pub(super) fn is_load(&self) -> bool {
        self.node.is_some() || !self.held.is_empty()
    }

    pub(super) fn inputs(&self) -> Option<&Arc<Inputs>> {
        if let Interest::Inputs(inputs) = &self.interest { Some(inputs) } else { None }
    }

    /// Makes it the thread's, until the guard is dropped.
    pub(super) fn enter(&mut self) -> Inside<'_> {
        self.swap_with_current();
        Inside { outer: self, _nested: Nested::enter() }
    }

    fn swap_with_current(&mut self) {
        _ = ENCLOSING.try_with(|current| std::mem::swap(&mut *current.borrow_mut(), self));
    }

    /// Notes that this load waits for `flight`, unless that already waits for this load.
    pub(super) fn wait_for<'a>(
        &self,
        flight: impl FnOnce() -> &'a Arc<WaitNode>,
    ) -> Result<Option<WaitEdge>, Cycle> {
        let Some(own) = &self.node else { return Ok(None) };
        let flight = flight();
        // Noted before the search, so that of two loads that close a cycle at once, one sees it.
        own.0.lock().push(Arc::downgrade(flight));
        let edge = WaitEdge { from: own.clone(), to: Arc::downgrade(flight) };
        let mut reached = vec![flight.clone()];
        let mut next = 0;
        while let Some(node) = reached.get(next).cloned() {
            if Arc::ptr_eq(&node, own) {
                return Err(Cycle);
            }
            for awaited in node.0.lock().iter().filter_map(Weak::upgrade) {
                if !reached.iter().any(|it| Arc::ptr_eq(it, &awaited)) {
                    reached.push(awaited);
                }
            }
            next += 1;
        }
        Ok(Some(edge))
    }
}

pub(super) struct Inside<'a> {
    outer: &'a mut Enclosing,
    _nested: Nested,
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.outer.swap_with_current();
    }
}

/// A load or a flight, with the nodes that it waits for.
#[derive(Default)]
pub(super) struct WaitNode(Mutex<SmallVec<[Weak<WaitNode>; 1]>>);

impl WaitNode {
    /// Notes that this flight waits for `load`, for as long as that lasts.
    pub(super) fn wait_for(&self, load: &Arc<Self>) {
        let mut loads = self.0.lock();
        loads.retain(|load| load.strong_count() > 0);
        loads.push(Arc::downgrade(load));
    }
}

/// Waiting would be waiting for oneself.
pub(super) struct Cycle;

/// Lasts as long as the nested call.
pub(super) struct WaitEdge {
    from: Arc<WaitNode>,
    to: Weak<WaitNode>,
}

impl Drop for WaitEdge {
    fn drop(&mut self) {
        let mut awaited = self.from.0.lock();
        if let Some(index) = awaited.iter().position(|it| it.ptr_eq(&self.to)) {
            awaited.swap_remove(index);
        }
    }
}

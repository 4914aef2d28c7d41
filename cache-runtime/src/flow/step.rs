//! What generated code is told to do, once a call for one key has been through the flow.

use super::background::Refresh;
use super::call::Call;
use super::lease::Lease;
use super::outcome::Outcome;

/// What generated code must do next.
pub enum Step {
    /// Return this: it was cached, or another caller's load ended with it.
    Fresh(Outcome),
    /// Start the refresh, and return this value, which is stale, due to be reloaded or yet to be pinned.
    Stale(Outcome, Refresh),
    /// Load, and hand the result to the lease.
    Missing(Lease),
}

impl Step {
    pub(super) fn of(call: Call) -> Self {
        let mut call = match Lease::of(call) {
            Ok(lease) => return Self::Missing(lease),
            Err(call) => call,
        };
        let outcome = call.take_outcome();
        match Refresh::of(call) {
            Some(refresh) => Self::Stale(outcome, refresh),
            None => Self::Fresh(outcome),
        }
    }
}

//! Answering `None` for a key that the function's filter does not have.

use super::look::Look;
use super::{Ran, Run};
use crate::load::cache::Outcome;
use crate::load::flight::Ending;

impl Run {
    /// Ends the run if the filter denies its key. A denial is kept nowhere, so a flood of absent
    /// keys evicts nothing, and an added key is found at once.
    pub(super) async fn deny(&self, look: &Look) -> Option<Ran> {
        let site = &*self.site;
        let null = site.family().function.spec.bloom.and(site.cache.hooks.null)?;
        // A store that has just failed this call is not waited for again.
        if site.store().is_some() && look.view.is_none() {
            return None;
        }
        let as_of = site.tick();
        if !Box::pin(site.engine.stores.denies(&site.address)).await {
            return None;
        }
        site.counters().filtered.add(1);
        let outcome = Outcome::Loaded(null());
        self.seat.end(Ending::Shared(outcome.clone(), as_of));
        Some(Ran::Answered(outcome))
    }
}

//! How a run ends when it has no new value: stand-ins, back-off and kept errors.

use std::time::Duration;

use super::{Ran, Run};
use crate::function::policy::back_off;
use crate::function::{Tier, Value};
use crate::guard::Rejected;
use crate::load::SharedError;
use crate::load::cache::{Outcome, Setback};
use crate::load::flight::{Ending, Role};
use crate::local::Tick;

/// How long callers serve a stale value before one asks again whether its reload is done elsewhere.
pub(super) const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// Setbacks that a function remembers. Forgetting one costs an early retry.
const MOST_SETBACKS: usize = 16_384;

impl Run {
    /// Ends the run with a stale value if one may stand in, and returns that.
    pub(in crate::load) fn stand_in(&self) -> Option<Value> {
        let site = &*self.site;
        let (known, as_of) = if site.policy().tier == Tier::Redis {
            self.last_seen.as_ref().map(|known| (known.clone(), known.as_of))?
        } else {
            let as_of = site.tick();
            let copy = site.copy()?;
            if site.trusts(&copy) {
                (copy, as_of)
            } else {
                // The look has judged it, but only for those who had come by then.
                self.last_seen.as_ref().filter(|seen| seen.as_of == copy.as_of)?;
                (copy, self.last_looked)
            }
        };
        site.can_stand_in(&known).then(|| {
            site.counters().stand_ins.add(1);
            self.seat.end(Ending::Shared(Outcome::Loaded(known.value.clone()), as_of));
            known.value
        })
    }

    /// Ends the run with a stand-in, or else with `outcome`.
    pub(in crate::load) fn end_with(&self, outcome: Outcome) -> Outcome {
        if let Some(value) = self.stand_in() {
            return Outcome::Loaded(value);
        }
        self.seat.end(Ending::Shared(outcome.clone(), self.site.tick()));
        outcome
    }

    pub(super) fn refused(self, why: Rejected) -> Ran {
        self.site.count_refusal(&why);
        if self.role() == Role::Caller {
            return Ran::Answered(self.end_with(Outcome::Refused(why)));
        }
        // Callers that wait for this refresh may be more patient, so they do not get its refusal.
        self.set_back(self.seat.member.since, None);
        if self.receipt.is_some() { Ran::Answered(Outcome::Refused(why)) } else { Ran::Yielded }
    }

    /// Leaves a refresh for a little later: another process has the lease, or the queue is full.
    pub(in crate::load) fn put_off(self) {
        let (as_of, retry_at) = (self.seat.member.since, self.site.now() + ASK_AGAIN_AFTER);
        self.remember(Setback { as_of, failures: 0, retry_at, error: None });
    }

    /// Notes that a load that began at `as_of` has failed.
    pub(in crate::load) fn set_back(&self, as_of: Tick, error: Option<&SharedError>) {
        let site = &*self.site;
        let error_ttl = site.policy().error_ttl;
        let error = error.filter(|_| !error_ttl.is_zero());
        if self.role() == Role::Refresh {
            site.counters().refresh_failures.add(1);
        } else if error.is_none() {
            return;
        }
        let now = site.now();
        let failures = site.setback().map_or(0, |setback| setback.failures).saturating_add(1);
        let error = error.map(|error| (error.clone(), now + error_ttl));
        self.remember(Setback { as_of, failures, retry_at: now + back_off(failures), error });
    }

    /// Forgets the key's setback, since there is a good value again.
    pub(in crate::load) fn recover(&self) {
        self.site.cache.setbacks.lock().remove(self.site.key());
    }

    fn remember(&self, setback: Setback) {
        self.seat.unless_voided(setback.as_of, || {
            let mut setbacks = self.site.cache.setbacks.lock();
            if setbacks.len() >= MOST_SETBACKS {
                setbacks.retain(|_, _| fastrand::bool());
            }
            setbacks.insert(self.site.key().clone(), setback);
        });
    }
}

//! One origin's guards, and the permit that a load gets from them.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use super::breaker::{Admission, Breaker, BreakerState};
use super::pacer::Pacer;
use super::rate::RateStore;
use super::slots::{Rank, Slot, Slots};
use super::{Held, Patience, Reason, Rejected, Verdict};
use crate::clock::{Clock, Moment};
use crate::config::OriginConfig;

pub(crate) struct Origin {
    name: String,
    clock: Clock,
    breaker: Option<Mutex<Breaker>>,
    slots: Arc<Slots>,
    pacer: Option<Pacer>,
}

/// The state of one configured origin's guards in this process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OriginHealth {
    /// The name under `[origins]`.
    pub name: String,
    /// Always closed for an origin without a breaker.
    pub breaker: BreakerState,
    /// Loads that count towards `max_concurrent`.
    pub running: usize,
    /// Loads that wait for `max_concurrent`, and callers that wait for `max_qps`.
    pub waiting: usize,
}

impl Origin {
    pub(crate) fn new(
        name: &str,
        config: &OriginConfig,
        rates: Arc<dyn RateStore>,
        clock: Clock,
    ) -> Self {
        Self {
            name: name.into(),
            clock,
            breaker: Breaker::configured(config).map(Mutex::new),
            slots: Slots::new(config.max_concurrent.unwrap_or(usize::MAX)),
            pacer: config.max_qps.map(|max_qps| Pacer::new(name, max_qps, rates, clock)),
        }
    }

    /// Passes the breaker and `max_concurrent`, or gives `None` if that takes a wait.
    pub(crate) fn try_admit(
        self: &Arc<Self>,
        patience: Patience,
        held: &Held,
    ) -> Option<Result<Permit, Rejected>> {
        if let Err(refusal) = self.check(patience, held) {
            return Some(Err(refusal));
        }
        let inherited = held.of(self).and_then(|holding| holding.slot.upgrade());
        match inherited.or_else(|| self.slots.try_take(rank(patience, held)).map(Arc::new)) {
            Some(slot) => Some(self.permit(slot, patience, held)),
            None if patience == Patience::Refusable => Some(Err(Rejected::crowded())),
            None => None,
        }
    }

    /// Comes before the lease, so that a load in the queue holds no other process back.
    pub(crate) async fn admit(
        self: &Arc<Self>,
        patience: Patience,
        held: &Held,
    ) -> Result<Permit, Rejected> {
        if let Some(outcome) = self.try_admit(patience, held) {
            return outcome;
        }
        let _waiting = held.waiting();
        let slot = self.slots.take(rank(patience, held)).await;
        self.permit(Arc::new(slot), patience, held)
    }

    /// Keeps count of the fleet, which decides this process's share of `max_qps` in an outage.
    pub(crate) async fn count_fleet(self: Arc<Self>) {
        if let Some(pacer) = &self.pacer {
            pacer.count_fleet().await;
        }
    }

    pub(crate) fn health(&self) -> OriginHealth {
        let paced = self.pacer.as_ref().map_or(0, Pacer::queued) as usize;
        OriginHealth {
            name: self.name.clone(),
            breaker: self
                .with_breaker(|breaker, _| breaker.state())
                .unwrap_or(BreakerState::Closed),
            running: self.slots.taken(),
            waiting: self.slots.queued() + paced,
        }
    }

    /// Refuses what is bound to be refused, before it costs a slot or a lease.
    fn check(self: &Arc<Self>, patience: Patience, held: &Held) -> Result<(), Rejected> {
        if patience != Patience::Waits && !self.is_trying(held) {
            self.check_breaker()?;
        }
        match &self.pacer {
            Some(pacer) if patience == Patience::Refusable => pacer.check(),
            _ => Ok(()),
        }
    }

    fn check_breaker(&self) -> Result<(), Rejected> {
        match self.with_breaker(|breaker, now| breaker.refuses_for(now)).flatten() {
            Some(wait) => Err(Rejected::new(Reason::Breaker, wait + self.clock.lag())),
            None => Ok(()),
        }
    }

    /// The loads inside a half-open breaker's trial are part of it, or it could never succeed.
    fn is_trying(self: &Arc<Self>, held: &Held) -> bool {
        held.of(self).is_some_and(|holding| holding.in_trial && holding.slot.strong_count() > 0)
    }

    fn permit(
        self: &Arc<Self>,
        slot: Arc<Slot>,
        patience: Patience,
        held: &Held,
    ) -> Result<Permit, Rejected> {
        let inside_trial = self.is_trying(held);
        let admission = match self.with_breaker(Breaker::admit).transpose() {
            Ok(admission) => admission,
            Err(_) if inside_trial || patience == Patience::Waits => None,
            Err(wait) => return Err(Rejected::new(Reason::Breaker, wait + self.clock.lag())),
        };
        let in_trial = inside_trial || admission.is_some_and(Admission::is_trial);
        Ok(Permit { origin: Arc::clone(self), slot: Some(slot), in_trial, patience, admission })
    }

    /// Applies `step` to the breaker, if there is one, and logs its transitions.
    fn with_breaker<T>(&self, step: impl FnOnce(&mut Breaker, Moment) -> T) -> Option<T> {
        let mut breaker = self.breaker.as_ref()?.lock();
        let (now, before) = (self.clock.now(), breaker.state());
        breaker.advance(now);
        let between = breaker.state();
        let outcome = step(&mut breaker, now);
        let after = breaker.state();
        drop(breaker);
        self.log_transition(before, between);
        self.log_transition(between, after);
        Some(outcome)
    }

    fn log_transition(&self, from: BreakerState, to: BreakerState) {
        match to {
            _ if from == to => {}
            BreakerState::Open => tracing::warn!(origin = self.name, %from, "the breaker is {to}"),
            _ => tracing::info!(origin = self.name, %from, "the breaker is {to}"),
        }
    }
}

fn rank(patience: Patience, held: &Held) -> Rank {
    match patience {
        Patience::Background if held.is_empty() => Rank::Background,
        _ if held.is_nested() => Rank::Awaited,
        _ => Rank::Caller,
    }
}

/// Lets one load use its origin. If it is just dropped, the breaker learns nothing.
pub(crate) struct Permit {
    pub(super) origin: Arc<Origin>,
    /// Shared with the loads nested in this one.
    pub(super) slot: Option<Arc<Slot>>,
    pub(super) in_trial: bool,
    pub(crate) patience: Patience,
    admission: Option<Admission>,
}

impl Permit {
    /// Passes `max_qps`. Comes after the lease, so that only a load that will run uses a turn.
    pub(crate) async fn pace(&mut self) -> Result<(), Rejected> {
        let Some(pacer) = &self.origin.pacer else { return Ok(()) };
        match self.patience {
            Patience::Refusable => pacer.try_turn().await?,
            Patience::Waits => {
                if pacer.try_turn().await.is_err() {
                    pacer.wait_turn().await;
                }
            }
            Patience::Background => {
                if pacer.try_spare_turn().await.is_err() {
                    // Callers must not wait for the slot of a load that waits for them.
                    self.slot = None;
                    pacer.wait_spare_turn().await;
                    if !self.in_trial {
                        self.origin.check_breaker()?;
                    }
                    self.slot = Some(Arc::new(self.origin.slots.take(Rank::Awaited).await));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn finish(mut self, verdict: Verdict) {
        if let Some(admission) = self.admission.take() {
            self.origin.with_breaker(|breaker, now| breaker.record(admission, verdict, now));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(trial) = self.admission.filter(|admission| admission.is_trial()) {
            self.origin.with_breaker(|breaker, _| breaker.abandon(trial));
        }
    }
}

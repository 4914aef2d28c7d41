//! All that a runtime holds in the process, and what invalidations and the store's events do to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::freshness::Hearing;
use super::instance::{FunctionState, Instance};
use crate::catalog::Calls;
use crate::clock::{Clock, Moment, Throttle};
use crate::config::Config;
use crate::error::Error;
use crate::function::{Strategy, Tier, registry};
use crate::invalidation::{Floor, Floors, Tick, Ticker};
use crate::key::Key;
use crate::local::Budget;
use crate::redis::LinkEvent;
use crate::store::{Change, Event};

/// The longest that a silent subscription or a frozen process can leave a copy in use.
const TRUST_BOUND: Duration = Duration::from_secs(2);

/// Whether a runtime has a store to share values through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    Fleet,
    Alone,
}

pub(crate) struct LocalTier {
    pub(crate) clock: Clock,
    /// By the functions' indices.
    pub(crate) functions: Box<[FunctionState]>,
    /// Copies from before this tick may have missed an invalidation.
    pub(crate) gap: Floor,
    trusted_until: AtomicU64,
    /// [`TRUST_BOUND`], less what the clock can be behind at either end.
    trust_lasts: Duration,
    pub(super) budget: Arc<Budget>,
    pub(crate) floors: Arc<Floors>,
    pub(crate) ticker: Ticker,
    /// Raised when a server is lost, since nobody will then say that a lease on it has ended.
    pub(super) outage: Floor,
    pub(crate) check_ins: Calls,
    namespace: String,
    gap_log: Throttle,
}

impl LocalTier {
    /// Fails if `config` overrides a function that does not exist.
    pub(super) fn new(config: &Config, sharing: Sharing, clock: Clock) -> Result<Self, Error> {
        let mut overrides = vec![None; registry::all().len()];
        for (name, own) in &config.functions {
            if overrides[registry::resolve(name)?].replace(own).is_some() {
                let problem = "another table under `functions` names the same function".to_owned();
                return Err(Error::Config { setting: format!("functions.{name}"), problem });
            }
        }
        let functions = registry::all().iter().zip(overrides).map(|(named, own)| {
            let tier =
                if sharing == Sharing::Fleet { named.function.spec.tier } else { Tier::Local };
            FunctionState::new(named, own.cloned().unwrap_or_default(), tier)
        });
        let trusted_until = if sharing == Sharing::Fleet { Moment::PAST } else { Moment::NEVER };
        Ok(Self {
            clock,
            functions: functions.collect(),
            gap: Floor::default(),
            trusted_until: AtomicU64::new(trusted_until.0),
            trust_lasts: TRUST_BOUND.saturating_sub(2 * clock.lag()),
            budget: Budget::new(config.local.total_bytes),
            floors: Arc::default(),
            ticker: Ticker::default(),
            outage: Floor::default(),
            check_ins: Calls::default(),
            namespace: config.namespace.clone(),
            gap_log: Throttle::default(),
        })
    }

    #[inline]
    pub(super) fn trusted_until(&self) -> Moment {
        Moment(self.trusted_until.load(Ordering::Acquire))
    }

    pub(super) fn hearing(&self) -> Hearing {
        // In this order, since a gap comes before the sign of life that follows it.
        let until = self.trusted_until();
        Hearing { until, gap: self.gap.get(), lasts: self.trust_lasts }
    }

    pub(super) fn hear(&self, event: Event) {
        self.check_ins.hear(&event);
        match event {
            // A message that comes late must not start a value's stale time anew.
            Event::Changed(change) => {
                self.apply(&change, self.clock.now().min(self.trusted_until()));
            }
            Event::Wake { function, key } => {
                for instance in self.instances_of(&function) {
                    instance.namesakes.visit(&key, |key| instance.flights.wake(key));
                }
            }
            Event::Link(LinkEvent::HeardUpTo(moment)) => {
                self.trusted_until.fetch_max((moment + self.trust_lasts).0, Ordering::AcqRel);
            }
            Event::Link(LinkEvent::Gap | LinkEvent::MasterChanged) => {
                self.gap.raise(self.ticker.current());
                if self.gap_log.allows(self.clock.now()) {
                    tracing::warn!(
                        namespace = self.namespace,
                        "invalidations may have been missed, so each copy is checked against Redis \
                         at its next call, or loaded again if Redis does not hold it"
                    );
                }
            }
            Event::Link(LinkEvent::Down) => self.outage.raise(self.ticker.current()),
            Event::Link(LinkEvent::Up | LinkEvent::Restarted) | Event::RollCall => {}
        }
    }

    /// Applies an invalidation that was made at `moment`, in time that grows with neither the
    /// copies nor the flights.
    pub(super) fn apply(&self, change: &Change, moment: Moment) {
        let floor = self.ticker.current();
        match change {
            Change::Key { function, key, effect } => {
                let moment = moment - self.clock.lag();
                self.instances_of(function)
                    .for_each(|it| it.invalidate(key, *effect, floor, moment));
            }
            Change::Tag(_) => {}
            Change::Clear(function) | Change::Overflow(function) => {
                self.function(function).inspect(|function| function.floor.raise(floor));
                self.instances_of(function).for_each(|it| it.copies.sweep_by(Moment::PAST));
            }
        }
        if self.floors.raise(change, &self.ticker) {
            self.budget.sweep_by(Moment::PAST);
        }
    }

    /// Has the next call of a key that has turned hot work out again when to reload it.
    pub(super) fn turn_hot(&self, function: usize, key: &Key) {
        let function = &self.functions[function];
        if function.function.spec.strategy == Strategy::LogicalExpire {
            for instance in function.instances() {
                instance.namesakes.visit(key, |key| instance.copies.end_quiet(key));
            }
        }
    }

    /// Has a function's calls run its body until `end`, which may have passed. Returns the time until then.
    pub(crate) fn turn_off(&self, function: usize, end: Moment) -> Duration {
        let (state, now) = (&self.functions[function], self.clock.now());
        let (function, was_off) = (&*state.name, state.is_off(now));
        state.off_until.store(end.0, Ordering::SeqCst);
        match (was_off, state.is_off(now)) {
            (false, true) => {
                self.apply(&Change::Clear(state.name.clone()), now);
                tracing::warn!(function, "cachectl has turned caching off");
            }
            (true, false) => tracing::info!(function, "caching is on again"),
            _ => {}
        }
        end.since(now)
    }

    /// Frees every copy and pin.
    pub(super) fn empty(&self) {
        for function in &self.functions {
            function.floor.raise(Tick::LAST);
            function.instances().for_each(|instance| instance.empty());
        }
    }

    /// `None` for a function of another program that shares the namespace.
    fn function(&self, name: &str) -> Option<&FunctionState> {
        self.functions.get(registry::index_of(name)?)
    }

    fn instances_of(&self, name: &str) -> impl Iterator<Item = &Arc<Instance>> {
        self.function(name).into_iter().flat_map(FunctionState::instances)
    }
}

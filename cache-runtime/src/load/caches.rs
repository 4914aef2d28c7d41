//! All that a runtime holds in the process, and what invalidations and the store's events do to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::cache::{Cache, Family};
use super::watch::Watches;
use crate::clock::{Clock, Moment};
use crate::config::{Config, FunctionConfig};
use crate::error::Error;
use crate::function::policy::Policy;
use crate::function::{Tier, registry};
use crate::local::{Floor, Tags, Tick, Ticker};
use crate::store::{Change, Event, Listener};
use crate::tasks::Tasks;

/// How long a copy is served after the last sign that invalidations arrive. This bounds what a
/// silent subscription or a frozen process can miss to 2 s, the coarse clock's lag included.
pub(super) const TRUST_FOR: Duration = Duration::from_millis(1_980);

/// Whether a runtime has a store to share values through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Company {
    Fleet,
    Alone,
}

pub(crate) struct Caches {
    pub(crate) clock: Clock,
    /// By the functions' indices.
    pub(crate) families: Box<[Family]>,
    /// Copies from before this tick may have missed an invalidation.
    pub(super) gap: Floor,
    trusted_until: AtomicU64,
    pub(super) tags: Tags,
    pub(super) ticker: Ticker,
    pub(super) watches: Watches,
    tasks: Tasks,
}

impl Caches {
    /// Fails if `config` overrides a function that does not exist.
    pub(crate) fn new(
        config: &Config,
        company: Company,
        clock: Clock,
        tasks: Tasks,
    ) -> Result<Arc<Self>, Error> {
        let mut overrides = vec![None; registry::all().len()];
        for (name, own) in &config.functions {
            if overrides[registry::resolve(name)?].replace(own).is_some() {
                let problem = "another table under `functions` names the same function".to_owned();
                return Err(Error::Config { setting: format!("functions.{name}"), problem });
            }
        }
        let families = registry::all().iter().zip(overrides).map(|(named, own)| {
            let tier = match company {
                Company::Fleet => named.function.spec.tier,
                Company::Alone => Tier::Local,
            };
            let policy = Policy::new(
                named.function,
                config,
                own.unwrap_or(&FunctionConfig::default()),
                tier,
            );
            Family::new(named, policy)
        });
        let trusted_until = if company == Company::Alone { Moment::NEVER } else { Moment::PAST };
        Ok(Arc::new(Self {
            clock,
            families: families.collect(),
            gap: Floor::default(),
            trusted_until: AtomicU64::new(trusted_until.0),
            tags: Tags::default(),
            ticker: Ticker::default(),
            watches: Watches::default(),
            tasks,
        }))
    }

    #[inline]
    pub(super) fn trusted_until(&self) -> Moment {
        Moment(self.trusted_until.load(Ordering::Acquire))
    }

    pub(crate) fn listener(self: &Arc<Self>) -> Listener {
        let caches = self.clone();
        Arc::new(move |event| caches.hear(event))
    }

    fn hear(self: &Arc<Self>, event: Event) {
        match event {
            // A message that comes late must not start a value's stale time anew.
            Event::Changed(change) => {
                self.apply_from(&change, self.clock.now().min(self.trusted_until()));
            }
            Event::Wake { function, key } => {
                self.of(&function).for_each(|cache| cache.flights.wake(&key));
            }
            Event::HeardUpTo(moment) => {
                self.trusted_until.fetch_max((moment + TRUST_FOR).0, Ordering::AcqRel);
            }
            Event::Gap | Event::MasterChanged => {
                self.gap.raise(self.ticker.current());
                self.stir();
            }
            Event::Down => self.stir(),
            Event::Up | Event::Restarted => {}
        }
    }

    /// Applies an invalidation to this process, in time that does not grow with its copies.
    pub(super) fn apply(self: &Arc<Self>, change: &Change) {
        self.apply_from(change, self.clock.now());
    }

    fn apply_from(self: &Arc<Self>, change: &Change, moment: Moment) {
        self.watches.hear(change);
        let floor = self.ticker.current();
        match change {
            Change::Key { function, key, effect } => {
                let moment = moment - self.clock.lag();
                self.of(function).for_each(|cache| cache.invalidate(key, *effect, floor, moment));
            }
            Change::Tag(tag) => {
                if self.tags.raise(tag, floor) {
                    self.stir();
                }
            }
            Change::Clear(function) | Change::Overflow(function) => {
                if let Some(family) = self.family(function) {
                    family.floor.raise(floor);
                    self.stir();
                }
            }
        }
    }

    /// Has flights and pins notice that a floor has moved, or that the store has gone.
    fn stir(self: &Arc<Self>) {
        for (index, family) in self.families.iter().enumerate() {
            for cache in family.caches() {
                cache.flights.stir();
                if cache.pins.needs_review() {
                    let (caches, cache) = (self.clone(), cache.clone());
                    self.tasks.keep(async move {
                        let floor = || caches.families[index].floor.get().max(caches.gap.get());
                        cache.pins.review(floor, caches.clock.now());
                    });
                }
            }
        }
    }

    /// Frees every copy and pin.
    pub(super) fn empty(&self) {
        for family in &self.families {
            family.floor.raise(Tick::LAST);
            for cache in family.caches() {
                cache.copies.clear();
                cache.pins.clear();
            }
        }
    }

    /// `None` for a function of another program that shares the namespace.
    fn family(&self, name: &str) -> Option<&Family> {
        self.families.get(registry::index_of(name)?)
    }

    fn of(&self, name: &str) -> impl Iterator<Item = &Arc<Cache>> {
        self.family(name).into_iter().flat_map(Family::caches)
    }
}

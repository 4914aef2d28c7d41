//! One runtime's parts, put together.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Semaphore;

use super::caches::{Caches, Company};
use super::invalidation::Repeats;
use super::renewal::Renewals;
use crate::clock::Clock;
use crate::config::Config;
use crate::envelope::Revision;
use crate::error::{Error, nearest};
use crate::function::registry;
use crate::guard::Origin;
use crate::hot::Hotspot;
use crate::store::{Listener, ProcessId, Stores, random_word};
use crate::tasks::Tasks;

/// Refreshes that wait for a worker or run. Beyond that, stale values are served a little longer.
pub(super) const MOST_REFRESHES: usize = 16_384;

pub(crate) struct Engine {
    pub(crate) caches: Arc<Caches>,
    pub(crate) config: Config,
    pub(crate) stores: Stores,
    pub(crate) origins: BTreeMap<String, Arc<Origin>>,
    pub(crate) hotspot: Option<Arc<Hotspot>>,
    pub(crate) tasks: Tasks,
    #[cfg(feature = "metrics")]
    pub(super) metrics: crate::metrics::Publisher,
    pub(super) renewals: Arc<Renewals>,
    pub(super) repeats: Repeats,
    pub(super) refresh_queue: Arc<Semaphore>,
    pub(super) refresh_workers: Semaphore,
    serials: AtomicU64,
}

impl Engine {
    /// Connects to the Redis that `config` names, if any.
    pub(crate) async fn connect(config: Config) -> Result<Arc<Self>, Error> {
        check(&config)?;
        let tasks = Tasks::default();
        let company = if config.redis.is_some() { Company::Fleet } else { Company::Alone };
        let caches = Caches::new(&config, company, Clock::System, tasks.clone())?;
        let stores = Stores::connect(&config, &caches.listener(), &tasks).await?;
        let engine = Self::start(config, caches, stores, tasks);
        engine.catch_up().await;
        Ok(engine)
    }

    /// The engine of a process that has not called `init`.
    pub(super) fn in_process() -> Arc<Self> {
        let (clock, tasks) = (Clock::System, Tasks::default());
        Self::build(Config::default(), Company::Alone, clock, tasks, |_| Stores::alone(clock))
            .expect("the default configuration names no function")
    }

    /// An engine on in-memory stores.
    #[cfg(feature = "test-util")]
    pub(crate) fn simulated(
        config: Config,
        clock: Clock,
        fleet: Option<&crate::store::MemoryFleet>,
    ) -> Result<Arc<Self>, Error> {
        check(&config)?;
        let tasks = Tasks::on(tokio::runtime::Handle::current());
        let (company, namespace) =
            (fleet.map_or(Company::Alone, |_| Company::Fleet), config.namespace.clone());
        let engine = Self::build(config, company, clock, tasks.clone(), |listener| match fleet {
            Some(fleet) => fleet.join(&namespace, listener, &tasks),
            None => Stores::alone(clock),
        })?;
        // In-memory stores answer at once.
        futures_util::FutureExt::now_or_never(engine.catch_up());
        Ok(engine)
    }

    fn build(
        config: Config,
        company: Company,
        clock: Clock,
        tasks: Tasks,
        stores: impl FnOnce(Listener) -> Stores,
    ) -> Result<Arc<Self>, Error> {
        let caches = Caches::new(&config, company, clock, tasks.clone())?;
        let stores = stores(caches.listener());
        Ok(Self::start(config, caches, stores, tasks))
    }

    fn start(config: Config, caches: Arc<Caches>, stores: Stores, tasks: Tasks) -> Arc<Self> {
        let clock = caches.clock;
        let origins = config.origins.iter().map(|(name, settings)| {
            let origin = Arc::new(Origin::new(name, settings, stores.rates.clone(), clock));
            tasks.keep(origin.clone().attend());
            (name.clone(), origin)
        });
        let origins = origins.collect();
        let renewals = Arc::new(Renewals::default());
        if let Some(entries) = &stores.entries {
            tasks.keep(renewals.clone().attend(
                entries.clone(),
                clock,
                config.refresh.lock_timeout,
            ));
        }
        let hotspot = Hotspot::new(&config.hotspot, stores.counts.clone(), clock);
        if let Some(hotspot) = hotspot.clone() {
            let caches = caches.clone();
            tasks.keep(hotspot.attend(move |function, key| caches.turn_hot(function, key)));
        }
        let engine = Arc::new(Self {
            #[cfg(feature = "metrics")]
            metrics: crate::metrics::Publisher::new(&config.namespace),
            refresh_queue: Arc::new(Semaphore::new(MOST_REFRESHES)),
            refresh_workers: Semaphore::new(config.refresh.workers.min(MOST_REFRESHES)),
            // Random, so that the revisions of unshared values differ between processes.
            serials: AtomicU64::new(random_word() >> 12),
            repeats: Repeats::default(),
            caches,
            config,
            stores,
            origins,
            hotspot,
            tasks,
            renewals,
        });
        // On a test's clock, a timer would have to tick through every pause that the test skips.
        #[cfg(feature = "metrics")]
        if matches!(clock, Clock::System) {
            engine.keep_publishing_metrics();
        }
        engine
    }

    async fn catch_up(&self) {
        if let Some(hotspot) = &self.hotspot {
            hotspot.catch_up().await;
        }
    }

    pub(super) fn process(&self) -> ProcessId {
        self.stores.process
    }

    /// A number that no other member or claim of this runtime has.
    pub(super) fn serial(&self) -> u64 {
        self.serials.fetch_add(1, Ordering::Relaxed)
    }

    /// The revision of a value that no store has numbered.
    pub(super) fn own_revision(&self) -> Revision {
        Revision(self.serial())
    }

    /// Whether there is a store, and it answers.
    pub(crate) fn store_is_up(&self) -> bool {
        self.stores.entries.as_ref().is_some_and(|entries| entries.is_up())
    }

    /// Background reloads that wait for a worker or run.
    pub(crate) fn refreshes(&self) -> usize {
        MOST_REFRESHES - self.refresh_queue.available_permits()
    }

    /// Sends what is pending, frees leases, and stops.
    pub(crate) async fn shutdown(self: &Arc<Self>) {
        self.stop();
        self.flush_repeats().await;
        if let Some(entries) = &self.stores.entries {
            self.renewals.release_all(&**entries).await;
        }
        self.stores.close().await;
        #[cfg(feature = "metrics")]
        self.publish_metrics();
    }

    /// Ends background work and caching: from now on calls only run their bodies.
    pub(super) fn stop(&self) {
        self.tasks.stop();
        self.caches.empty();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Finds what is wrong with `config`, or with the names that it shares with the program.
fn check(config: &Config) -> Result<(), Error> {
    config.validate()?;
    registry::check_names()?;
    let used = || registry::all().iter().map(|named| named.function.spec.origin).chain(["default"]);
    let Some(unused) = config.origins.keys().find(|name| !used().any(|origin| origin == *name))
    else {
        return Ok(());
    };
    let hint = nearest(unused, used()).map(|name| format!("; did you mean `{name}`?"));
    Err(Error::Config {
        setting: format!("origins.{unused}"),
        problem: format!("no cached function has this origin{}", hint.unwrap_or_default()),
    })
}

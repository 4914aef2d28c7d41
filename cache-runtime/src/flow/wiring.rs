//! Puts a runtime's parts together. No task starts before every server has connected.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use super::engine::{Engine, MOST_REFRESHES};
use super::local_tier::{LocalTier, Sharing};
use super::renewal::Renewals;
use super::sweep;
use crate::backup::Backed;
use crate::bloom::{Filtered, Filters, Restarts};
use crate::catalog::Catalog;
use crate::clock::Clock;
use crate::config::Config;
use crate::error::{Error, nearest};
use crate::function::registry;
use crate::guard::{self, Origin};
use crate::hot::Hotspot;
use crate::invalidation::{Backlog, Follower, Invalidator, Overflow, Reach, Replaying};
use crate::redis::LinkEvent;
use crate::store::redis::RedisStore;
use crate::store::{Backend, Event, Listener, ProcessId, Store, random_word};
use crate::tasks::Tasks;

/// An engine that is still connecting.
pub(crate) struct Wiring {
    config: Config,
    local: Arc<LocalTier>,
    process: ProcessId,
    overflow: Arc<Overflow>,
    restarts: Arc<Restarts>,
    filtered: Filtered,
    /// The primary, and then the backup.
    servers: Vec<(Backend, Arc<Backlog>)>,
}

impl Wiring {
    /// Connects to the Redis that `config` names, if any. An `async fn` would be compiled again with
    /// each program that awaits it.
    #[inline(never)]
    pub(crate) fn connect(
        config: Config,
        filtered: Filtered,
    ) -> BoxFuture<'static, Result<Arc<Engine>, Error>> {
        Box::pin(Self::open_and_start(config, filtered))
    }

    async fn open_and_start(config: Config, filtered: Filtered) -> Result<Arc<Engine>, Error> {
        check(&config)?;
        let targets: Vec<_> = config.redis.iter().chain(&config.backup).cloned().collect();
        let sharing = if targets.is_empty() { Sharing::Alone } else { Sharing::Fleet };
        let mut wiring = Self::new(config, sharing, Clock::System)?;
        wiring.filtered = filtered;
        let mut stores = Vec::new();
        for target in targets {
            let (listener, backlog) = wiring.listen_to_next_server();
            let store = RedisStore::open(&target, &wiring.config, wiring.process, listener).await?;
            let store = Arc::new(store);
            stores.push(store.clone());
            wiring.servers.push((Backend::Redis(store), backlog));
        }
        let engine = wiring.start(Tasks::default());
        for cluster in stores.iter().filter(|store| store.link.is_cluster()).cloned() {
            let local = engine.local.clone();
            engine.tasks.keep(cluster.watch_bus(move || local.hear(Event::Link(LinkEvent::Gap))));
        }
        #[cfg(feature = "metrics")]
        keep_publishing_metrics(&engine);
        if !stores.is_empty() {
            let mut catalog =
                Catalog::new(stores, engine.local.clone(), (&engine.config, engine.process));
            let is_done = catalog.check_in().await;
            engine.tasks.keep(catalog.keep_up(is_done));
        }
        if let Some(hotspot) = &engine.hotspot {
            hotspot.catch_up().await;
        }
        Ok(engine)
    }

    /// The engine of a process that has not called `init`.
    pub(super) fn in_process() -> Arc<Engine> {
        let wiring = Self::new(Config::default(), Sharing::Alone, Clock::System);
        let engine = wiring.expect("the defaults name no function").start(Tasks::default());
        #[cfg(feature = "metrics")]
        keep_publishing_metrics(&engine);
        engine
    }

    /// An engine on a test's clock and tokio runtime, with an in-memory server or none.
    #[cfg(feature = "test-util")]
    pub(crate) fn simulate(
        config: Config,
        clock: Clock,
        server: Option<&Arc<crate::store::memory::MemoryServer>>,
    ) -> Result<Arc<Engine>, Error> {
        check(&config)?;
        let mut wiring =
            Self::new(config, server.map_or(Sharing::Alone, |_| Sharing::Fleet), clock)?;
        if let Some(server) = server {
            let (listener, backlog) = wiring.listen_to_next_server();
            let store = server.join(wiring.process, listener);
            wiring.servers.push((Backend::Memory(Arc::new(store)), backlog));
        }
        let engine = wiring.start(Tasks::on(tokio::runtime::Handle::current()));
        if let Some(hotspot) = &engine.hotspot {
            // Memory answers at once.
            futures_util::FutureExt::now_or_never(hotspot.catch_up());
        }
        Ok(engine)
    }

    fn new(config: Config, sharing: Sharing, clock: Clock) -> Result<Self, Error> {
        Ok(Self {
            local: Arc::new(LocalTier::new(&config, sharing, clock)?),
            process: ProcessId(random_word().max(1)),
            overflow: Arc::new(Overflow::new(&config.namespace, clock)),
            restarts: Arc::default(),
            filtered: Filtered::Declared,
            servers: Vec::new(),
            config,
        })
    }

    fn listen_to_next_server(&self) -> (Listener, Arc<Backlog>) {
        let backlog = Backlog::new(self.local.clock, self.overflow.clone());
        // Only the primary holds filters.
        let restarts = self.servers.is_empty().then(|| self.restarts.clone());
        let (local, its_backlog) = (self.local.clone(), backlog.clone());
        let listener = move |event| {
            if let Event::Link(event) = event {
                its_backlog.hear(event);
                restarts.as_ref().inspect(|restarts| restarts.hear(event));
            }
            local.hear(event);
        };
        (Arc::new(listener), backlog)
    }

    fn start(self, tasks: Tasks) -> Arc<Engine> {
        let Self { config, local, process, overflow, restarts, filtered, servers } = self;
        let (clock, primary) = (local.clock, servers.first().map(|(backend, _)| backend));

        let filters = Arc::new(Filters::new(servers.first(), restarts, filtered));
        let delivery = tasks.sibling();
        let store = store_on(&servers, filters.clone(), process, &delivery);
        let tier = local.clone();
        let reach = Reach {
            process: Box::new(move |change| tier.apply(change, clock.now())),
            store: store.clone().map(|store| (store, process)),
            backlogs: servers.iter().map(|(_, backlog)| backlog.clone()).collect(),
            filters: filters.clone(),
        };
        let again_after = config.invalidate_again_after;
        let invalidator = Invalidator::new(reach, again_after, overflow, clock, delivery);
        tasks.keep(filters.clone().drop_after_restarts());

        tasks.keep(sweep::keep_sweeping(local.clone()));

        let rates = guard::rate_store(primary, clock);
        let origins = config.origins.iter().map(|(name, settings)| {
            let origin = Arc::new(Origin::new(name, settings, rates.clone(), clock));
            tasks.keep(origin.clone().count_fleet());
            (name.clone(), origin)
        });
        let hotspot = Hotspot::new(&config.hotspot, primary, clock);
        if let Some(hotspot) = hotspot.clone() {
            let local = local.clone();
            tasks.keep(hotspot.track(move |function, key| local.turn_hot(function, key)));
        }
        Arc::new(Engine {
            renewals: store.clone().map(|store| Renewals::start(store, &config, clock, &tasks)),
            origins: origins.collect(),
            backends: servers.into_iter().map(|(backend, _)| backend).collect(),
            #[cfg(feature = "metrics")]
            metrics: crate::metrics::Publisher::new(&config.namespace),
            refresh_queue: Arc::new(Semaphore::new(MOST_REFRESHES)),
            refresh_workers: Semaphore::new(config.refresh.workers.min(MOST_REFRESHES)),
            // Random, so that the revisions of unshared values differ between processes.
            serials: (random_word() >> 12).into(),
            local,
            config,
            process,
            store,
            invalidator,
            rates,
            filters,
            hotspot,
            tasks,
        })
    }
}

/// The servers as one store, which replays to each what it is owed.
fn store_on(
    servers: &[(Backend, Arc<Backlog>)],
    filters: Arc<dyn Follower>,
    process: ProcessId,
    tasks: &Tasks,
) -> Option<Arc<dyn Store>> {
    let replaying = |(backend, backlog): &(Backend, Arc<Backlog>), first| {
        Replaying::new(backend.store(), backlog.clone(), first)
    };
    let primary = replaying(servers.first()?, Some(filters));
    if let Some(backup) = servers.get(1) {
        return Some(Arc::new(Backed::start(primary, replaying(backup, None), process, tasks)));
    }
    tasks.keep(primary.clone().replay(None));
    Some(primary)
}

/// Not for a test's engine, whose timer would have to tick through every pause that the test skips.
#[cfg(feature = "metrics")]
fn keep_publishing_metrics(engine: &Arc<Engine>) {
    let weak = Arc::downgrade(engine);
    engine.tasks.keep(async move {
        loop {
            tokio::time::sleep(crate::metrics::PERIOD).await;
            let Some(engine) = weak.upgrade() else { return };
            engine.publish_metrics();
        }
    });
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

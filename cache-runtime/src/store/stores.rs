//! One runtime's stores, put together from its configuration.

use std::sync::{Arc, OnceLock};

use super::backup::Backed;
use super::filter::{Filters, Fingerprint, Presence, RedisFilters};
use super::hot::{CountStore, RedisCounts};
use super::rate::{MemoryRates, RateStore, RedisRates};
use super::redis::RedisEntries;
use super::replay::{Backlog, Replaying};
use super::{Address, Entries, Listener, ProcessId, random_word};
use crate::clock::Clock;
use crate::config::{Config, RedisTarget};
use crate::error::Error;
use crate::redis::Link;
use crate::tasks::Tasks;

pub(crate) struct Stores {
    pub(crate) process: ProcessId,
    /// Absent without a fleet: the copies in the process are then all that there is.
    pub(crate) entries: Option<Arc<dyn Entries>>,
    pub(crate) rates: Arc<dyn RateStore>,
    /// Absent without a fleet.
    pub(crate) counts: Option<Arc<dyn CountStore>>,
    pub(crate) filters: Filters,
    /// The primary, and then the backup.
    servers: Vec<Arc<Replaying>>,
    links: Vec<Arc<Link>>,
}

impl Stores {
    /// The stores of a runtime that shares nothing.
    pub(crate) fn alone(clock: Clock) -> Self {
        Self {
            process: ProcessId(random_word().max(1)),
            entries: None,
            rates: Arc::new(MemoryRates::new(clock)),
            counts: None,
            filters: Filters::in_memory(),
            servers: Vec::new(),
            links: Vec::new(),
        }
    }

    pub(crate) async fn connect(
        config: &Config,
        listener: &Listener,
        tasks: &Tasks,
    ) -> Result<Self, Error> {
        let mut stores = Self::alone(Clock::System);
        let Some(target) = &config.redis else { return Ok(stores) };
        let (primary, link) =
            stores.open(target, config, &stores.filters.listen(listener.clone())).await?;
        tasks.keep(stores.filters.clone().attend());
        stores.counts = Some(Arc::new(RedisCounts::new(link.clone(), &config.namespace)));
        stores.rates = Arc::new(RedisRates::new(link, &config.namespace));
        stores.entries = Some(match &config.backup {
            None => primary,
            Some(target) => {
                let (backup, _) = stores.open(target, config, listener).await?;
                Arc::new(Backed::new(primary, backup, tasks.clone()))
            }
        });
        Ok(stores.attended(tasks))
    }

    async fn open(
        &mut self,
        target: &RedisTarget,
        config: &Config,
        listener: &Listener,
    ) -> Result<(Arc<Replaying>, Arc<Link>), Error> {
        let backlog = Backlog::new(Clock::System);
        let listener = backlog.listen(listener.clone());
        let server = RedisEntries::open(target, config, self.process, listener).await?;
        let link = server.link().clone();
        if self.servers.is_empty() {
            self.filters.store = Arc::new(RedisFilters::new(link.clone(), &config.namespace));
        }
        self.links.push(link.clone());
        Ok((self.add(Arc::new(server), backlog), link))
    }

    pub(super) fn add(
        &mut self,
        server: Arc<dyn Entries>,
        backlog: Arc<Backlog>,
    ) -> Arc<Replaying> {
        let restores = self.servers.first().cloned();
        let filters = restores.is_none().then(|| self.filters.clone());
        if let Some(primary) = &restores {
            primary.backed_by.get_or_init(|| backlog.clone());
        }
        let backed_by = OnceLock::new();
        let server = Arc::new(Replaying { server, backlog, restores, backed_by, filters });
        self.servers.push(server.clone());
        server
    }

    pub(super) fn attended(self, tasks: &Tasks) -> Self {
        self.servers.iter().for_each(|server| tasks.keep(server.clone().attend()));
        self
    }

    /// Whether the primary answers, and then the backup, as far as they are configured.
    pub(crate) fn servers_up(&self) -> impl Iterator<Item = bool> {
        self.servers.iter().map(|server| server.is_up())
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.links.iter().any(|link| link.is_congested())
    }

    /// Whether the function's filter lacks the key, and cannot be behind.
    pub(crate) async fn denies(&self, at: &Address) -> bool {
        let is_sound = || {
            let is_in_step = |it: &Arc<Replaying>| it.is_settled() && it.backlog.check(at).is_ok();
            self.filters.are_current() && self.servers.first().is_none_or(is_in_step)
        };
        let check = || self.filters.store.check(&at.variant.function, Fingerprint::of(&at.key));
        is_sound() && check().await == Ok(Presence::Absent) && is_sound()
    }

    /// Invalidations that a server has yet to take.
    pub(crate) fn backlog(&self) -> usize {
        self.servers.iter().map(|server| server.backlog.len()).sum()
    }

    /// Tries once more to send the backlog, and disconnects.
    pub(crate) async fn close(&self) {
        for server in &self.servers {
            server.replay().await;
        }
        if self.backlog() > 0 {
            tracing::error!(
                count = self.backlog(),
                "invalidations were not sent to Redis before shutdown"
            );
        }
        self.links.iter().for_each(|link| link.close());
    }
}

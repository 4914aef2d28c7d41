//! The way to a fleet: its Redis, its backup and its catalog.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use cache_runtime::admin::{
    self, Access, Key, Notice, Prefix, Sender, Server, Written, locate, nearest,
};
use cache_runtime::{Config, Error, HotspotConfig, RedisTarget};
use serde::Serialize;

use crate::arguments::Connection;
use crate::catalog::{self, Catalog, Function};
use crate::output::{counted, note};
use crate::scan::Scan;
use crate::spelling::Spelled;

/// The search for other namespaces gives up after this many keys of a master.
const MOST_SEARCHED: u64 = 100_000;

pub struct Fleet {
    pub options: Connection,
    pub primary: Deployment,
    /// Absent until [`Self::find_backup`], unless the options name it.
    pub backup: Option<Deployment>,
    pub catalog: Catalog,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Primary,
    Backup,
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

pub struct Deployment {
    pub target: RedisTarget,
    pub server: Result<Server, Error>,
}

impl Fleet {
    /// Fails unless some process has published its functions in the namespace.
    pub async fn open(
        options: Connection,
        listener: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Self> {
        let fleet = Self::connect(options, listener).await?;
        if fleet.catalog.functions.is_empty() {
            bail!(fleet.why_empty().await?);
        }
        Ok(fleet)
    }

    pub async fn connect(
        options: Connection,
        listener: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Self> {
        let urls = options
            .redis
            .as_deref()
            .context("say where Redis is, with --redis URL or REDIS_URL")?;
        let primary =
            options.reach(options.primary(urls), options.master.is_some(), listener).await;
        let mut backup = None;
        if let Some(urls) = &options.backup {
            let target = options.trusting(target(urls, options.backup_master.as_deref()), urls);
            backup = Some(options.reach(target, options.backup_master.is_some(), drop).await);
        }
        let mut fleet = Self { options, primary, backup, catalog: Catalog::default() };
        fleet.catalog = Catalog::read(fleet.server()?).await?;
        if let Err(error) = &fleet.primary.server {
            note(format_args!("warning: going on with the backup: {error}"));
        }
        Ok(fleet)
    }

    /// The primary, or else the backup.
    pub fn server(&self) -> Result<&Server, Error> {
        let backup = || self.backup.as_ref()?.server.as_ref().ok();
        self.primary.server.as_ref().or_else(|error| backup().ok_or_else(|| error.clone()))
    }

    pub fn deployments(&self) -> impl Iterator<Item = (Role, &Deployment)> {
        let backup = self.backup.iter().map(|backup| (Role::Backup, backup));
        [(Role::Primary, &self.primary)].into_iter().chain(backup)
    }

    /// Connects to the backup that the processes name. No login goes to an address that Redis gave.
    pub async fn find_backup(&mut self) -> Result<()> {
        let named = self.catalog.authorities().into_iter().rev().find_map(|it| it.backup.as_ref());
        let Some(named) = named.filter(|_| self.backup.is_none() && !self.catalog.is_of_backup())
        else {
            return Ok(());
        };
        let urls = named.urls.join(",");
        let backup =
            self.options.reach(self.options.trusting(locate(named), &urls), true, drop).await;
        if let Ok(server) = &backup.server
            && !Catalog::read(server).await.is_ok_and(|catalog| catalog.is_of_backup())
        {
            bail!(
                "the fleet has a backup at {urls}, but that is another server from here; give it with --backup URL"
            );
        }
        self.backup = Some(backup);
        Ok(())
    }

    /// Joins the fleet, so as to invalidate as its processes do.
    pub async fn sender(&mut self) -> Result<Sender> {
        if self.primary.server.is_ok() && self.catalog.is_of_backup() {
            bail!(
                "this Redis is the fleet's backup; give the primary as --redis, and this as --backup"
            );
        }
        self.find_backup().await?;
        let Connection { namespace, timeout, .. } = &self.options;
        let repeats = self.catalog.authorities().into_iter().map(|it| it.invalidate_again_after);
        let again_after = repeats.max().unwrap_or_default();
        let mut config = Config::redis(self.primary.target.clone())
            .namespace(namespace)
            .require_redis(false)
            .redis_timeout(*timeout)
            .invalidate_again_after(again_after)
            .shutdown_grace(again_after.saturating_add(*timeout))
            .hotspot(HotspotConfig::default().enabled(false));
        let mut hint = "";
        if let Some(backup) = &self.backup {
            config = config.backup(backup.target.clone());
            hint = if backup.server.is_err() {
                "; give the backup and its login with --backup URL"
            } else {
                ""
            };
        }
        Sender::connect(config).await.map_err(|error| anyhow!("{error}{hint}"))
    }

    /// The keys of `function` that `spelled` can mean.
    pub async fn keys(&self, function: &Function, spelled: &Spelled) -> Result<Vec<Key>> {
        let misfit = match function.keys(&spelled.0) {
            Ok(keys) => return Ok(keys),
            Err(misfit) => misfit,
        };
        // A type can write its keys in more ways than the processes have seen.
        if let Some(key) =
            spelled.0.iter().find_map(Written::unchecked).filter(|_| !function.is_secret())
        {
            let server = self.server()?;
            let hash = format!("{}/{}", server.key(Prefix::Entry, function.name()), key.text());
            if server.ask::<i64>("PTTL", hash, &[]).await? != -2 {
                return Ok(vec![key]);
            }
        }
        Err(misfit.map_or_else(|| anyhow!("it is not a key"), Into::into))
    }

    pub async fn why_empty(&self) -> Result<String> {
        let (namespace, too_old) = (&self.options.namespace, self.catalog.too_old().len());
        if self.catalog.unreadable > 0 {
            return Ok(format!(
                "the catalog of `{namespace}` is of a later release; install that one's cachectl"
            ));
        } else if too_old > 0 {
            let processes = counted(too_old, "process is", "processes are");
            return Ok(format!(
                "in `{namespace}`, {processes} too old to publish any function; upgrade cache-runtime there"
            ));
        }
        let mut others = namespaces(self.server()?).await.unwrap_or_default();
        others.remove(namespace);
        let hint = match nearest(namespace, others.iter().map(String::as_str)) {
            Some(nearest) => format!("did you mean --namespace {nearest}?"),
            None if others.is_empty() => {
                "check the URL's database number, and that the application has started".into()
            }
            None => format!(
                "give --namespace, one of: {}",
                others.into_iter().take(10).collect::<Vec<_>>().join(", ")
            ),
        };
        Ok(format!("no process has used the namespace `{namespace}` on this Redis; {hint}"))
    }
}

impl Connection {
    fn primary(&self, urls: &str) -> RedisTarget {
        let mut target = self.with_tls(target(urls, self.master.as_deref()));
        if let Some(name) = &self.username {
            target = target.username(name);
        }
        if let Some(path) = &self.password_file {
            target = target.password_file(path);
        }
        match &self.tls_server_name {
            Some(name) => target.tls_server_name(name),
            None => target,
        }
    }

    /// The backup need not use TLS although the primary does.
    fn trusting(&self, target: RedisTarget, urls: &str) -> RedisTarget {
        let is_secure = urls.starts_with("rediss:") || urls.starts_with("valkeys:");
        if is_secure { self.with_tls(target) } else { target }
    }

    fn with_tls(&self, mut target: RedisTarget) -> RedisTarget {
        if let Some(path) = &self.ca_file {
            target = target.ca_file(path);
        }
        match self.cert_file.as_ref().zip(self.key_file.as_ref()) {
            Some((cert, key)) => target.client_certificate(cert, key),
            None => target,
        }
    }

    async fn reach(
        &self,
        mut target: RedisTarget,
        has_its_form: bool,
        listener: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Deployment {
        if !has_its_form && let Err(error) = admin::recognize(&mut target, self.timeout).await {
            return Deployment { target, server: Err(error) };
        }
        let server = Server::open(&target, self.scope(), Access::Read, listener).await;
        Deployment { target, server }
    }

    pub fn scope(&self) -> (&str, Duration) {
        (&self.namespace, self.timeout)
    }
}

/// Without a master's name, its form is yet to be recognized.
fn target(urls: &str, master: Option<&str>) -> RedisTarget {
    let list = admin::split_urls(urls);
    master
        .map_or_else(|| RedisTarget::cluster(&list), |master| RedisTarget::sentinel(&list, master))
}

/// Those with running processes, and those whose catalog a short search finds.
async fn namespaces(server: &Server) -> Result<BTreeSet<String>> {
    let (_, database) = server.channel().rsplit_once(":m/").unwrap_or_default();
    let ending = format!(":m/{database}");
    let channels = catalog::channels(server, &format!("*{ending}/*")).await.unwrap_or_default();
    let mut found: BTreeSet<String> =
        channels.iter().filter_map(|it| Some(it.split_once(&ending)?.0.into())).collect();
    for mut master in server.masters().await.into_iter().flatten() {
        let mut scan = Scan::begin(&mut master, Some("*:i/")).await?;
        while scan.passed < MOST_SEARCHED
            && let Some(keys) = scan.step().await?
        {
            found.extend(
                keys.iter().map(|key| String::from_utf8_lossy(&key[..key.len() - 3]).into()),
            );
        }
    }
    Ok(found)
}

//! The handle on a configured cache.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::config::Config;
use crate::error::Error;
use crate::function::registry;
use crate::guard::RateLimiter;
use crate::health::Health;
use crate::hot::HotKey;
use crate::key::{Key, count_parts};
use crate::load::Engine;
use crate::load::context::{self, Entered, Scope};
use crate::stats::Stats;
use crate::store::{Change, Effect};

/// Connects, and makes the result the process's runtime. What was cached before is dropped.
///
/// Without this call, functions are cached in the process alone, with the default settings.
///
/// # Errors
///
/// As [`Runtime::new`], and [`Error::AlreadyInitialized`] the second time.
pub async fn init(config: Config) -> Result<Runtime, Error> {
    if context::is_initialized() {
        return Err(Error::AlreadyInitialized);
    }
    let runtime = Runtime::new(config).await?;
    context::initialize(runtime.engine.clone())?;
    Ok(runtime)
}

/// The runtime that cached calls use here: that of the innermost [`Runtime::scope`] or
/// [`Runtime::enter`], or else the process's. A handle taken before [`init`] follows it.
#[must_use]
pub fn runtime() -> Runtime {
    Runtime { engine: context::engine() }
}

/// A cache with its settings, memory and connections. Clones are cheap, and share it.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) engine: Arc<Engine>,
}

/// Keeps a runtime current on its thread. See [`Runtime::enter`].
#[must_use = "the runtime is current only until the guard is dropped"]
pub struct EnterGuard {
    _entered: Entered,
    _same_thread: PhantomData<*const ()>,
}

impl Runtime {
    /// Makes a runtime apart from the process's, for [`scope`](Self::scope) or
    /// [`enter`](Self::enter).
    ///
    /// # Errors
    ///
    /// If a setting is unknown or impossible, two functions have one name, or Redis cannot be used.
    pub async fn new(config: Config) -> Result<Self, Error> {
        Ok(Self { engine: Box::pin(Engine::connect(config)).await? })
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        context::in_place_of(&self.engine)
    }

    /// Runs `future`, and the loads that it starts, on this runtime. Tasks that it spawns itself
    /// need a scope of their own.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        Scope::on(self.engine().clone()).around(future)
    }

    /// Makes this runtime current for everything that runs on this thread. Drop nested guards in
    /// reverse order.
    pub fn enter(&self) -> EnterGuard {
        EnterGuard { _entered: Scope::on(self.engine().clone()).enter(), _same_thread: PhantomData }
    }

    /// Drops one key's value, as [`Entry::invalidate`](crate::Entry::invalidate) does.
    ///
    /// `function` is a name, or the end of a path if only one function has it. `key` is a tuple of
    /// the key's parts: `(42,)`.
    ///
    /// # Errors
    ///
    /// If the name or the number of parts is wrong, or Redis did not take the invalidation. In the
    /// last case it holds in this process and is sent again.
    pub fn invalidate<K: Serialize>(
        &self,
        function: &str,
        key: K,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<K> {
        self.apply(key_change(function, &key))
    }

    /// Drops every value that carries `tag`, in time that does not depend on their number.
    ///
    /// # Errors
    ///
    /// If Redis did not take the invalidation. It holds in this process and is sent again.
    pub fn invalidate_tag<T: Serialize>(
        &self,
        tag: T,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<T> {
        self.apply(Key::tag(&tag).map(Change::Tag).map_err(|_| Error::UnserializableKey))
    }

    /// Drops every value of a function, in time that does not depend on their number.
    ///
    /// # Errors
    ///
    /// If the name is unknown, or Redis did not take the invalidation. In the last case it holds in
    /// this process and is sent again.
    pub fn clear(&self, function: &str) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let named = registry::resolve(function).map(|index| &registry::all()[index]);
        self.apply(named.map(|named| Change::Clear(named.name.clone())))
    }

    fn apply(
        &self,
        change: Result<Change, Error>,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let engine = self.engine().clone();
        async move { engine.invalidate(change?).await }
    }

    /// The counters of every cached function.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.engine().stats()
    }

    /// The state of Redis, the breakers and the queues.
    #[must_use]
    pub fn health(&self) -> Health {
        self.engine().health()
    }

    /// The keys over `hotspot.threshold`, hottest first: the fleet's in its last interval, and
    /// those that this process alone has taken over it since. Without Redis, only the latter.
    pub async fn hot_keys(&self) -> Vec<HotKey> {
        match &self.engine().hotspot {
            Some(hotspot) => hotspot.list().await,
            None => Vec::new(),
        }
    }

    /// Brings the `metrics` recorder up to date, as before a scrape. A runtime also does so every
    /// second, unless it is one of the `testing` module's.
    #[cfg(feature = "metrics")]
    pub fn publish_metrics(&self) {
        self.engine().publish_metrics();
    }

    /// Makes a limit of `limit` calls in each `period`, for each key, over the fleet. Limiters with
    /// the same three arguments share their counts.
    ///
    /// # Errors
    ///
    /// If `limit` is zero, or `period` is under a millisecond or over 366 days.
    pub fn rate_limiter(
        &self,
        name: &str,
        limit: u32,
        period: Duration,
    ) -> Result<RateLimiter, Error> {
        RateLimiter::new(
            name,
            limit,
            period,
            self.engine().stores.rates.clone(),
            self.engine().caches.clock,
        )
    }

    /// Sends the invalidations that are pending, stops background work and frees leases.
    ///
    /// Cached functions go on working afterwards, by running their bodies. An invalidation no
    /// longer reaches Redis: it returns an error and is not sent again.
    pub async fn shutdown(&self) {
        self.engine().shutdown().await;
    }
}

fn key_change(function: &str, parts: &impl Serialize) -> Result<Change, Error> {
    let named = &registry::all()[registry::resolve(function)?];
    let key = key_of(named, parts)?;
    Ok(Change::Key { function: named.name.clone(), key, effect: Effect::Drop })
}

/// The function's key for parts that a user has put together.
pub(crate) fn key_of(named: &registry::Named, parts: &impl Serialize) -> Result<Key, Error> {
    let spec = &named.function.spec;
    let given = count_parts(parts)?;
    if given != spec.key_parts {
        let function = named.name.to_string();
        return Err(Error::KeyParts { function, expected: spec.key_parts, given });
    }
    Ok(Key::new(parts, spec.exposure)?)
}

impl fmt::Debug for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Runtime").field("config", &self.engine().config).finish()
    }
}

impl fmt::Debug for EnterGuard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("EnterGuard").finish_non_exhaustive()
    }
}

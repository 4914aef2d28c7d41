//! The handle on a configured cache.

use std::any::type_name;
use std::convert::Infallible;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};
use serde::Serialize;

use super::filter_keys::FilterKeys;
use crate::bloom::{self, FilterError, Filtered};
use crate::config::Config;
use crate::error::Error;
use crate::flow::scope::{self, Entered, Scope};
use crate::flow::{Engine, Wiring};
use crate::function::registry::{self, Named};
use crate::guard::RateLimiter;
use crate::health::Health;
use crate::hot::HotKey;
use crate::key::Given;
use crate::stats::Stats;
use crate::store::{Change, Effect};
use crate::warm::WarmingJobBuilder;

/// Connects, and makes the result the process's runtime. What was cached before is dropped.
///
/// Without this call, functions are cached in the process alone, with the default settings.
///
/// # Errors
///
/// As [`Runtime::new`], and [`Error::AlreadyInitialized`] the second time.
pub async fn init(config: Config) -> Result<Runtime, Error> {
    if scope::is_initialized() {
        return Err(Error::AlreadyInitialized);
    }
    let runtime = Runtime::new(config).await?;
    scope::initialize(runtime.engine.clone())?;
    Ok(runtime)
}

/// The runtime that cached calls use here: that of the innermost [`Runtime::scope`] or
/// [`Runtime::enter`], or else the process's. A handle taken before [`init`] follows it.
#[must_use]
pub fn runtime() -> Runtime {
    Runtime { engine: scope::engine() }
}

/// A cache with its settings, memory and connections. Clones are cheap, and share it.
#[derive(Clone)]
pub struct Runtime {
    pub(super) engine: Arc<Engine>,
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
        Ok(Self { engine: Wiring::connect(config, Filtered::Declared).await? })
    }

    fn engine(&self) -> &Arc<Engine> {
        scope::in_place_of(&self.engine)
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
    /// the key's parts: `(42,)`. A key that arrives as data is any sequence of them, such as a JSON
    /// array, and is given the types of the function's own.
    ///
    /// # Errors
    ///
    /// If the name is wrong, the key cannot have these parts, or Redis did not take the invalidation. In the
    /// last case it holds in this process and is sent again.
    pub fn invalidate<K: Serialize>(
        &self,
        function: &str,
        key: K,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<K> {
        self.apply(key_changes(function, [key]))
    }

    /// Drops the values of many keys of one function, in one round trip for each thousand keys.
    ///
    /// # Errors
    ///
    /// As [`invalidate`](Self::invalidate). If the name or any key is wrong, none is dropped.
    pub fn invalidate_many<I: IntoIterator<Item: Serialize>>(
        &self,
        function: &str,
        keys: I,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<I> {
        self.apply(key_changes(function, keys))
    }

    /// Drops every value that carries `tag`, in time that does not depend on their number. A tag of
    /// several parts is a tuple, or any sequence of them.
    ///
    /// # Errors
    ///
    /// If Redis did not take the invalidation. It holds in this process and is sent again.
    pub fn invalidate_tag<T: Serialize>(
        &self,
        tag: T,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<T> {
        let changes = |tag: Given| tag.tags().into_iter().map(Change::Tag).collect();
        self.apply(Given::new(&tag).map(changes).map_err(Error::from))
    }

    /// Drops every value of a function, in time that does not depend on their number.
    ///
    /// # Errors
    ///
    /// If the name is unknown, or Redis did not take the invalidation. In the last case it holds in
    /// this process and is sent again.
    pub fn clear(&self, function: &str) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.apply(registry::named(function).map(|named| vec![Change::Clear(named.name.clone())]))
    }

    fn apply(
        &self,
        changes: Result<Vec<Change>, Error>,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let engine = self.engine().clone();
        async move { scope::invalidate(&engine, changes?).await }
    }

    /// Builds or replaces the filter of a function with the `bloom` option, for the whole fleet,
    /// and returns the number of keys. `keys` is a stream or an iterator. Each key is a tuple of its
    /// parts, or its one part.
    ///
    /// The old filter answers until the new one is in place. Keys that `invalidate` or `set` add
    /// after this future is first polled are kept. So let the stream run its query itself: a list
    /// that was fetched beforehand lacks the rows written since.
    ///
    /// # Errors
    ///
    /// If the function is unknown or has no possible `bloom`, a key has the wrong number of parts,
    /// Redis fails, or the filter is dropped during the build.
    pub fn build_filter<Form, K: Serialize, S: Stream<Item = K> + Send>(
        &self,
        function: &str,
        keys: impl FilterKeys<Form, Stream = S>,
    ) -> impl Future<Output = Result<u64, Error>> + Send {
        let build = self.try_build_filter(function, keys.into_keys().map(Ok::<K, Infallible>));
        async move {
            // `Ok(7)` serializes, but not as the key 7, and so the filter would deny every row.
            if type_name::<K>().trim_start_matches('&').starts_with("core::result::Result<") {
                return Err(bloom::problem(
                    function,
                    "its keys are `Result`s; use `try_build_filter`",
                ));
            }
            build.await.map_err(|FilterError::Cache(error)| error)
        }
    }

    /// As [`build_filter`](Self::build_filter), from a stream that can fail, such as a query's.
    ///
    /// # Errors
    ///
    /// The stream's first error, or as [`build_filter`](Self::build_filter).
    // With `Send` declared, a caller that is spawned need not prove it for a stream whose closures
    // borrow, which the compiler cannot do.
    pub fn try_build_filter<K: Serialize, E: Send>(
        &self,
        function: &str,
        keys: impl Stream<Item = Result<K, E>> + Send,
    ) -> impl Future<Output = Result<u64, FilterError<E>>> + Send {
        let encode = |named: &'static Named| {
            keys.map(|parts| Ok(named.keys(&parts.map_err(FilterError::Keys)?)?))
        };
        bloom::build(&self.engine().filters, function, encode)
    }

    /// Whether the function's filter exists now. Without one, every key is let through.
    ///
    /// # Errors
    ///
    /// If the function is unknown or has no `bloom`, or Redis fails.
    pub async fn has_filter(&self, function: &str) -> Result<bool, Error> {
        bloom::exists(&self.engine().filters, function).await
    }

    /// Describes a job that runs `work` on this runtime, in this process, one run at a time.
    ///
    /// `work` usually awaits [`warm`](crate::warm) or [`build_filter`](Self::build_filter). If it
    /// panics, that is logged and the job goes on.
    pub fn warming_job<F>(&self, mut work: impl FnMut() -> F + Send + 'static) -> WarmingJobBuilder
    where
        F: Future<Output = ()> + Send + 'static,
    {
        WarmingJobBuilder::new(self.engine().clone(), Box::new(move || work().boxed()))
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
            self.engine().rates.clone(),
            self.engine().local.clock,
        )
    }

    /// Stops background work, frees leases, and delivers the invalidations that are pending. Returns
    /// how many of those it could not deliver.
    ///
    /// It waits up to [`shutdown_grace`](Config::shutdown_grace) for Redis to take what it is owed,
    /// and for repeats to come due. Then it sends the repeats that are left.
    ///
    /// Cached functions go on working afterwards, by running their bodies. An invalidation no
    /// longer reaches Redis: it returns an error and is not sent again.
    pub async fn shutdown(&self) -> usize {
        self.engine().shutdown().await
    }
}

fn key_changes(
    function: &str,
    keys: impl IntoIterator<Item: Serialize>,
) -> Result<Vec<Change>, Error> {
    let named = registry::named(function)?;
    let change = |key| Change::Key { function: named.name.clone(), key, effect: Effect::Drop };
    let mut changes = Vec::new();
    for parts in keys {
        changes.extend(named.keys(&parts)?.into_iter().map(change));
    }
    Ok(changes)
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

//! Building a function's Bloom filter.

use std::any::type_name;
use std::convert::Infallible;
use std::pin::pin;

use futures_util::{Stream, StreamExt};
use serde::Serialize;

use crate::error::Error;
use crate::function::Bloom;
use crate::function::registry::{self, Named};
use crate::key::Key;
use crate::runtime::{Runtime, key_of};
use crate::store::filter::{Bits, Build, Fingerprint, Geometry, Presence};

/// A stream that is always ready must not keep other tasks from running.
const KEYS_PER_YIELD: u64 = 4096;

/// Why [`Runtime::try_build_filter`] failed. The filter is as it was.
#[derive(Debug, thiserror::Error)]
pub enum FilterError<E> {
    /// The stream of keys gave this error.
    #[error("the filter's keys could not be read")]
    Keys(#[source] E),
    /// As for [`Runtime::build_filter`].
    #[error(transparent)]
    Cache(#[from] Error),
}

impl Runtime {
    /// Builds or replaces the filter of a function with the `bloom` option, for the whole fleet,
    /// and returns the number of keys. Each key is a tuple of its parts, or its one part.
    ///
    /// The old filter answers until the new one is in place. Keys that `invalidate` or `set` add
    /// after this future is first polled are kept. So let the stream run its query itself: a list
    /// that was fetched beforehand lacks the rows written since.
    ///
    /// # Errors
    ///
    /// If the function is unknown or has no possible `bloom`, a key has the wrong number of parts,
    /// Redis fails, or the filter is dropped during the build.
    pub async fn build_filter<K: Serialize>(
        &self,
        function: &str,
        keys: impl Stream<Item = K>,
    ) -> Result<u64, Error> {
        // `Ok(7)` serializes, but not as the key 7, and so the filter would deny every row.
        if type_name::<K>().trim_start_matches('&').starts_with("core::result::Result<") {
            return Err(problem(function, "its keys are `Result`s; use `try_build_filter`"));
        }
        let built = self.try_build_filter(function, keys.map(Ok::<K, Infallible>)).await;
        built.map_err(|FilterError::Cache(error)| error)
    }

    /// As [`build_filter`](Self::build_filter), from a stream that can fail, such as a query's.
    ///
    /// # Errors
    ///
    /// The stream's first error, or as [`build_filter`](Self::build_filter).
    pub async fn try_build_filter<K: Serialize, E>(
        &self,
        function: &str,
        keys: impl Stream<Item = Result<K, E>>,
    ) -> Result<u64, FilterError<E>> {
        let (named, bloom) = filtered(function)?;
        let geometry = Geometry::fitting(bloom).map_err(|why| problem(&named.name, why))?;
        let store = &self.engine.stores.filters.store;
        let ticket = store.begin(&named.name).await.map_err(Error::from)?;

        let (mut bits, mut count) = (Bits::new(geometry), 0);
        let mut keys = pin!(keys);
        while let Some(parts) = keys.next().await {
            bits.add(Fingerprint::of(&key_of(named, &parts.map_err(FilterError::Keys)?)?));
            count += 1;
            if count % KEYS_PER_YIELD == 0 {
                tokio::task::yield_now().await;
            }
        }

        if store.install(&named.name, ticket, bits).await.map_err(Error::from)? != Build::Installed
        {
            let why = "it was dropped or fell too far behind during the build; build it again";
            return Err(problem(&named.name, why).into());
        }
        if count > bloom.items {
            tracing::warn!(
                function = &*named.name,
                count,
                "the filter has more keys than its `items`, so it lets more absent keys through"
            );
        }
        Ok(count)
    }

    /// Whether the function's filter exists now. Without one, every key is let through.
    ///
    /// # Errors
    ///
    /// If the function is unknown or has no `bloom`, or Redis fails.
    pub async fn has_filter(&self, function: &str) -> Result<bool, Error> {
        let (named, _) = filtered(function)?;
        let any_key = Fingerprint::of(&Key::from_words(&[]));
        let presence = self.engine.stores.filters.store.check(&named.name, any_key).await?;
        Ok(presence != Presence::Unbuilt)
    }
}

fn filtered(function: &str) -> Result<(&'static Named, Bloom), Error> {
    let named = &registry::all()[registry::resolve(function)?];
    let missing = || problem(&named.name, "the function has no `bloom(items = ...)` option");
    Ok((named, named.function.spec.bloom.ok_or_else(missing)?))
}

fn problem(function: &str, problem: &'static str) -> Error {
    Error::Filter { function: function.to_owned(), problem }
}

//! Building a function's Bloom filter.

use std::any::type_name;
use std::convert::Infallible;
use std::pin::pin;

use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;

use crate::error::Error;
use crate::function::Bloom;
use crate::function::registry::{self, Named};
use crate::key::Key;
use crate::runtime::{Runtime, key_of};
use crate::store::filter::{Bits, Build, Fingerprint, Geometry, Presence};
use crate::warm::{Iterated, Streamed};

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

/// A stream or an iterator of a filter's keys. `Form` tells which, and is inferred.
#[diagnostic::on_unimplemented(message = "`build_filter` takes a stream or an iterator of keys")]
pub trait FilterKeys<Form> {
    #[doc(hidden)]
    type Stream: Stream;

    #[doc(hidden)]
    fn into_keys(self) -> Self::Stream;
}

impl<I: IntoIterator> FilterKeys<Iterated> for I {
    type Stream = stream::Iter<I::IntoIter>;

    fn into_keys(self) -> Self::Stream {
        stream::iter(self)
    }
}

impl<S: Stream> FilterKeys<Streamed> for S {
    type Stream = S;

    fn into_keys(self) -> S {
        self
    }
}

impl Runtime {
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
                return Err(problem(function, "its keys are `Result`s; use `try_build_filter`"));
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
        let encode =
            |named| keys.map(move |parts| Ok(key_of(named, &parts.map_err(FilterError::Keys)?)?));
        self.install_filter(function, encode)
    }

    async fn install_filter<E, S: Stream<Item = Result<Key, FilterError<E>>>>(
        &self,
        function: &str,
        keys: impl FnOnce(&'static Named) -> S,
    ) -> Result<u64, FilterError<E>> {
        let (named, bloom) = filtered(function)?;
        let geometry = Geometry::fitting(bloom).map_err(|why| problem(&named.name, why))?;
        let store = &self.engine().stores.filters.store;
        let ticket = store.begin(&named.name).await.map_err(Error::from)?;

        let (mut bits, mut count) = (Bits::new(geometry), 0);
        let mut keys = pin!(keys(named));
        while let Some(key) = keys.next().await {
            bits.add(Fingerprint::of(&key?));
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
        let presence = self.engine().stores.filters.store.check(&named.name, any_key).await?;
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

//! Building a function's filter.

use std::pin::pin;

use futures_util::{Stream, StreamExt};

use super::{Bits, Built, Filters, Fingerprint, Geometry, Presence};
use crate::error::Error;
use crate::function::Bloom;
use crate::function::registry::{self, Named};
use crate::key::{Key, Keys};

/// A stream that is always ready must not keep other tasks from running.
const KEYS_PER_YIELD: u64 = 4096;

/// Why [`Runtime::try_build_filter`](crate::Runtime::try_build_filter) failed. The filter is as it was.
#[derive(Debug, thiserror::Error)]
pub enum FilterError<E> {
    /// The stream of keys gave this error.
    #[error("the filter's keys could not be read")]
    Keys(#[source] E),
    /// As for [`Runtime::build_filter`](crate::Runtime::build_filter).
    #[error(transparent)]
    Cache(#[from] Error),
}

/// Builds the filter from the stream that `keys` makes, and returns how many it had.
pub(crate) async fn build<E, S: Stream<Item = Result<Keys, FilterError<E>>>>(
    Filters { store, .. }: &Filters,
    function: &str,
    keys: impl FnOnce(&'static Named) -> S,
) -> Result<u64, FilterError<E>> {
    let (named, bloom) = filtered(function)?;
    let geometry = Geometry::fitting(bloom).map_err(|why| problem(&named.name, why))?;
    let build = store.begin(&named.name).await.map_err(Error::from)?;

    let (mut bits, mut count) = (Bits::new(geometry), 0);
    let mut keys = pin!(keys(named));
    while let Some(spellings) = keys.next().await {
        for key in spellings? {
            bits.add(Fingerprint::of(&key));
        }
        count += 1;
        if count % KEYS_PER_YIELD == 0 {
            tokio::task::yield_now().await;
        }
    }

    if store.install(&named.name, build, bits).await.map_err(Error::from)? != Built::Installed {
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

pub(crate) async fn exists(filters: &Filters, function: &str) -> Result<bool, Error> {
    let (named, _) = filtered(function)?;
    let any_key = Fingerprint::of(&Key::from_words(&[]));
    Ok(filters.store.check(&named.name, any_key).await? != Presence::Unbuilt)
}

fn filtered(function: &str) -> Result<(&'static Named, Bloom), Error> {
    let named = registry::named(function)?;
    let missing = || problem(&named.name, "the function has no `bloom(items = ...)` option");
    Ok((named, named.function.spec.bloom.ok_or_else(missing)?))
}

pub(crate) fn problem(function: &str, problem: &'static str) -> Error {
    Error::Filter { function: function.to_owned(), problem }
}

//! Dependencies in the store: each has a token there, which its invalidation deletes.
//!
//! A process never knows the tokens of what it holds. It asks for them when a load has ended, and
//! then makes sure that no invalidation came before that.

use std::sync::Arc;
use std::time::Duration;

use super::cache::Cache;
use super::inputs::Basis;
use crate::envelope::Listed;
use crate::error::RedisFault;
use crate::invalidation::Dependencies;
use crate::store::{Address, Server, Store};

/// The dependencies of the values for `entries`, with their tokens on `server`. `None` if one has been
/// invalidated since the load used it, or that cannot be told: the values must then not be stored.
pub(crate) async fn list(
    (cache, entries): (&Cache, &[&Address]),
    keep_for: Duration,
    basis: &Basis,
    server: Server,
) -> Option<Arc<Listed>> {
    let local = &cache.engine.local;
    let holds = || basis.as_of >= local.gap.get() && basis.dependencies.are_current();
    let (store, subjects) = cache.store().zip(basis.dependencies.subjects()).filter(|_| holds())?;
    let stamp = store.mint(server, &subjects, keep_for).await.ok()?;
    let own: Vec<_> = entries.iter().flat_map(|at| at.untagged_subjects()).collect();
    // Before the floors, which a send raises before it ends.
    let is_invalidating = cache.engine.invalidator.sending.names_any(subjects.iter().chain(&own));
    (!is_invalidating && holds()).then(|| Arc::new(Listed { subjects, stamp }))
}

/// The dependencies that an envelope on `server` lists, unless one has been invalidated.
pub(super) async fn check(
    (cache, store): (&Cache, &dyn Store),
    Listed { subjects, stamp }: &Listed,
    server: Server,
) -> Result<Option<Dependencies>, RedisFault> {
    // First, so that an invalidation which comes too late for the store's answer finds them.
    let floors = &cache.engine.local.floors;
    let dependencies = subjects.iter().map(|subject| floors.depend_on(subject.clone())).collect();
    Ok((store.stamp(server, subjects).await? == Some(*stamp)).then_some(dependencies))
}

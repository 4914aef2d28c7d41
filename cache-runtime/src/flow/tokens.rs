//! Dependencies in the store: each has a token there, which its invalidation deletes.
//!
//! A process never knows the tokens of what it holds. It asks for them when a load has ended, and
//! then makes sure that no invalidation came before that.

use std::sync::Arc;
use std::time::Duration;

use super::cache::Cache;
use super::inputs::Basis;
use crate::envelope::{Envelope, Listed};
use crate::error::RedisFault;
use crate::invalidation::Dependencies;
use crate::store::{Address, Server, Store};

/// Lists the dependencies in the envelope, with their tokens on `server`. False if one has been
/// invalidated since the load used it, or that cannot be told: the envelope must then not be stored.
pub(crate) async fn list(
    (cache, at): (&Cache, &Address),
    (envelope, keep_for): (&mut Envelope, Duration),
    basis: &Basis,
    server: Server,
) -> bool {
    let local = &cache.engine.local;
    let holds = || basis.as_of >= local.gap.get() && basis.dependencies.are_current();
    let (Some(store), Some(subjects), true) =
        (cache.store(), basis.dependencies.subjects(), holds())
    else {
        return false;
    };
    let Ok(stamp) = store.mint(server, &subjects, keep_for).await else { return false };
    // Before the floors, which a send raises before it ends.
    let sending = &cache.engine.invalidator.sending;
    let is_invalidating = sending.names_any(subjects.iter().chain(&at.untagged_subjects()));
    envelope.dependencies = Some(Arc::new(Listed { subjects, stamp }));
    !is_invalidating && holds()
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

//! Keeping uncommitted rows out of the cache.

use std::sync::Arc;

use crate::load::Deferred;
use crate::load::context::{self, Scope};

/// Runs `future`, which should begin and end a database transaction, and returns its output.
///
/// Inside it, cached functions only run their bodies, so they see the transaction's own writes and
/// cache none of them. Invalidations are held until it ends, however it ends, and a `set` becomes
/// one. If it is dropped they are sent at once and again a second later, since its commit may
/// still land. A nested `transaction` is part of the outer one; a task spawned inside is not.
///
/// An invalidation that Redis does not take holds in this process and is sent again.
pub async fn transaction<F: Future>(future: F) -> F::Output {
    if context::transaction().is_some() {
        return future.await;
    }
    let deferred = Arc::new(Deferred::new());
    let scope = Scope { engine: None, transaction: Some(deferred.clone()) };
    let output = scope.around(Box::pin(future)).await;
    deferred.send().await;
    output
}

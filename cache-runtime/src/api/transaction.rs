//! Keeping uncommitted rows out of the cache.

use std::sync::Arc;

use crate::flow::scope::{self, Scope};
use crate::invalidation::Transaction;

/// Runs `future`, which should begin and end a database transaction, and returns its output.
///
/// Inside it, cached functions only run their bodies, so they see the transaction's own writes and
/// cache none of them. Invalidations are held until it ends, however it ends, and a `set` becomes
/// one. If it is dropped they are sent at once and again a second later, since its commit may
/// still land. A nested `transaction` is part of the outer one; a task spawned inside is not.
///
/// An invalidation that Redis does not take holds in this process and is sent again.
pub async fn transaction<F: Future>(future: F) -> F::Output {
    if scope::in_transaction() {
        return future.await;
    }
    let transaction = Arc::new(Transaction::new());
    let scope = Scope { engine: None, transaction: Some(transaction.clone()) };
    let output = scope.around(Box::pin(future)).await;
    transaction.end().await;
    output
}

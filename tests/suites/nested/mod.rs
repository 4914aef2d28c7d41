//! Guarantee 10: values that are made from other cached values.

mod invalidation;
mod limits;
mod makeshift;
mod redis;
mod tags_from;

use cache_runtime::cached;

use crate::flow::support::{Db, Row};

#[cached(name = "nested.issue", ttl = "1h", skip(db), tags(("issue", id)), entry = issue_entry)]
async fn issue(db: &Db, id: u32) -> Row {
    _ = id;
    db.read().await
}

/// `own` counts and holds its loads, after it has called `issue`.
#[cached(name = "nested.page", ttl = "1h", skip(db, own), entry = page_entry)]
async fn page(db: &Db, own: &Db, id: u32) -> Row {
    let row = issue(db, id).await;
    own.read().await?;
    row
}

//! Invalidates for writes that the shop does not make, from the notes that `outbox.sql` leaves.

use std::time::Duration;

use cache_runtime::{Error, runtime};
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::Value;
use sqlx::PgPool;
use sqlx::postgres::PgListener;
use tokio::time::{sleep, timeout};

/// A connection can die without a sign, and then brings no notification.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(untagged)]
enum Invalidation {
    Key { function: String, key: Value },
    Tag { tag: Value },
    Clear { clear: String },
}

/// Never ends. A note stays in the database until Redis has taken it, so a failure loses nothing.
pub async fn follow(db: PgPool) {
    loop {
        let Err(error) = listen(&db).await;
        tracing::warn!(%error, "the outbox is not being followed");
        sleep(RETRY_AFTER).await;
    }
}

async fn listen(db: &PgPool) -> anyhow::Result<std::convert::Infallible> {
    let mut listener = PgListener::connect_with(db).await?;
    listener.listen("cache_outbox").await?;
    loop {
        while deliver(db).await? > 0 {}
        // It also returns when it has had to connect again.
        if let Ok(woken) = timeout(LOOK_EVERY, listener.try_recv()).await {
            woken?;
        }
        while listener.next_buffered().is_some() {}
    }
}

/// Takes some notes that no other instance has, and says how many.
async fn deliver(db: &PgPool) -> anyhow::Result<usize> {
    let take = "delete from cache_outbox where id in
        (select id from cache_outbox where due <= now() order by id limit 1000 for update skip locked)
        returning invalidation::text, tries";
    // During a deploy, another build may know the function. After an hour none does.
    let put_off = "insert into cache_outbox (invalidation, tries, due)
        select $1::jsonb, $2 + 1, now() + interval '10 seconds' where $2 < 360";
    let mut transaction = db.begin().await?;
    let notes: Vec<(String, i32)> = sqlx::query_as(take).fetch_all(&mut *transaction).await?;
    let results = join_all(notes.iter().map(|(note, _)| invalidate(note))).await;
    for ((note, tries), result) in notes.iter().zip(results) {
        let Err(error) = result else { continue };
        if matches!(error.downcast_ref(), Some(Error::Redis(_))) {
            return Err(error);
        }
        tracing::error!(%error, tries, "a note in the outbox does not fit this build");
        sqlx::query(put_off).bind(note).bind(tries).execute(&mut *transaction).await?;
    }
    transaction.commit().await?;
    Ok(notes.len())
}

async fn invalidate(note: &str) -> anyhow::Result<()> {
    match serde_json::from_str(note)? {
        Invalidation::Key { function, key } => runtime().invalidate(&function, key).await?,
        Invalidation::Tag { tag } => runtime().invalidate_tag(tag).await?,
        Invalidation::Clear { clear } => runtime().clear(&clear).await?,
    }
    Ok(())
}

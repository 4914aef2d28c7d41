//! Functions of each tier, and ways to wait for a fleet.

use std::ops::Range;
use std::time::Duration;

use cache_runtime::{Config, RedisState, Runtime, cached};
use cache_tests::{Child, Parent, eventually};
use futures_util::future::join_all;
use tokio::task::JoinHandle;

use crate::flow::support::{Db, Row, start};

/// For tests in which Redis must run out of time.
pub const BRIEF_TIMEOUT: Duration = Duration::from_millis(100);

pub const COPIED: &str = "strain.copied";
pub const IN_REDIS: &str = "strain.in_redis";

#[cached(name = "strain.copied", ttl = "1d", skip(db))]
pub async fn copied_row(db: &Db, _id: u32) -> Row {
    db.read().await
}

#[cached(name = "strain.in_redis", ttl = "1d", tier = "redis", skip(db))]
pub async fn redis_row(db: &Db, _id: u32) -> Row {
    db.read().await
}

#[cached(name = "strain.in_process", ttl = "1d", tier = "local", skip(db))]
pub async fn process_row(db: &Db, _id: u32) -> Row {
    db.read().await
}

#[cached(name = "strain.marker", ttl = "1d", tier = "local", entry = marker_entry)]
async fn strain_marker() -> bool {
    true
}

pub async fn join(config: Config) -> Runtime {
    Runtime::new(config).await.unwrap()
}

pub fn keys(ids: Range<u32>) -> impl Iterator<Item = (u32,)> {
    ids.map(|id| (id,))
}

/// What [`redis_row`] gives for each of `ids`.
pub async fn redis_rows(runtime: &Runtime, db: &Db, ids: Range<u32>) -> Vec<u64> {
    let rows = runtime.scope(join_all(ids.map(|id| redis_row(db, id)))).await;
    rows.into_iter().map(|row| row.unwrap().unwrap()).collect()
}

/// Spawns a call, and lets it run until it has to wait.
pub async fn spawn_call<F>(
    runtime: &Runtime,
    db: &Db,
    call: impl FnOnce(Db) -> F,
) -> JoinHandle<Row>
where
    F: Future<Output = Row> + Send + 'static,
{
    start(runtime, db, |db| Box::pin(call(db))).await
}

/// Waits until `listener` has handled all that Redis has published, or has noticed a gap.
pub async fn catch_up(listener: &Runtime, sender: &Runtime) {
    listener.scope(strain_marker()).await;
    let send = async || sender.scope(marker_entry().invalidate()).await.is_ok();
    eventually("an invalidation succeeds", send).await;
    let is_heard = async || listener.scope(marker_entry().peek()).await.is_none();
    eventually("it is heard", is_heard).await;
}

pub async fn until_redis_is(state: RedisState, runtime: &Runtime) {
    eventually(&format!("Redis is {state:?}"), async || runtime.health().redis == state).await;
}

pub async fn until_nothing_is_owed(runtime: &Runtime) {
    let is_done = async || runtime.health().pending_invalidations == 0;
    eventually("every invalidation is sent", is_done).await;
}

/// Text that does not compress.
pub fn noise(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    (0..length).map(|_| random.alphanumeric()).collect()
}

/// Runs `test` in a child process. Tests otherwise share one housekeeping thread, and this one
/// either burdens it or needs it to be prompt.
pub async fn in_own_process(test: impl Future<Output = ()>) {
    match Parent::connect() {
        Some(parent) => {
            Box::pin(test).await;
            parent.send(&());
        }
        None => Child::spawn().receive().await,
    }
}

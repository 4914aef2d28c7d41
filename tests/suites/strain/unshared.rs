//! A fleet that wants one cold key, whose value is too large to share.

use std::time::Duration;

use cache_runtime::{Runtime, cached};
use cache_tests::{Redis, finishes};
use futures_util::future::join_all;
use tokio::task::JoinSet;

use super::support::{join, noise};
use crate::flow::support::Db;

const PROCESSES: usize = 16;
const LENGTH: usize = 4_096;

#[cached(name = "strain.oversized", ttl = "1h", skip(db))]
async fn oversized_export(db: &Db) -> String {
    let to_come = PROCESSES.saturating_sub(db.loads());
    db.read().await.unwrap();
    // Loads that overlap end in reverse order, so that each but the last is overtaken.
    tokio::time::sleep(Duration::from_millis(10 * to_come as u64)).await;
    noise(LENGTH)
}

async fn fleet(redis: &Redis) -> Vec<Runtime> {
    join_all((0..PROCESSES).map(|_| join(redis.config().max_value_bytes(LENGTH / 4)))).await
}

/// Starts a call in each process.
fn call(fleet: &[Runtime], db: &Db) -> JoinSet<()> {
    let call = |db: Db| async move { assert!(oversized_export(&db).await == noise(LENGTH)) };
    fleet.iter().map(|runtime| runtime.scope(call(db.clone()))).collect()
}

#[tokio::test]
async fn each_process_loads_it_once() {
    let (redis, db) = (Redis::start(), Db::new());
    let fleet = fleet(&redis).await;
    for _ in 0..3 {
        finishes("the calls", call(&fleet, &db).join_all()).await;
    }
    assert_eq!(db.loads(), PROCESSES);
}

#[tokio::test]
async fn after_the_first_load_no_process_waits_for_another() {
    let (redis, db) = (Redis::start(), Db::new());
    let fleet = fleet(&redis).await;
    (1..=PROCESSES).for_each(|load| db.hold(load));
    let calls = call(&fleet, &db);
    db.until_loads(1).await;
    db.release(1);
    db.until_loads(PROCESSES).await;
    (2..=PROCESSES).for_each(|load| db.release(load));
    finishes("the calls", calls.join_all()).await;
    assert_eq!(db.loads(), PROCESSES);
}

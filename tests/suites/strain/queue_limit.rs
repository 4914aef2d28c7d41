//! How many invalidations can wait before one widens into a `clear`.

use std::time::Duration;

use cache_runtime::testing::Fleet;
use cache_runtime::{Config, Runtime};
use cache_tests::Logs;

use super::support::{IN_REDIS, keys, redis_rows, until_nothing_is_owed};
use crate::flow::support::{Db, pass};

const LIMIT: u32 = 500_000;

/// How many are pending, and how many were widened.
fn queue(runtime: &Runtime) -> (u32, u64) {
    let health = runtime.health();
    (health.pending_invalidations.try_into().unwrap(), health.widened_invalidations)
}

#[tokio::test(start_paused = true)]
async fn half_a_million_are_replayed_one_by_one() {
    let (fleet, db) = (Fleet::new(), Db::new());
    let (writer, reader) = (fleet.join(Config::default()), fleet.join(Config::default()));
    redis_rows(&reader, &db, LIMIT - 1..LIMIT + 1).await;
    db.write(2);
    fleet.cut_off(&writer);
    writer.invalidate_many(IN_REDIS, keys(0..LIMIT)).await.unwrap_err();
    assert_eq!(queue(&writer), (LIMIT, 0));
    fleet.reconnect(&writer);
    until_nothing_is_owed(&writer).await;
    assert_eq!(redis_rows(&reader, &db, LIMIT - 1..LIMIT + 1).await, [2, 1]);
}

#[tokio::test(start_paused = true)]
async fn further_ones_are_counted_and_logged_once() {
    let (fleet, logs) = (Fleet::new(), Logs::capture());
    let writer = fleet.join(Config::default().namespace("overflowing"));
    let warnings = || logs.containing(&["WARN", "widened", "overflowing"]).len();
    fleet.cut_off(&writer);
    writer.invalidate_many(IN_REDIS, keys(0..LIMIT)).await.unwrap_err();
    assert_eq!((queue(&writer), warnings()), ((LIMIT, 0), 0));
    writer.invalidate(IN_REDIS, (LIMIT,)).await.unwrap_err();
    assert_eq!((queue(&writer), warnings()), ((LIMIT + 1, 1), 1));
    writer.invalidate_many(IN_REDIS, keys(LIMIT + 1..LIMIT + 100)).await.unwrap_err();
    assert_eq!((queue(&writer).0, warnings()), (LIMIT + 1, 1));
}

#[tokio::test(start_paused = true)]
async fn while_redis_is_up_a_caller_sends_and_then_waits_for_room_among_the_repeats() {
    let (fleet, replica) = (Fleet::new(), Db::new());
    let writer = fleet.join(Config::default().invalidate_again_after(Duration::from_mins(1)));
    writer.invalidate_many(IN_REDIS, keys(0..LIMIT)).await.unwrap();
    assert_eq!(queue(&writer), (LIMIT, 0));

    let reader = fleet.join(Config::default());
    let last_and_bystander = async || redis_rows(&reader, &replica, LIMIT..LIMIT + 2).await;
    last_and_bystander().await;
    replica.write(2);
    let last = tokio::spawn(writer.invalidate(IN_REDIS, (LIMIT,)));
    pass(59_000).await;
    assert_eq!((last_and_bystander().await, last.is_finished()), (vec![2, 1], false));

    replica.write(3);
    last.await.unwrap().unwrap();
    pass(61_000).await;
    assert_eq!((last_and_bystander().await, queue(&writer)), (vec![3, 1], (0, 0)));
}

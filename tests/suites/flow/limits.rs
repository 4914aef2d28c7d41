//! Guarantee 8, and the defaults that bound time and work.

use std::time::Duration;

use cache_runtime::{Config, LocalConfig, RefreshConfig, Runtime, cached, warm};
use cache_tests::{Redis, eventually};

use super::support::{Db, Row, World, pass, stats};

const DAY: i64 = 86_400;

#[cached(name = "limits.forever", skip(db), ttl = "forever", tags("kept"))]
async fn forever(db: &Db) -> Row {
    db.read().await
}

#[cached(name = "limits.pinned", strategy = "never_expire", skip(db), jitter = 0, tags("kept"))]
async fn pinned(db: &Db) -> Row {
    db.read().await
}

#[tokio::test]
async fn what_never_expires_has_a_long_expiry_that_use_renews() {
    let (redis, db) = (Redis::start(), Db::new());
    let rechecking =
        redis.config().local(LocalConfig::default().max_age(Duration::from_millis(50)));
    let runtime = Runtime::new(rechecking).await.unwrap();
    let _entered = runtime.enter();
    let call_both = async || assert_eq!(forever(&db).await, pinned(&db).await);
    call_both().await;

    let is_kept =
        |key: &String| ["cache:e/", "cache:c/", "cache:t/"].iter().any(|it| key.starts_with(it));
    let keys: Vec<_> = redis.keys().into_iter().filter(is_kept).collect();
    assert_eq!(keys.len(), 6, "{keys:?}");
    let is_long = |key| (29 * DAY..=30 * DAY).contains(&redis.query::<i64>(("TTL", key)));
    for key in &keys {
        assert!(is_long(key), "{key}");
        redis.query::<()>(("EXPIRE", key, 1_000));
    }
    eventually("every key is renewed", async || {
        call_both().await;
        keys.iter().all(is_long)
    })
    .await;
    assert_eq!(db.loads(), 2);
}

#[cached(name = "limits.many", ttl = 600, tags("many"), entry = many_entry)]
async fn many(id: u32) -> u32 {
    id
}

#[tokio::test]
async fn clear_and_invalidate_tag_run_the_same_commands_for_any_number_of_keys() {
    let mut runs = Vec::new();
    for keys in [1, 5_000] {
        let redis = Redis::start();
        let runtime = Runtime::new(redis.config()).await.unwrap();
        runtime.scope(warm((0..keys).map(|id| (many_entry(id), id + 1)))).await;
        let entries = || redis.keys().iter().filter(|key| key.starts_with("cache:e/")).count();
        let mut monitor = redis.monitor();
        runtime.invalidate_tag("many").await.unwrap();
        runtime.clear("limits.many").await.unwrap();
        runs.push(monitor.commands().len());
        assert_eq!(entries(), keys as usize, "no entry is visited");
        assert_eq!(runtime.scope(many(0)).await, 0);
    }
    assert_eq!(runs, [2, 2]);
}

on!(alone, memory: [
    refreshes_queue_for_workers_and_cold_loads_do_not,
    none_is_fresh_for_five_minutes_at_most,
    the_default_period_is_five_minutes,
]);

#[cached(strategy = "logical_expire", skip(db), ttl = "1h", jitter = 0, entry = hourly_entry)]
async fn hourly(db: &Db, _id: u32) -> Row {
    db.read().await
}

async fn refreshes_queue_for_workers_and_cold_loads_do_not(world: World) {
    let two_workers = |config: Config| config.refresh(RefreshConfig::default().workers(2));
    let (runtime, db) = (world.join_with(two_workers).await, Db::new());
    let _entered = runtime.enter();
    for id in 0..5 {
        hourly(&db, id).await.unwrap();
        hourly_entry(&db, id).expire().await.unwrap();
    }
    db.hold(6);
    db.hold(7);
    for id in 0..5 {
        hourly(&db, id).await.unwrap();
    }
    pass(1_000).await;
    assert_eq!((db.loads(), runtime.health().refreshes), (7, 5));
    assert_eq!((hourly(&db, 5).await, db.loads()), (Ok(Some(1)), 8));
    db.release(6);
    pass(1_000).await;
    assert_eq!((db.loads(), runtime.health().refreshes), (11, 1));
}

async fn none_is_fresh_for_five_minutes_at_most(world: World) {
    let (runtime, db) = (world.join().await, Db::new());
    let _entered = runtime.enter();
    db.write(None);
    hourly(&db, 0).await.unwrap();
    db.write(1);
    pass(299_000).await;
    assert_eq!(hourly(&db, 0).await, Ok(None));
    pass(1_100).await;
    assert_eq!(hourly(&db, 0).await, Ok(Some(1)));
}

async fn the_default_period_is_five_minutes(world: World) {
    let (runtime, db) = (world.join().await, Db::new());
    runtime.scope(pinned(&db)).await.unwrap();
    pass(299_000).await;
    assert_eq!(db.loads(), 1);
    pass(2_000).await;
    assert_eq!((db.loads(), stats(&runtime, "limits.pinned").pinned), (2, 1));
}

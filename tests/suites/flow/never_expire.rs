//! Pinned keys, reloaded on a schedule.

use std::time::Duration;

use cache_runtime::{RefreshConfig, cached};
use cache_tests::eventually;

use super::support::{Db, Mood, Row, World, pass, stats};

on!(alone, memory: [
    a_key_is_reloaded_once_in_the_fleet_without_callers,
    a_failed_reload_keeps_the_value,
    a_row_that_is_gone_is_unpinned,
    keys_pinned_together_spread_over_the_period,
    pins_are_bounded_and_further_keys_expire_logically,
]);

#[cached(strategy = "never_expire", refresh_every = 10, jitter = 0.0, skip(db), tags("pins"), entry = pinned_entry)]
async fn pinned(db: &Db, _id: u32) -> Row {
    db.read().await
}

async fn a_key_is_reloaded_once_in_the_fleet_without_callers(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    for runtime in [&a, &b] {
        runtime.scope(pinned(&db, 1)).await.unwrap();
    }
    db.write(2);
    pass(105_000).await;
    assert_eq!(db.loads(), 11);
    for runtime in [&a, &b] {
        assert_eq!(runtime.scope(pinned(&db, 1)).await, Ok(Some(2)));
    }
    assert_eq!(stats(&a, "never_expire::pinned").misses, 1);
}

async fn a_failed_reload_keeps_the_value(world: World) {
    let (runtime, db) = (world.join().await, Db::new());
    let _entered = runtime.enter();
    pinned(&db, 1).await.unwrap();
    db.set(Mood::Failing);
    pass(2 * 3_600_000).await;
    assert_eq!(pinned(&db, 1).await, Ok(Some(1)));
    assert!(db.loads() < 2 * 3_600 / 20, "{} loads did not back off", db.loads());
    db.set(Mood::Working);
    db.write(2);
    pass(33_000).await;
    assert_eq!(pinned_entry(&db, 1).peek().await.unwrap().value, Some(2));
}

async fn a_row_that_is_gone_is_unpinned(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    for runtime in [&a, &b] {
        runtime.scope(pinned(&db, 1)).await.unwrap();
    }
    db.write(None);
    pass(100_000).await;
    assert_eq!(db.loads(), 2);
    for runtime in [&a, &b] {
        assert_eq!(runtime.scope(pinned(&db, 1)).await, Ok(None));
        assert_eq!(stats(runtime, "never_expire::pinned").pinned, 0);
    }
}

async fn keys_pinned_together_spread_over_the_period(world: World) {
    #[cached(strategy = "never_expire", refresh_every = 10, skip(db))]
    async fn spreading(db: &Db, _id: u32) -> Row {
        db.read().await
    }
    let (runtime, db) = (world.join().await, Db::new());
    for id in 0..1_000 {
        runtime.scope(spreading(&db, id)).await.unwrap();
    }
    for _ in 0..30 {
        let before = db.loads();
        pass(1_000).await;
        assert!(db.loads() - before < 250, "{} reloads in one second", db.loads() - before);
    }
    assert!(db.loads() >= 4_000);
}

async fn pins_are_bounded_and_further_keys_expire_logically(world: World) {
    let few = RefreshConfig::default().max_pinned(100);
    let (runtime, db) = (world.join_with(|config| config.refresh(few)).await, Db::new());
    let _entered = runtime.enter();
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let idle = tasks();
    for id in 0..10_000 {
        pinned(&db, id).await.unwrap();
    }
    db.write(2);
    pass(15_000).await;
    assert_eq!((stats(&runtime, "never_expire::pinned").pinned, db.loads()), (100, 10_100));
    assert_eq!(tasks(), idle + 100);
    assert_eq!(pinned(&db, 9_999).await, Ok(Some(1)));
    pass(1).await;
    assert_eq!(pinned(&db, 9_999).await, Ok(Some(2)));
    db.write(3);
    pass(2 * 3_600_000).await;
    assert_eq!(pinned(&db, 9_998).await, Ok(Some(3)));
}

mod shared {
    use super::*;

    on!(memory, redis: [an_invalidation_reloads_at_once, another_process_carries_on]);

    #[cached(name = "flow.daily", strategy = "never_expire", refresh_every = "24h", skip(db), tags("daily"), entry = daily_entry)]
    async fn daily(db: &Db) -> Row {
        db.read().await
    }

    async fn an_invalidation_reloads_at_once(world: World) {
        let ((a, b), db) = (world.pair().await, Db::new());
        a.scope(daily(&db)).await.unwrap();
        for row in 2..6 {
            db.write(row);
            match row {
                2 => b.invalidate("flow.daily", ()).await,
                3 => b.invalidate_tag("daily").await,
                4 => b.clear("flow.daily").await,
                _ => b.scope(daily_entry(&db).expire()).await,
            }
            .unwrap();
            let stored = async || a.scope(daily_entry(&db).peek()).await.map(|it| it.value);
            eventually("the reload", async || stored().await == Some(Some(row))).await;
        }
        assert_eq!(db.loads(), 5);
    }

    async fn another_process_carries_on(world: World) {
        #[cached(strategy = "never_expire", refresh_every = Duration::from_millis(200), skip(db), tier = "redis")]
        async fn often(db: &Db) -> Row {
            db.read().await
        }
        let ((a, b), first, second) = (world.pair().await, Db::new(), Db::new());
        a.scope(often(&first)).await.unwrap();
        b.scope(often(&second)).await.unwrap();
        drop(a);
        second.until_loads(5).await;
        b.shutdown().await;
        assert_eq!(stats(&b, "another_process_carries_on::often").pinned, 0);
    }
}

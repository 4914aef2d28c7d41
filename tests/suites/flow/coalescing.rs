//! Guarantees 1 and 2: one load for a key, and no waiting for a refresh.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cache_runtime::{Config, cached};
use cache_tests::eventually;
use futures_util::future::{BoxFuture, join_all};
use serde::{Deserialize, Serialize};
use tokio::sync::Barrier;

use super::support::{Db, Row, World, start_call, stats};

on!(alone, memory, redis: [
    a_cold_key_loads_once,
    a_missing_row_loads_once,
    different_keys_do_not_wait_for_each_other,
    stale_values_are_served_during_one_refresh,
    under_mutex_only_the_reloader_waits,
    a_background_load_outlives_its_caller,
    recursion_loads_each_key_once,
    a_load_may_call_its_own_key,
    loads_that_call_each_other_do_not_deadlock,
    a_key_from_a_task_local_loads_in_the_callers_task,
]);

mod shared {
    use super::*;

    on!(memory, redis: [a_second_process_hits, an_unshareable_value_serves_all_its_waiters]);

    async fn a_second_process_hits(world: World) {
        let ((a, b), db) = (world.pair().await, Db::new());
        for runtime in [&a, &b, &b] {
            assert_eq!(runtime.scope(locked(&db, 1)).await, Ok(Some(1)));
            assert_eq!(runtime.scope(uncopied(&db, 1)).await, Ok(Some(1)));
        }
        assert_eq!(db.loads(), 2);
        let (copied, uncopied) =
            (stats(&b, "coalescing::locked"), stats(&b, "coalescing::uncopied"));
        assert_eq!((copied.redis_hits, copied.local_hits, copied.entries), (1, 1, 1));
        assert_eq!((uncopied.redis_hits, uncopied.local_hits, uncopied.entries), (2, 0, 0));
    }

    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Awkward(String);

    impl Serialize for Awkward {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match self.0.len() {
                0 => Err(serde::ser::Error::custom("refuses")),
                _ => serializer.serialize_newtype_struct("Awkward", &self.0),
            }
        }
    }

    #[cached(skip(db))]
    async fn awkward(db: &Db, length: usize) -> Awkward {
        db.read().await.unwrap();
        Awkward("x".repeat(length))
    }

    async fn an_unshareable_value_serves_all_its_waiters(world: World) {
        let runtime = world.join_with(|config: Config| config.max_value_bytes(1000)).await;
        for (length, unshared) in [(0, 1), (2000, 2)] {
            let db = Db::new();
            db.hold(1);
            let mut calls = Vec::new();
            for _ in 0..20 {
                calls.push(start_call!(runtime, awkward(db, length)));
            }
            db.release(1);
            for call in calls {
                assert_eq!(call.await.unwrap().0.len(), length);
            }
            assert_eq!(runtime.scope(awkward(&db, length)).await.0.len(), length);
            assert_eq!((db.loads(), stats(&runtime, "awkward").unshared), (1, unshared));
        }
    }
}

#[cached(skip(db), ttl = 600)]
async fn locked(db: &Db, _id: u32) -> Row {
    db.read().await
}

#[cached(skip(db), ttl = 600, tier = "redis")]
async fn uncopied(db: &Db, _id: u32) -> Row {
    db.read().await
}

#[cached(strategy = "logical_expire", skip(db), ttl = 600, entry = logical_entry)]
async fn logical(db: &Db, _id: u32) -> Row {
    db.read().await
}

#[cached(strategy = "logical_expire", skip(db), ttl = 600, tier = "redis", entry = logical_uncopied_entry)]
async fn logical_uncopied(db: &Db, _id: u32) -> Row {
    db.read().await
}

#[cached(skip(db), ttl = 600, max_stale = 600, entry = lenient_entry)]
async fn lenient(db: &Db, _id: u32) -> Row {
    db.read().await
}

async fn a_cold_key_loads_once(world: World) {
    let (a, b) = world.pair().await;
    macro_rules! check {
        ($($function:ident),+) => {$(
            let db = Db::new();
            db.hold(1);
            let mut calls = Vec::new();
            for runtime in [&a, &b].repeat(50) {
                calls.push(start_call!(runtime, $function(db, 1)));
            }
            db.until_loads(1).await;
            db.release(1);
            for call in calls {
                assert_eq!(call.await.unwrap(), Ok(Some(1)));
            }
            assert_eq!(db.loads(), 1, stringify!($function));
        )+};
    }
    check!(locked, uncopied, logical, logical_uncopied);
}

async fn a_missing_row_loads_once(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    db.write(None);
    for runtime in [&a, &b].repeat(50) {
        assert_eq!(runtime.scope(locked(&db, 1)).await, Ok(None));
    }
    assert_eq!(db.loads(), 1);
}

async fn different_keys_do_not_wait_for_each_other(world: World) {
    #[cached(skip(barrier))]
    async fn meet(barrier: &Barrier, id: u32) -> u32 {
        barrier.wait().await;
        id
    }
    let (runtime, barrier) = (world.join().await, Barrier::new(200));
    let ids = runtime.scope(join_all((0..200).map(|id| meet(&barrier, id)))).await;
    assert_eq!(ids, (0..200).collect::<Vec<_>>());
}

async fn stale_values_are_served_during_one_refresh(world: World) {
    let (a, b) = world.pair().await;
    macro_rules! check {
        ($function:ident, $entry:ident) => {
            let db = Db::new();
            for runtime in [&a, &b] {
                assert_eq!(runtime.scope($function(&db, 1)).await, Ok(Some(1)));
            }
            db.write(2);
            db.hold(2);
            a.scope($entry(&db, 1).expire()).await.unwrap();
            world.deliver(&a, &b).await;
            for runtime in [&a, &b].repeat(50) {
                assert_eq!(runtime.scope($function(&db, 1)).await, Ok(Some(1)));
                db.until_loads(2).await;
            }
            db.release(2);
            for runtime in [&a, &b] {
                let is_new = async || runtime.scope($function(&db, 1)).await == Ok(Some(2));
                eventually("the refresh", is_new).await;
            }
            assert_eq!(db.loads(), 2);
        };
    }
    check!(logical, logical_entry);
    check!(logical_uncopied, logical_uncopied_entry);
    assert!(stats(&b, "coalescing::logical").stale_hits >= 50);
}

async fn under_mutex_only_the_reloader_waits(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    a.scope(lenient(&db, 1)).await.unwrap();
    db.write(2);
    db.hold(2);
    a.scope(lenient_entry(&db, 1).expire()).await.unwrap();
    let reloader = start_call!(a, lenient(db, 1));
    db.until_loads(2).await;
    for runtime in [&a, &b].repeat(10) {
        assert_eq!(runtime.scope(lenient(&db, 1)).await, Ok(Some(1)));
    }
    db.release(2);
    assert_eq!(reloader.await.unwrap(), Ok(Some(2)));
    eventually("the new value", async || b.scope(lenient(&db, 1)).await == Ok(Some(2))).await;
    assert_eq!(db.loads(), 2);
}

async fn a_background_load_outlives_its_caller(world: World) {
    let (runtime, db) = (world.join().await, Db::new());
    db.hold(1);
    let caller = start_call!(runtime, logical(db, 1));
    db.until_loads(1).await;
    caller.abort();
    assert!(caller.await.is_err());
    db.release(1);
    assert_eq!(runtime.scope(logical(&db, 1)).await, Ok(Some(1)));
    assert_eq!(db.loads(), 1);
}

async fn recursion_loads_each_key_once(world: World) {
    #[cached(strategy = "logical_expire")]
    async fn fibonacci(n: u64) -> u64 {
        if n < 2 { n } else { boxed(n - 1).await + boxed(n - 2).await }
    }
    fn boxed(n: u64) -> BoxFuture<'static, u64> {
        Box::pin(fibonacci(n))
    }
    let runtime = world.join().await;
    assert_eq!(runtime.scope(fibonacci(80)).await, 23_416_728_348_467_685);
    assert_eq!(stats(&runtime, "recursion_loads_each_key_once::fibonacci").loads, 81);
}

async fn a_load_may_call_its_own_key(world: World) {
    #[cached(skip(depth))]
    async fn again(depth: &AtomicU64, id: u32) -> u64 {
        match depth.fetch_add(1, Ordering::SeqCst) {
            0 => Box::pin(again(depth, id)).await + 1,
            _ => 10,
        }
    }
    let (runtime, depth) = (world.join().await, AtomicU64::new(0));
    let began = tokio::time::Instant::now();
    assert_eq!(runtime.scope(again(&depth, 1)).await, 11);
    assert_eq!(runtime.scope(again(&depth, 1)).await, 11);
    assert!(began.elapsed().as_secs() < 30, "it waited for the takeover");
}

async fn loads_that_call_each_other_do_not_deadlock(world: World) {
    #[cached(skip(met))]
    async fn crossing(met: Option<Arc<Barrier>>, id: u32) -> u32 {
        let Some(met) = met else { return id };
        met.wait().await;
        Box::pin(crossing(None, 1 - id)).await + 10
    }
    let (runtime, met) = (world.join().await, Arc::new(Barrier::new(2)));
    let began = tokio::time::Instant::now();
    let results = runtime.scope(join_all([0, 1].map(|id| crossing(Some(met.clone()), id)))).await;
    assert!(results == [20, 10] || results == [11, 21] || results == [11, 10], "{results:?}");
    assert!(began.elapsed().as_secs() < 30, "it waited for the takeover");
}

async fn a_key_from_a_task_local_loads_in_the_callers_task(world: World) {
    tokio::task_local!(static TENANT: u32);
    fn tenant() -> u32 {
        TENANT.try_with(|tenant| *tenant).unwrap_or(0)
    }
    #[cached(strategy = "logical_expire", key(tenant()), entry = of_tenant_entry)]
    async fn of_tenant() -> u32 {
        tenant()
    }
    let runtime = world.join().await;
    for tenant in [1, 2, 1] {
        let calls = async {
            assert_eq!(of_tenant().await, tenant);
            of_tenant_entry().expire().await.unwrap();
            assert_eq!(of_tenant().await, tenant);
            assert!(!of_tenant_entry().peek().await.unwrap().stale);
        };
        runtime.scope(TENANT.scope(tenant, calls)).await;
    }
}

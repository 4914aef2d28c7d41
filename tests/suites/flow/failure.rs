//! Guarantee 6: an error, a panic, a cancellation or a hang strands nobody.

use cache_runtime::cached;
use cache_tests::eventually;

use super::support::{Db, Fault, Mood, Row, World, pass, start_call, stats};

on!(alone, memory, redis: [
    an_error_is_not_cached,
    waiters_share_an_error_that_can_be_cloned,
    waiters_run_the_body_in_widening_waves,
    a_cancelled_load_passes_to_one_waiter,
    a_panic_strands_nobody,
    a_panic_in_a_refresh_keeps_the_value,
]);

#[cached(skip(db), ttl = 600)]
async fn locked(db: &Db) -> Row {
    db.read().await
}

#[cached(strategy = "logical_expire", skip(db), ttl = 600, entry = logical_entry)]
async fn logical(db: &Db) -> Row {
    db.read().await
}

#[cached(skip(db), clone_error = |fault| Fault(fault.0), error_ttl = 5, entry = sharing_entry)]
async fn sharing(db: &Db) -> Row {
    db.read().await
}

async fn an_error_is_not_cached(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    db.set(Mood::Failing);
    assert_eq!(a.scope(locked(&db)).await, Err(Fault(1)));
    assert_eq!(b.scope(locked(&db)).await, Err(Fault(2)));
    db.set(Mood::Working);
    assert_eq!(a.scope(locked(&db)).await, Ok(Some(1)));
}

async fn waiters_share_an_error_that_can_be_cloned(world: World) {
    let (runtime, db) = (world.join().await, Db::new());
    db.set(Mood::Failing);
    db.hold(1);
    let mut calls = Vec::new();
    for _ in 0..20 {
        calls.push(start_call!(runtime, sharing(db)));
    }
    db.release(1);
    for call in calls {
        assert_eq!(call.await.unwrap(), Err(Fault(1)));
    }
    assert_eq!(db.loads(), 1);
}

async fn waiters_run_the_body_in_widening_waves(world: World) {
    let (runtime, db) = (world.join().await, Db::new());
    db.set(Mood::Failing);
    (1..=100).for_each(|load| db.hold(load));
    let mut calls = Vec::new();
    for _ in 0..100 {
        calls.push(start_call!(runtime, locked(db)));
    }
    for wave in [1..=1, 2..=2, 3..=6] {
        db.until_loads(*wave.end()).await;
        assert_eq!(db.loads(), *wave.end());
        if wave.contains(&6) {
            db.set(Mood::Working);
        }
        wave.for_each(|load| db.release(load));
    }
    db.until_loads(22).await;
    (7..=22).for_each(|load| db.release(load));
    let mut errors = Vec::new();
    for call in calls {
        errors.extend(call.await.unwrap().err().map(|fault| fault.0));
    }
    errors.sort_unstable();
    assert_eq!((errors, db.loads()), (vec![1, 2, 3, 4, 5, 6], 22));
}

async fn a_cancelled_load_passes_to_one_waiter(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    db.hold(1);
    let loader = start_call!(a, locked(db));
    db.until_loads(1).await;
    let mut calls = Vec::new();
    for runtime in [&a, &b].repeat(50) {
        calls.push(start_call!(runtime, locked(db)));
    }
    loader.abort();
    for call in calls {
        assert_eq!(call.await.unwrap(), Ok(Some(1)));
    }
    assert_eq!(db.loads(), 2);
}

async fn a_panic_strands_nobody(world: World) {
    // A lease this long would outlast the test, were it not freed.
    let long =
        cache_runtime::RefreshConfig::default().lock_timeout(std::time::Duration::from_hours(1));
    let long = long.takeover_after(std::time::Duration::from_hours(1));
    let a = world.join_with(|config| config.refresh(long)).await;
    let b = if matches!(world, World::Alone) { a.clone() } else { world.join().await };
    macro_rules! check {
        ($($function:ident),+) => {$(
            let (db, began) = (Db::new(), tokio::time::Instant::now());
            db.set(Mood::Panicking);
            db.hold(1);
            let loader = start_call!(a, $function(db));
            db.until_loads(1).await;
            db.set(Mood::Working);
            let mut calls = Vec::new();
            for _ in 0..20 {
                calls.push(start_call!(b, $function(db)));
            }
            db.release(1);
            assert!(loader.await.unwrap_err().is_panic());
            for call in calls {
                assert_eq!(call.await.unwrap(), Ok(Some(1)));
            }
            assert_eq!(db.loads(), 2);
            assert!(began.elapsed().as_secs() < 60, "they waited for the lease");
        )+};
    }
    check!(locked, logical);
}

async fn a_panic_in_a_refresh_keeps_the_value(world: World) {
    let (runtime, db) = (world.join().await, Db::new());
    let _entered = runtime.enter();
    logical(&db).await.unwrap();
    logical_entry(&db).expire().await.unwrap();
    db.set(Mood::Panicking);
    assert_eq!(logical(&db).await, Ok(Some(1)));
    eventually("the panic", async || stats(&runtime, "failure::logical").refresh_failures == 1)
        .await;
    db.set(Mood::Working);
    db.write(2);
    assert_eq!(logical(&db).await, Ok(Some(1)));
    eventually("the next refresh", async || logical(&db).await == Ok(Some(2))).await;
}

mod timed {
    use super::*;

    on!(alone, memory: [
        others_take_over_from_a_hung_load,
        a_slow_load_still_fills_the_cache,
        error_ttl_keeps_an_error_until_it_ends_or_is_invalidated,
    ]);

    async fn others_take_over_from_a_hung_load(world: World) {
        let ((a, b), db) = (world.pair().await, Db::new());
        db.hold(1);
        let slow = start_call!(a, locked(db));
        db.write(2);
        let calls =
            [start_call!(a, locked(db)), start_call!(a, locked(db)), start_call!(b, locked(db))];
        pass(29_900).await;
        assert_eq!(db.loads(), 1);
        pass(200).await;
        assert_eq!(db.loads(), 2);
        for call in calls {
            assert_eq!(call.await.unwrap(), Ok(Some(2)));
        }
        db.release(1);
        assert_eq!(slow.await.unwrap(), Ok(Some(1)));
        for runtime in [&a, &b] {
            assert_eq!(runtime.scope(locked(&db)).await, Ok(Some(2)));
        }
    }

    async fn a_slow_load_still_fills_the_cache(world: World) {
        let ((a, b), db) = (world.pair().await, Db::new());
        db.hold(1);
        db.hold(2);
        let calls = [start_call!(a, locked(db)), start_call!(b, locked(db))];
        pass(40_000).await;
        let waiter = start_call!(a, locked(db));
        db.release(1);
        assert_eq!(waiter.await.unwrap(), Ok(Some(1)));
        assert_eq!((b.scope(locked(&db)).await, db.loads()), (Ok(Some(1)), 2));
        drop(calls);
    }

    async fn error_ttl_keeps_an_error_until_it_ends_or_is_invalidated(world: World) {
        let (runtime, db) = (world.join().await, Db::new());
        let _entered = runtime.enter();
        db.set(Mood::Failing);
        assert_eq!(sharing(&db).await, Err(Fault(1)));
        pass(4_900).await;
        assert_eq!(sharing(&db).await, Err(Fault(1)));
        pass(200).await;
        assert_eq!(sharing(&db).await, Err(Fault(2)));
        db.set(Mood::Working);
        sharing_entry(&db).invalidate().await.unwrap();
        assert_eq!(sharing(&db).await, Ok(Some(1)));
    }
}

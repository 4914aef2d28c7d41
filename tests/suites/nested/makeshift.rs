//! A load waits for a stale value's reload, and what it makes of a failure does not last.

use std::time::Duration;

use cache_runtime::{Runtime, cached};

use crate::flow::support::{Db, Mood, Row, World, pass, start_call, stats};

on!(alone, memory: [
    a_load_waits_for_the_reload_of_a_stale_value,
    other_callers_do_not_wait_with_it,
    a_fallback_lasts_a_second_and_then_ever_longer,
    a_stand_in_passes_upwards_and_backs_off,
    an_error_or_an_abandoned_call_that_the_body_hides_counts,
    a_pinned_value_is_never_stale_unless_it_is_expired,
]);

#[cached(strategy = "logical_expire", ttl = 10, skip(db))]
async fn logical(db: &Db) -> Row {
    db.read().await
}

#[cached(strategy = "logical_expire", tier = "redis", ttl = 10, skip(db))]
async fn logical_in_redis(db: &Db) -> Row {
    db.read().await
}

#[cached(ttl = 10, max_stale = "1h", skip(db))]
async fn mutex(db: &Db) -> Row {
    db.read().await
}

async fn inner(db: &Db, which: u8) -> Row {
    match which {
        0 => logical(db).await,
        1 => logical_in_redis(db).await,
        _ => mutex(db).await,
    }
}

#[cached(name = "makeshift.outer", ttl = "1h", jitter = 0, skip(db))]
async fn outer(db: &Db, which: u8) -> Row {
    inner(db, which).await
}

async fn a_load_waits_for_the_reload_of_a_stale_value(world: World) {
    let (a, b) = world.pair().await;
    for which in 0..3 {
        let db = Db::new();
        b.scope(inner(&db, which)).await.unwrap();
        pass(11_000).await;
        db.write(2);
        // The reload is under way already, in another process if there is one.
        db.hold(2);
        let reloading = start_call!(a, inner(db, which));
        db.until_loads(2).await;
        let waiting = start_call!(b, outer(db, which));
        pass(100).await;
        assert!(!waiting.is_finished());
        db.release(2);
        assert_eq!((waiting.await.unwrap(), db.loads()), (Ok(Some(2)), 2));
        reloading.await.unwrap().unwrap();

        let loads = stats(&b, "makeshift.outer").loads;
        pass(60_000).await;
        b.scope(outer(&db, which)).await.unwrap();
        assert_eq!(stats(&b, "makeshift.outer").loads, loads, "it has its whole `ttl`");
    }
}

async fn other_callers_do_not_wait_with_it(world: World) {
    let runtime = world.join().await;
    for which in 0..3 {
        let db = Db::new();
        runtime.scope(inner(&db, which)).await.unwrap();
        pass(11_000).await;
        db.write(2);
        db.hold(2);
        let waiting = start_call!(runtime, outer(db, which));
        db.until_loads(2).await;
        assert_eq!(runtime.scope(inner(&db, which)).await, Ok(Some(1)));
        db.release(2);
        assert_eq!((waiting.await.unwrap(), db.loads()), (Ok(Some(2)), 2));
    }
}

#[cached(ttl = "1h", timeout = "10ms", skip(db), fallback = |_| Vec::new())]
async fn offers(db: &Db) -> Vec<u64> {
    db.read().await.unwrap().into_iter().collect()
}

#[cached(ttl = "1h", skip(db))]
async fn section(db: &Db) -> Vec<u64> {
    offers(db).await
}

#[cached(ttl = "1h", jitter = 0, skip(db))]
async fn front(db: &Db) -> Vec<u64> {
    section(db).await
}

async fn a_fallback_lasts_a_second_and_then_ever_longer(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    db.write(7);
    (1..=8).for_each(|load| db.hold(load));
    // The processes take turns, so the count must be the fleet's.
    let members: [&Runtime; 2] = [&a, &b];
    for (load, seconds) in (1..).zip([1, 2, 4, 8, 16, 30, 30, 30]) {
        assert_eq!((members[load % 2].scope(front(&db)).await, db.loads()), (vec![], load));
        pass(seconds * 1000 - 1).await;
        for member in members {
            assert_eq!((member.scope(front(&db)).await, db.loads()), (vec![], load));
        }
        pass(1).await;
    }
    assert_eq!(a.scope(front(&db)).await, [7]);
    pass(600_000).await;
    assert_eq!((b.scope(front(&db)).await, db.loads()), (vec![7], 9));
}

async fn a_stand_in_passes_upwards_and_backs_off(world: World) {
    #[cached(ttl = "1h", skip(db))]
    async fn another(db: &Db, which: u8) -> Row {
        inner(db, which).await
    }
    let runtime = world.join().await;
    for which in 0..3 {
        let db = Db::new();
        runtime.scope(inner(&db, which)).await.unwrap();
        pass(11_000).await;
        db.set(Mood::Failing);
        assert_eq!((runtime.scope(outer(&db, which)).await, db.loads()), (Ok(Some(1)), 2));
        assert_eq!((runtime.scope(another(&db, which)).await, db.loads()), (Ok(Some(1)), 2));
        db.set(Mood::Working);
        db.write(2);
        pass(1000).await;
        assert_eq!(runtime.scope(outer(&db, which)).await, Ok(Some(2)));
        assert_eq!(runtime.scope(another(&db, which)).await, Ok(Some(2)));
    }
}

async fn an_error_or_an_abandoned_call_that_the_body_hides_counts(world: World) {
    #[cached(ttl = "1h", skip(db))]
    async fn lenient(db: &Db, which: u8) -> Option<u64> {
        let row = tokio::time::timeout(Duration::from_millis(10), inner(db, which)).await;
        // A load in the background ends meanwhile.
        db.release(2);
        pass(10).await;
        row.ok()?.ok()?
    }
    let runtime = world.join().await;
    for which in 0..3 {
        let db = Db::new();
        db.set(Mood::Failing);
        assert_eq!(runtime.scope(lenient(&db, which)).await, None);
        db.set(Mood::Working);
        db.hold(2);
        pass(1000).await;
        assert_eq!((runtime.scope(lenient(&db, which)).await, db.loads()), (None, 2));
        pass(2000).await;
        assert_eq!(runtime.scope(lenient(&db, which)).await, Some(1));
    }
}

async fn a_pinned_value_is_never_stale_unless_it_is_expired(world: World) {
    #[cached(strategy = "never_expire", refresh_every = 10, skip(db), entry = pinned_entry)]
    async fn pinned(db: &Db) -> Row {
        db.read().await
    }
    #[cached(ttl = "1h", skip(db, own))]
    async fn on_pinned(db: &Db, own: &Db) -> Row {
        own.read().await?;
        pinned(db).await
    }
    let (runtime, db, own) = (world.join().await, Db::new(), Db::new());
    runtime.scope(pinned(&db)).await.unwrap();
    db.hold(2);
    pass(11_000).await;
    for _ in 0..2 {
        assert_eq!((runtime.scope(on_pinned(&db, &own)).await, own.loads()), (Ok(Some(1)), 1));
        pass(5000).await;
    }

    db.release(2);
    pass(1).await;
    db.write(2);
    let reload = db.loads() + 1;
    db.hold(reload);
    runtime.scope(pinned_entry(&db).expire()).await.unwrap();
    assert_eq!(runtime.scope(on_pinned(&db, &own)).await, Ok(Some(1)));
    db.release(reload);
    pass(1000).await;
    assert_eq!(runtime.scope(on_pinned(&db, &own)).await, Ok(Some(2)));
}

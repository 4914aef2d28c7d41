//! Guarantee 3, on paused time: how long a value is fresh, and how long it is served.

use std::time::Duration;

use cache_runtime::{Config, FunctionConfig, LocalConfig, cached};

use super::support::{Db, Fault, Mood, Row, World, pass, start_call, stats};

on!(alone, memory: [
    a_copy_inherits_the_remaining_time,
    freshness_counts_from_the_end_of_the_load,
    nothing_is_served_past_max_stale,
    none_has_its_own_ttl_and_is_never_stale,
    a_stale_value_stands_in_only_for_so_long,
    a_failed_refresh_ends_a_value_past_stale_if_error,
    failed_refreshes_back_off,
    ttl_from_gives_each_value_its_own,
    a_zero_ttl_turns_caching_off,
    keys_stored_together_expire_spread_over_the_jitter_window,
]);

#[cached(skip(db), ttl = 10, jitter = 0.0, entry = strict_entry)]
async fn strict(db: &Db) -> Row {
    db.read().await
}

#[cached(
    strategy = "logical_expire",
    skip(db),
    ttl = 10,
    max_stale = 20,
    null_ttl = 2,
    jitter = 0.0
)]
async fn logical(db: &Db) -> Row {
    db.read().await
}

async fn a_copy_inherits_the_remaining_time(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    a.scope(strict(&db)).await.unwrap();
    db.write(2);
    pass(9_990).await;
    assert_eq!(b.scope(strict(&db)).await, Ok(Some(1)));
    let peeked = b.scope(strict_entry(&db).peek()).await.unwrap();
    assert_eq!((peeked.age.as_millis() / 10, peeked.stale), (999, false));
    assert_eq!(peeked.revision, a.scope(strict_entry(&db).peek()).await.unwrap().revision);
    pass(11).await;
    assert!(b.scope(strict_entry(&db).peek()).await.is_none());
    assert_eq!(b.scope(strict(&db)).await, Ok(Some(2)));
    assert_eq!(a.scope(strict(&db)).await, Ok(Some(2)));
    assert_eq!(db.loads(), 2);
}

async fn freshness_counts_from_the_end_of_the_load(world: World) {
    let (runtime, db) = (world.join().await, Db::new());
    db.hold(1);
    let call = start_call!(runtime, strict(db));
    pass(8_000).await;
    db.release(1);
    call.await.unwrap().unwrap();
    pass(9_000).await;
    runtime.scope(strict(&db)).await.unwrap();
    assert_eq!(db.loads(), 1);
}

async fn nothing_is_served_past_max_stale(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    a.scope(logical(&db)).await.unwrap();
    db.write(2);
    db.hold(2);
    pass(29_900).await;
    assert_eq!(a.scope(logical(&db)).await, Ok(Some(1)));
    assert_eq!(b.scope(logical(&db)).await, Ok(Some(1)));
    pass(200).await;
    let calls = [start_call!(a, logical(db)), start_call!(b, logical(db))];
    pass(100).await;
    db.release(2);
    for call in calls {
        assert_eq!(call.await.unwrap(), Ok(Some(2)));
    }
    assert_eq!(db.loads(), 2);
}

async fn none_has_its_own_ttl_and_is_never_stale(world: World) {
    let (runtime, db) = (world.join().await, Db::new());
    let _entered = runtime.enter();
    db.write(None);
    assert_eq!(logical(&db).await, Ok(None));
    db.write(1);
    pass(1_900).await;
    assert_eq!(logical(&db).await, Ok(None));
    pass(200).await;
    assert_eq!(logical(&db).await, Ok(Some(1)));
}

async fn a_stale_value_stands_in_only_for_so_long(world: World) {
    #[cached(skip(db), ttl = 10, stale_if_error = 5, jitter = 0.0)]
    async fn copied(db: &Db) -> Row {
        db.read().await
    }
    #[cached(skip(db), ttl = 10, stale_if_error = 5, jitter = 0.0, tier = "redis")]
    async fn uncopied(db: &Db) -> Row {
        db.read().await
    }
    let (runtime, db) = (world.join().await, Db::new());
    let _entered = runtime.enter();
    assert_eq!((copied(&db).await, uncopied(&db).await), (Ok(Some(1)), Ok(Some(1))));
    db.set(Mood::Failing);
    pass(14_900).await;
    assert_eq!((copied(&db).await, uncopied(&db).await), (Ok(Some(1)), Ok(Some(1))));
    pass(200).await;
    assert_eq!((copied(&db).await, uncopied(&db).await), (Err(Fault(5)), Err(Fault(6))));
}

async fn a_failed_refresh_ends_a_value_past_stale_if_error(world: World) {
    #[cached(strategy = "logical_expire", skip(db), ttl = 10, stale_if_error = 0)]
    async fn picky(db: &Db) -> Row {
        db.read().await
    }
    let (runtime, db) = (world.join().await, Db::new());
    let _entered = runtime.enter();
    picky(&db).await.unwrap();
    db.set(Mood::Failing);
    pass(11_000).await;
    assert_eq!(picky(&db).await, Ok(Some(1)));
    pass(1).await;
    assert_eq!(picky(&db).await, Err(Fault(3)));
}

async fn failed_refreshes_back_off(world: World) {
    let (runtime, db) = (world.join().await, Db::new());
    let _entered = runtime.enter();
    logical(&db).await.unwrap();
    db.set(Mood::Failing);
    pass(10_001).await;
    for _ in 0..1_000 {
        assert_eq!(logical(&db).await, Ok(Some(1)));
        pass(10).await;
    }
    // Pauses that double from about 0.1 s fit seven or eight tries into 10 s.
    assert!(
        (7..=8).contains(&stats(&runtime, "ageing::logical").refresh_failures),
        "{}",
        db.loads()
    );
    pass(10_000).await;
    assert!(logical(&db).await.is_err(), "failures extended the value's life");
    db.set(Mood::Working);
    db.write(2);
    assert_eq!(logical(&db).await, Ok(Some(2)));
}

async fn ttl_from_gives_each_value_its_own(world: World) {
    #[cached(strategy = "logical_expire", skip(db), max_stale = "1h", ttl_from = |seconds| Duration::from_secs(*seconds))]
    async fn lifetime(db: &Db) -> u64 {
        db.read().await.unwrap().unwrap()
    }
    let (runtime, db) = (world.join().await, Db::new());
    let _entered = runtime.enter();
    db.write(1_000);
    lifetime(&db).await;
    db.write(0);
    pass(800_000).await;
    assert_eq!((lifetime(&db).await, db.loads()), (1_000, 1));
    pass(201_000).await;
    assert_eq!(lifetime(&db).await, 1_000);
    pass(1).await;
    // The refresh gave a value that is not to be kept, so the old one is gone too.
    assert_eq!((lifetime(&db).await, lifetime(&db).await, db.loads()), (0, 0, 4));
}

async fn a_zero_ttl_turns_caching_off(world: World) {
    let off = FunctionConfig::default().ttl(Duration::ZERO);
    let runtime = world.join_with(|config| config.function("ageing::strict", off)).await;
    let db = Db::new();
    for loads in 1..=3 {
        assert_eq!((runtime.scope(strict(&db)).await, db.loads()), (Ok(Some(1)), loads));
    }
}

async fn keys_stored_together_expire_spread_over_the_jitter_window(world: World) {
    const KEYS: u32 = 100_000;
    #[cached(ttl = 100, tier = "local", entry = spread_entry)]
    async fn spread(id: u32) -> u32 {
        id
    }
    let room = |config: Config| config.local(LocalConfig::default().max_entries(KEYS as usize));
    let runtime = world.join_with(room).await;
    let _entered = runtime.enter();
    for id in 0..KEYS {
        spread(id).await;
    }
    pass(89_999).await;
    for expected in [KEYS, KEYS * 3 / 4, KEYS / 2, KEYS / 4, 0] {
        let mut fresh = 0u32;
        for id in 0..KEYS {
            fresh += u32::from(spread_entry(id).peek().await.is_some());
        }
        let tolerance = if expected % KEYS == 0 { 0 } else { KEYS / 50 };
        assert!(fresh.abs_diff(expected) <= tolerance, "{fresh} are fresh, not {expected}");
        pass(2_501).await;
    }
}

mod rechecks {
    use super::*;

    #[cached(strategy = "logical_expire", skip(db), ttl = 600)]
    async fn lasting(db: &Db) -> Row {
        db.read().await
    }

    on!(memory: [a_busy_copy_is_rechecked_without_a_wait, copies_are_rechecked_after_an_outage]);

    async fn a_busy_copy_is_rechecked_without_a_wait(world: World) {
        let (runtime, db) = (world.join().await, Db::new());
        let _entered = runtime.enter();
        for _ in 0..200 {
            lasting(&db).await.unwrap();
            pass(1_000).await;
        }
        assert_eq!(stats(&runtime, "rechecks::lasting").local_hits, 199);
        pass(61_000).await;
        lasting(&db).await.unwrap();
        assert_eq!((stats(&runtime, "rechecks::lasting").redis_hits, db.loads()), (1, 1));
    }

    async fn copies_are_rechecked_after_an_outage(world: World) {
        let ((a, b), db) = (world.pair().await, Db::new());
        let World::Memory(fleet) = &world else { unreachable!() };
        b.scope(lasting(&db)).await.unwrap();
        fleet.cut_off(&b);
        db.write(2);
        a.invalidate("rechecks::lasting", ()).await.unwrap();
        pass(120_000).await;
        assert_eq!(b.scope(lasting(&db)).await, Ok(Some(1)));
        fleet.reconnect(&b);
        assert_eq!(b.scope(lasting(&db)).await, Ok(Some(2)));
    }
}

/// The coarse clock can be a tick behind when a call reads it, so a stale time that is shorter than
/// a tick must be over at once.
#[test]
fn the_coarse_clock_does_not_lengthen_the_stale_time_after_expire() {
    #[cached(strategy = "logical_expire", skip(db), max_stale = "3ms", entry = copied_entry)]
    async fn copied(db: &Db) -> Row {
        db.read().await
    }
    #[cached(strategy = "logical_expire", skip(db), max_stale = "3ms", tier = "redis", entry = uncopied_entry)]
    async fn uncopied(db: &Db) -> Row {
        db.read().await
    }
    World::redis(async |world| {
        let (runtime, db) = (world.join().await, Db::new());
        let _entered = runtime.enter();
        for row in 1..20 {
            db.write(row);
            copied_entry(&db).expire().await.unwrap();
            assert_eq!(copied(&db).await, Ok(Some(row)));
            uncopied_entry(&db).expire().await.unwrap();
            assert_eq!(uncopied(&db).await, Ok(Some(row)));
        }
    });
}

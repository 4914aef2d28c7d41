//! Old values that are of no use: past their own end, or of a row that is gone.

use cache_runtime::{BreakerState, FunctionConfig, OriginConfig, cached};
use cache_tests::eventually;

use crate::flow::support::{Db, Mood, Row, World, pass};

on!(alone, memory, redis: [
    a_row_that_is_gone_is_dropped_everywhere,
    nothing_stands_in_for_it_and_the_breaker_stays_closed,
]);

#[cached(name = "stale.token", strategy = "logical_expire", ttl_from = |_| 1, skip(db))]
async fn token(db: &Db) -> Row {
    db.read().await
}

#[test]
fn a_value_is_not_served_past_its_own_end_unless_its_function_says_so() {
    #[cached(strategy = "logical_expire", ttl_from = |_| 1, max_stale = 10, skip(db))]
    async fn served(db: &Db) -> Row {
        db.read().await
    }
    #[cached(strategy = "logical_expire", ttl_from = |_| 1, stale_if_error = 10, skip(db))]
    async fn standing_in(db: &Db) -> Row {
        db.read().await
    }
    World::memory(async |world| {
        let (runtime, db) = (world.join().await, Db::new());
        let all = async || {
            runtime
                .scope(async { [token(&db).await, standing_in(&db).await, served(&db).await] })
                .await
        };
        assert_eq!(all().await.map(Result::unwrap), [Some(1); 3]);
        db.write(2);
        pass(3000).await;
        assert_eq!(all().await, [Ok(Some(2)), Ok(Some(2)), Ok(Some(1))]);
        pass(3000).await;
        db.set(Mood::Failing);
        assert!(matches!(all().await, [Err(_), Ok(Some(2)), Ok(Some(2))]));

        let lenient = FunctionConfig::default().max_stale(std::time::Duration::from_mins(1));
        let runtime = world.join_with(|config| config.function("stale.token", lenient)).await;
        assert_eq!(runtime.scope(token(&db)).await, Ok(Some(2)));
    });
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Lookup {
    NotFound,
    Down,
}

async fn find(db: &Db) -> Result<u64, Lookup> {
    db.read().await.map_err(|_| Lookup::Down)?.ok_or(Lookup::NotFound)
}

#[cached(strategy = "logical_expire", ttl = "1h", skip(db), entry = row_entry,
    gone_if = |error| *error == Lookup::NotFound)]
async fn row(db: &Db) -> Result<u64, Lookup> {
    find(db).await
}

#[cached(name = "stale.pinned", strategy = "never_expire", skip(db), entry = pinned_entry,
    gone_if = |error| *error == Lookup::NotFound)]
async fn pinned(db: &Db) -> Result<u64, Lookup> {
    find(db).await
}

async fn a_row_that_is_gone_is_dropped_everywhere(world: World) {
    let ((a, b), db) = (world.pair().await, Db::new());
    a.scope(row(&db)).await.unwrap();
    b.scope(row(&db)).await.unwrap();
    db.write(None);
    a.scope(row_entry(&db).expire()).await.unwrap();
    assert_eq!(a.scope(row(&db)).await, Ok(1));
    let has_failed = async || a.stats().function("stale::row").unwrap().load_failures == 1;
    eventually("the reload has ended", has_failed).await;
    assert_eq!(a.scope(row(&db)).await, Err(Lookup::NotFound));
    eventually("B has dropped it", async || b.scope(row_entry(&db).peek()).await.is_none()).await;

    let db = Db::new();
    a.scope(pinned(&db)).await.unwrap();
    db.write(None);
    assert_eq!(a.scope(pinned_entry(&db).refresh()).await, Err(Lookup::NotFound));
    assert_eq!(a.scope(pinned(&db)).await, Err(Lookup::NotFound));
    assert_eq!(a.stats().function("stale.pinned").unwrap().pinned, 0);
}

async fn nothing_stands_in_for_it_and_the_breaker_stays_closed(world: World) {
    #[cached(tier = "redis", ttl = "1h", stale_if_error = "1h", skip(db), entry = lenient_entry,
        gone_if = |error| *error == Lookup::NotFound)]
    async fn lenient(db: &Db) -> Result<u64, Lookup> {
        find(db).await
    }
    let breaker = OriginConfig::default().min_calls(4);
    let (runtime, db) = (world.join_with(|it| it.origin("default", breaker)).await, Db::new());
    runtime.scope(lenient(&db)).await.unwrap();
    runtime.scope(lenient_entry(&db).expire()).await.unwrap();
    db.set(Mood::Failing);
    assert_eq!(runtime.scope(lenient(&db)).await, Ok(1));
    db.set(Mood::Working);
    db.write(None);
    for _ in 0..10 {
        assert_eq!(runtime.scope(lenient(&db)).await, Err(Lookup::NotFound));
    }
    assert_eq!(runtime.health().origins[0].breaker, BreakerState::Closed);
    db.set(Mood::Failing);
    assert_eq!(runtime.scope(lenient(&db)).await, Err(Lookup::Down));
}

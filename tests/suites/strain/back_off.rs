//! A process remembers its failed reloads while another process has the lease.

use cache_runtime::testing::Fleet;
use cache_runtime::{Config, cached};

use super::support::spawn_call;
use crate::flow::support::{Db, Mood, Row, pass};

#[cached(skip(db), ttl = 10, jitter = 0, max_stale = "1h", stale_if_error = 5)]
async fn briefly_excused(db: &Db) -> Row {
    db.read().await
}

#[cached(skip(db), ttl = 10, jitter = 0, max_stale = "1h", stale_if_error = "1h")]
async fn long_excused(db: &Db) -> Row {
    db.read().await
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_still_ends_the_stale_value() {
    let (fleet, db) = (Fleet::new(), Db::new());
    let (a, b) = (fleet.join(Config::default()), fleet.join(Config::default()));
    a.scope(briefly_excused(&db)).await.unwrap();
    db.set(Mood::Failing);
    pass(10_100).await;
    assert_eq!((a.scope(briefly_excused(&db)).await, db.loads()), (Ok(Some(1)), 2));

    pass(1_000).await;
    db.hold(3);
    let _holder = spawn_call(&b, &db, async |db| briefly_excused(&db).await).await;
    db.until_loads(3).await;
    assert_eq!((a.scope(briefly_excused(&db)).await, db.loads()), (Ok(Some(1)), 3));

    pass(5_000).await;
    let late = spawn_call(&a, &db, async |db| briefly_excused(&db).await).await;
    pass(100).await;
    db.release(3);
    assert!(late.await.unwrap().is_err(), "the value is past `stale_if_error`");
}

#[tokio::test(start_paused = true)]
async fn the_back_off_goes_on_where_it_was() {
    let (fleet, db) = (Fleet::new(), Db::new());
    let (a, b) = (fleet.join(Config::default()), fleet.join(Config::default()));
    let call = async || assert_eq!(a.scope(long_excused(&db)).await, Ok(Some(1)));
    call().await;
    db.set(Mood::Failing);
    // Ten failures take the back-off to its longest.
    for _ in 0..10 {
        pass(31_000).await;
        call().await;
    }
    pass(31_000).await;
    db.hold(12);
    let holder = spawn_call(&b, &db, async |db| long_excused(&db).await).await;
    db.until_loads(12).await;
    call().await;
    db.release(12);
    holder.await.unwrap().unwrap();
    assert_eq!(db.loads(), 12);

    for _ in 0..100 {
        pass(100).await;
        call().await;
    }
    assert_eq!(db.loads() - 12, 1, "reloads in 10 s");
}

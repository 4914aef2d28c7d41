//! The circuit breaker.

use cache_runtime::BreakerState::{self, Closed, HalfOpen, Open};
use cache_tests::Logs;
use futures_util::FutureExt;
use std::panic::AssertUnwindSafe;

use super::*;

fn breaker() -> OriginConfig {
    guards().error_percent(50).min_calls(4).open_for(5 * SECOND)
}

fn state(rt: &Runtime) -> BreakerState {
    rt.health().origins[0].breaker
}

fn failing(fault: Fault) -> Db {
    let db = Db::default();
    db.state().fault = Some(fault);
    db
}

async fn trip(rt: &Runtime) {
    let db = failing(Fault::Down);
    while state(rt) == Closed {
        assert_eq!(refusable(&db, 999).await, Err(Fault::Down));
    }
}

#[tokio::test(start_paused = true)]
async fn it_opens_tries_and_closes_and_logs_each_step() {
    #[cached(origin = "guards.logged", skip(db))]
    async fn row(db: &Db, id: u64) -> Result<u64, Fault> {
        db.query(id).await
    }
    let logs = Logs::capture();
    let rt = testing::runtime_with(Config::default().origin("guards.logged", breaker()));
    let (_entered, db) = (rt.enter(), failing(Fault::Down));
    for id in 0..4 {
        assert_eq!(state(&rt), Closed);
        assert_eq!(row(&db, id).await, Err(Fault::Down));
    }
    sleep(2 * SECOND).await;
    assert_eq!(refusal(row(&db, 4).await), (Reason::Breaker, 3 * SECOND));
    assert_eq!((state(&rt), db.queries()), (Open, 4));

    sleep(3 * SECOND).await;
    assert_eq!(state(&rt), HalfOpen);
    assert_eq!(row(&db, 4).await, Err(Fault::Down));
    assert_eq!(refusal(row(&db, 4).await), (Reason::Breaker, 5 * SECOND));

    sleep(5 * SECOND).await;
    assert_eq!(row(&Db::default(), 4).await, Ok(4));
    assert_eq!(state(&rt), Closed);

    let lines = logs.containing(&["guards.logged", "the breaker is"]);
    let steps = lines.iter().map(|line| line.split("breaker is ").nth(1)?.split(' ').next());
    let steps: Option<Vec<_>> = steps.collect();
    assert_eq!(steps.unwrap(), ["open", "half-open", "open", "half-open", "closed"]);
}

#[tokio::test(start_paused = true)]
async fn failure_if_excuses_errors() {
    let rt = runtime(breaker());
    let (_entered, db) = (rt.enter(), failing(Fault::NotFound));
    for id in 0..50 {
        assert_eq!(refusable(&db, id).await, Err(Fault::NotFound));
    }
    assert_eq!(state(&rt), Closed);
}

#[tokio::test(start_paused = true)]
async fn panics_and_timeouts_count_but_cancellations_do_not() {
    #[cached(timeout = 1)]
    async fn hangs(panics: bool) -> Result<u64, Fault> {
        assert!(!panics, "a deliberate panic");
        std::future::pending().await
    }
    let rt = runtime(breaker());
    let _entered = rt.enter();
    for _ in 0..10 {
        assert!(tokio::time::timeout(ms(10), hangs(false)).await.is_err());
    }
    for _ in 0..2 {
        assert_eq!(state(&rt), Closed);
        assert_eq!(refusal(hangs(false).await).0, Reason::Timeout);
        assert!(AssertUnwindSafe(hangs(true)).catch_unwind().await.is_err());
    }
    assert_eq!(state(&rt), Open);
}

#[tokio::test(start_paused = true)]
async fn half_open_lets_one_load_try_and_another_if_that_one_leaves() {
    let rt = runtime(breaker());
    let (_entered, db) = (rt.enter(), Db::taking(ms(100)));
    trip(&rt).await;
    sleep(5 * SECOND).await;
    assert!(tokio::time::timeout(ms(10), refusable(&db, 1)).await.is_err());

    let (trial, other) = tokio::join!(biased; refusable(&db, 2), refusable(&db, 3));
    assert_eq!((trial, refusal(other).0), (Ok(2), Reason::Breaker));
    assert_eq!(state(&rt), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_trial_may_call_its_own_origin() {
    #[cached(skip(db))]
    async fn page(db: &Db) -> Result<u64, Fault> {
        refusable(db, 1).await
    }
    let rt = runtime(breaker());
    let _entered = rt.enter();
    trip(&rt).await;
    sleep(5 * SECOND).await;
    assert_eq!(page(&Db::default()).await, Ok(1));
    assert_eq!(state(&rt), Closed);
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_stops_background_loads_but_not_hits_or_unrefusable_callers() {
    let rt = runtime(breaker());
    let (_entered, db) = (rt.enter(), Db::default());
    make_stale(0..1).await;
    refusable(&Db::default(), 1).await.unwrap();
    trip(&rt).await;

    assert_eq!(refusable(&db, 1).await, Ok(1));
    assert_eq!(refreshed(&db, 0).await, Ok(0));
    assert_eq!(patient(&db, 2).await, Some(2));
    sleep(SECOND).await;
    assert_eq!((db.ids(), state(&rt)), (vec![2], Open));

    sleep(5 * SECOND).await;
    assert_eq!(refreshed(&db, 0).await, Ok(0));
    sleep(SECOND).await;
    assert_eq!((db.ids(), state(&rt)), (vec![2, 0], Closed));
}

#[tokio::test(start_paused = true)]
async fn there_is_none_unless_configured() {
    let (_entered, db) = (runtime(guards().max_concurrent(5)).enter(), failing(Fault::Down));
    for id in 0..200 {
        assert_eq!(refusable(&db, id).await, Err(Fault::Down));
    }
}

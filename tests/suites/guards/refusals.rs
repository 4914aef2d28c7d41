//! What a refused caller gets, and `timeout`.

use cache_runtime::FunctionConfig;
use futures_util::future::join_all;

use super::*;

#[cached(
    name = "guards.layered",
    ttl = 10,
    stale_if_error = 20,
    jitter = 0.0,
    timeout = "500ms",
    skip(db),
    fallback = |why| {
        tokio::task::yield_now().await;
        Ok(id + if why.reason() == Reason::Timeout { 1_000 } else { 2_000 })
    }
)]
async fn layered(db: &Db, id: u64) -> Result<u64, Fault> {
    db.query(id).await
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_comes_before_the_fallback_which_comes_before_the_error() {
    let rt = runtime(guards().max_qps(1));
    let (_entered, db) = (rt.enter(), Db::default());
    assert_eq!(layered(&db, 1).await, Ok(1));

    for (turn, expected) in [(10, 1), (11, 2_001)] {
        sleep(20 * SECOND).await;
        refusable(&db, turn).await.unwrap();
        assert_eq!(layered(&db, 1).await, Ok(expected));
    }
    sleep(SECOND).await;
    assert_eq!(layered(&db, 1).await, Ok(1), "the fallback is not cached");
    assert_eq!(db.ids(), [1, 10, 11, 1]);

    let stats = rt.stats().function("guards.layered").unwrap().clone();
    assert_eq!((stats.refusals, stats.refused_by_rate, stats.stand_ins), (2, 2, 1));
}

#[tokio::test(start_paused = true)]
async fn timeout_drops_the_load_and_refuses_all_its_waiters() {
    let (_entered, db, start) = (testing::runtime().enter(), Db::taking(SECOND), Instant::now());
    assert_eq!(join_all((0..20).map(|_| layered(&db, 1))).await, vec![Ok(1_001); 20]);
    assert_eq!((db.queries(), start.elapsed()), (1, ms(500)));
    assert_eq!(db.state().running, 0);

    assert_eq!(layered(&Db::taking(ms(499)), 1).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_fallback_makes_a_plain_function_refusable() {
    #[cached(skip(db), fallback = |_| 0)]
    async fn count(db: &Db, id: u64) -> u64 {
        db.query(id).await.unwrap()
    }
    let (_entered, db) = (runtime(guards().max_qps(1)).enter(), Db::default());
    assert_eq!((count(&db, 1).await, count(&db, 2).await), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_background_load_times_out_too() {
    let timeout = FunctionConfig::default().timeout(ms(100));
    let rt = testing::runtime_with(Config::default().function("guards.refreshed", timeout));
    let (_entered, db) = (rt.enter(), Db::taking(SECOND));
    assert_eq!(refusal(refreshed(&db, 9).await).0, Reason::Timeout);

    make_stale(0..1).await;
    assert_eq!(refreshed(&db, 0).await, Ok(0));
    sleep(ms(150)).await;
    assert_eq!(db.state().running, 0);
    let stats = rt.stats().function("guards.refreshed").unwrap().clone();
    assert_eq!((stats.refused_by_timeout, stats.refresh_failures), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_function_that_is_switched_off_is_still_guarded() {
    let config = guarded(guards().max_qps(1)).enabled(false);
    let (_entered, db) = (testing::runtime_with(config).enter(), Db::default());
    assert_eq!(refusable(&db, 1).await, Ok(1));
    assert_eq!(refusal(refusable(&db, 1).await).0, Reason::Rate);
}

#[test]
fn a_refusal_is_an_error_that_explains_itself() {
    let error: Box<dyn std::error::Error + Send + Sync> =
        Rejected::new(Reason::Breaker, Duration::from_micros(1_500)).into();
    assert_eq!(error.to_string(), "refused because the origin's breaker is open; retry after 2ms");
}

//! `max_concurrent`.

use futures_util::future::join_all;
use tokio::time::timeout;

use super::*;

#[tokio::test(start_paused = true)]
async fn callers_that_cannot_be_refused_queue_in_order() {
    let rt = runtime(guards().max_concurrent(3));
    let (_entered, db, start) = (rt.enter(), Db::taking(ms(100)), Instant::now());
    let look = async {
        sleep(ms(50)).await;
        let origin = rt.health().origins.remove(0);
        (origin.name, origin.running, origin.waiting)
    };
    let (_, seen) = tokio::join!(join_all((0..30).map(|id| patient(&db, id))), look);

    assert_eq!(seen, ("default".into(), 3, 27));
    assert_eq!(db.ids(), (0..30).collect::<Vec<_>>());
    assert_eq!((db.state().peak, start.elapsed()), (3, SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_full_origin_refuses_other_keys_but_not_hits_or_waiters() {
    let (_entered, db) = (runtime(guards().max_concurrent(1)).enter(), Db::taking(ms(100)));
    refusable(&db, 0).await.unwrap();
    let [load, waiter, hit, other] =
        join_all([1, 1, 0, 2].map(|id| refusable(&db, id))).await.try_into().unwrap();

    assert_eq!((load, waiter, hit), (Ok(1), Ok(1), Ok(0)));
    assert_eq!(refusal(other), (Reason::Concurrency, SECOND));
    assert_eq!(refusable(&db, 2).await, Ok(2), "a refusal is not cached");
}

#[tokio::test(start_paused = true)]
async fn cancellation_frees_slots_and_places() {
    let rt = runtime(guards().max_concurrent(2));
    let (_entered, db) = (rt.enter(), Db::taking(SECOND));
    let impatient = join_all((0..10).map(|id| timeout(ms(100), patient(&db, id))));
    assert_eq!(tokio::join!(biased; impatient, patient(&db, 10)).1, Some(10));

    let origin = rt.health().origins.remove(0);
    assert_eq!((origin.running, origin.waiting), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn waiting_callers_go_before_background_reloads() {
    let (_entered, db) = (runtime(guards().max_concurrent(1)).enter(), Db::taking(ms(100)));
    make_stale(0..3).await;
    for id in 0..3 {
        refreshed(&db, id).await.unwrap();
    }
    sleep(ms(10)).await;
    join_all((10..13).map(|id| patient(&db, id))).await;
    sleep(SECOND).await;

    assert_eq!(db.ids(), [0, 10, 11, 12, 1, 2]);
    assert_eq!(db.state().peak, 1);
}

#[tokio::test(start_paused = true)]
async fn a_queued_caller_that_finds_a_stale_value_frees_its_slot() {
    #[cached(strategy = "logical_expire", ttl = 60, skip(db), entry = queueing_entry)]
    async fn queueing(db: &Db, id: u64) -> Option<u64> {
        db.query(id).await.ok()
    }
    let (fleet, db) = (testing::Fleet::new(), Db::taking(ms(100)));
    let one_worker = cache_runtime::RefreshConfig::default().workers(1);
    let _entered = fleet.join(guarded(guards().max_concurrent(1)).refresh(one_worker)).enter();
    let other = fleet.join(Config::default());
    make_stale(0..1).await;

    let start = Instant::now();
    let meanwhile = async {
        // Its reload takes the one worker, and waits for the one slot.
        refreshed(&db, 0).await.unwrap();
        sleep(ms(50)).await;
        other.scope(async { queueing_entry(&db, 2).set(Some(2)).await }).await.unwrap();
        other.scope(async { queueing_entry(&db, 2).expire().await }).await.unwrap();
    };
    let (_, queued, ()) = tokio::join!(biased; patient(&db, 1), queueing(&db, 2), meanwhile);
    assert_eq!((queued, start.elapsed()), (Some(2), ms(100)));
    sleep(SECOND).await;
    assert_eq!(db.ids(), [1, 0, 2]);
}

#[tokio::test(start_paused = true)]
async fn background_reloads_leave_a_quarter_of_the_slots() {
    let (_entered, db) = (runtime(guards().max_concurrent(8)).enter(), Db::taking(ms(100)));
    make_stale(0..20).await;
    for id in 0..20 {
        refreshed(&db, id).await.unwrap();
    }
    sleep(ms(10)).await;
    assert_eq!(db.state().running, 6);
    assert_eq!(tokio::join!(refusable(&db, 1), refusable(&db, 2)), (Ok(1), Ok(2)));
}

#[tokio::test(start_paused = true)]
async fn an_origin_guards_only_its_own_functions() {
    #[cached(origin = "guards.search", skip(db))]
    async fn search(db: &Db, id: u64) -> Result<u64, Fault> {
        db.query(id).await
    }
    let config = Config::default().origin("guards.search", guards().max_concurrent(1));
    let (_entered, db) = (testing::runtime_with(config).enter(), Db::taking(ms(100)));

    let (first, second, a, b) =
        tokio::join!(biased; search(&db, 1), search(&db, 2), refusable(&db, 3), refusable(&db, 4));
    assert_eq!((first, a, b), (Ok(1), Ok(3), Ok(4)));
    assert_eq!(refusal(second).0, Reason::Concurrency);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_limit_holds_across_threads() {
    let config = guarded(guards().max_concurrent(3));
    let (rt, db) = (Runtime::new(config).await.unwrap(), Db::taking(ms(1)));
    let tasks = (0..400).map(|id| {
        let db = db.clone();
        tokio::spawn(rt.scope(async move {
            if id % 3 == 0 {
                _ = timeout(ms(id / 10), patient(&db, id)).await;
            } else {
                assert_eq!(patient(&db, id).await, Some(id));
            }
        }))
    });
    for task in cache_tests::finishes("the calls", join_all(tasks)).await {
        task.unwrap();
    }
    assert!(db.state().peak <= 3);
    assert_eq!(rt.health().origins[0].running, 0);
}

//! Runs that fail, time out or are refused.

use cache_runtime::{Config, OriginConfig, cached, testing};

use super::{Down, Rows, Table, rows, spawn_call, unwritten};
use crate::flow::support::pass;

#[cached(ttl = 1, stale_if_error = 60, skip(table), batch(ids))]
async fn lenient(table: &Table, ids: &[u32]) -> Result<Rows, Down> {
    table.query(ids).await
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_after_its_run_holds_no_lease_of_that() {
    let (fleet, table) = (testing::Fleet::new(), Table::default());
    let [first, second] = [(); 2].map(|()| fleet.join(Config::default()));
    second.scope(lenient(&table, &[2])).await.unwrap();
    pass(2_000).await;
    table.hold(2);
    let _holder = spawn_call!(first, lenient(table, [1]));
    table.until_queries(2).await;
    table.set_down(true);
    let _waiter = spawn_call!(second, lenient(table, [1, 2]));
    table.until_queries(3).await;
    table.set_down(false);
    let began = tokio::time::Instant::now();
    assert_eq!(first.scope(lenient(&table, &[2])).await, Ok(unwritten([2])));
    assert!(began.elapsed().is_zero());
}

#[tokio::test(start_paused = true)]
async fn a_failed_run_fails_its_call_unless_each_of_its_ids_has_a_stand_in() {
    let (_entered, table) = (testing::runtime().enter(), Table::default());
    lenient(&table, &[1, 2]).await.unwrap();
    pass(2_000).await;
    table.set_down(true);
    assert_eq!(lenient(&table, &[1, 2]).await, Ok(unwritten([1, 2])));
    assert_eq!(lenient(&table, &[1, 3]).await, Err(Down));
    assert_eq!(table.queries().len(), 3);
}

#[tokio::test]
async fn an_error_that_can_be_cloned_answers_the_calls_that_wait_for_an_id() {
    #[cached(skip(table), batch(ids))]
    async fn shared(table: &Table, ids: &[u32]) -> Result<Rows, String> {
        table.query(ids).await.map_err(|Down| "down".to_owned())
    }
    let (runtime, table) = (testing::runtime(), Table::default());
    table.set_down(true);
    table.hold(1);
    let first = spawn_call!(runtime, shared(table, [1, 2]));
    table.until_queries(1).await;
    table.set_down(false);
    let second = spawn_call!(runtime, shared(table, [2, 3]));
    table.until_queries(2).await;
    table.release(1);
    assert_eq!(
        [first.await.unwrap(), second.await.unwrap()],
        [Err("down".into()), Err("down".into())]
    );
    assert_eq!(table.queries(), [&[1, 2][..], &[3]]);
}

#[tokio::test]
async fn after_another_error_or_a_cancellation_a_waiting_call_runs_its_own_ids() {
    for is_cancelled in [false, true] {
        let (runtime, table) = (testing::runtime(), Table::default());
        table.set_down(true);
        table.hold(1);
        let first = spawn_call!(runtime, rows(table, [1, 2]));
        table.until_queries(1).await;
        table.set_down(false);
        let second = spawn_call!(runtime, rows(table, [2, 3]));
        table.until_queries(2).await;
        if is_cancelled {
            first.abort();
        } else {
            table.release(1);
        }
        assert_eq!(second.await.unwrap(), Ok(unwritten([2, 3])));
        assert_eq!(table.queries(), [&[1, 2][..], &[3], &[2]]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_gives_the_fallback_which_has_the_list() {
    #[cached(skip(table), batch(ids), timeout = 1, fallback = |_| ids.iter().map(|&id| (id, 0)).collect())]
    async fn hurried(table: &Table, ids: &[u32]) -> Rows {
        table.query(ids).await.unwrap()
    }
    let (_entered, table) = (testing::runtime().enter(), Table::default());
    table.hold(1);
    assert_eq!(hurried(&table, &[1, 2]).await, Rows::from([(1, 0), (2, 0)]));
    assert_eq!(hurried(&table, &[1, 2]).await, unwritten([1, 2]));
}

#[tokio::test(start_paused = true)]
async fn guards_count_runs_and_not_ids() {
    #[cached(skip(table), batch(ids), origin = "batch")]
    async fn guarded(table: &Table, ids: &[u32]) -> std::io::Result<Rows> {
        Ok(table.query(ids).await.unwrap())
    }
    let config =
        Config::default().origin("batch", OriginConfig::default().max_qps(1).max_concurrent(1));
    let (_entered, table) = (testing::runtime_with(config).enter(), Table::default());
    let began = tokio::time::Instant::now();
    assert_eq!(guarded(&table, &(0..500).collect::<Vec<_>>()).await.unwrap().len(), 500);
    assert!(began.elapsed().is_zero());
    let is_let_through = guarded(&table, &[1, 500]).await.is_ok() && began.elapsed().is_zero();
    assert!(!is_let_through, "a second run in the same second");
}

#[tokio::test(start_paused = true)]
async fn a_missing_id_waits_at_a_guard_that_could_have_refused_a_stale_one() {
    #[cached(ttl = 1, max_stale = 60, skip(table), batch(ids, max = 1), origin = "batch")]
    async fn patient(table: &Table, ids: &[u32]) -> Rows {
        table.query(ids).await.unwrap()
    }
    let config = Config::default().origin("batch", OriginConfig::default().max_qps(1));
    let (fleet, table) = (testing::Fleet::new(), Table::default());
    let [first, second] = [(); 2].map(|()| fleet.join(config.clone()));
    second.scope(patient(&table, &[1])).await;
    pass(2_000).await;
    table.hold(2);
    let _holder = spawn_call!(first, patient(table, [1]));
    table.until_queries(2).await;
    assert_eq!(second.scope(patient(&table, &[1, 2])).await, unwritten([1, 2]));
}

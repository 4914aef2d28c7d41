//! Concurrent calls that share a run.

use cache_runtime::{Runtime, cached, testing};
use cache_tests::{PATIENCE, Redis, finishes};
use futures_util::future::join_all;
use tokio::task::JoinHandle;

use super::{Down, Rows, Table, spawn_call, unwritten};
use crate::flow::support::pass;

#[cached(ttl = "1h", skip(table), batch(ids, gather = "1ms"))]
async fn gathered(table: &Table, ids: &[u32]) -> Result<Rows, Down> {
    table.query(ids).await
}

type Call = JoinHandle<Result<Rows, Down>>;

fn call_each(runtime: &Runtime, table: &Table, ids: std::ops::Range<u32>) -> Vec<Call> {
    ids.map(|id| spawn_call!(runtime, gathered(table, [id]))).collect()
}

async fn each_gets_its_row(calls: Vec<Call>, first: u32) {
    for (id, found) in (first..).zip(finishes("the calls", join_all(calls)).await) {
        assert_eq!(found.unwrap(), Ok(unwritten([id])));
    }
}

async fn a_crowd_makes_few_queries() {
    let (redis, table) = (Redis::start(), Table::default());
    let runtime = Runtime::new(redis.config().redis_timeout(PATIENCE)).await.unwrap();
    each_gets_its_row(call_each(&runtime, &table, 0..10_000), 0).await;
    assert_eq!(table.loaded(), (0..10_000).collect::<Vec<_>>());
    assert!(table.queries().len() <= 20, "{} queries", table.queries().len());
    assert!(table.queries().iter().all(|ids| ids.len() <= 1_000));
}

#[tokio::test]
async fn ten_thousand_calls_on_one_thread() {
    a_crowd_makes_few_queries().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn ten_thousand_calls_on_four_threads() {
    a_crowd_makes_few_queries().await;
}

#[tokio::test(start_paused = true)]
async fn a_lone_call_waits_one_period() {
    let (_entered, table, began) =
        (testing::runtime().enter(), Table::default(), tokio::time::Instant::now());
    gathered(&table, &[1]).await.unwrap();
    assert_eq!(began.elapsed().as_millis(), 1);
}

#[tokio::test(start_paused = true)]
async fn another_call_takes_all_the_ids_of_one_that_is_cancelled() {
    for queries_before in [0, 1] {
        let (runtime, table) = (testing::runtime(), Table::default());
        table.hold(queries_before);
        let mut calls = call_each(&runtime, &table, 0..500);
        tokio::task::yield_now().await;
        table.until_queries(queries_before).await;
        calls.remove(0).abort();
        each_gets_its_row(calls, 1).await;
        assert_eq!(table.queries().len(), queries_before + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn after_an_error_that_cannot_be_shared_the_calls_come_in_growing_waves() {
    let (runtime, table) = (testing::runtime(), Table::default());
    table.set_down(true);
    (1..=5).for_each(|query| table.hold(query));
    let calls = call_each(&runtime, &table, 0..1_000);
    pass(100).await;
    assert_eq!(table.queries().len(), 1);
    table.release(1);
    pass(100).await;
    assert_eq!(table.queries().len(), 1 + 4);
    (2..=5).for_each(|query| table.release(query));
    let began = tokio::time::Instant::now();
    assert!(join_all(calls).await.into_iter().all(|found| found.unwrap() == Err(Down)));
    assert!(began.elapsed().as_millis() < 50, "they took turns");
}

#[tokio::test(start_paused = true)]
async fn only_calls_whose_other_key_parts_are_equal_share_a_run() {
    #[cached(skip(table), batch(ids, gather = "1ms"))]
    async fn prices(table: &Table, shop: u32, ids: &[u32]) -> Rows {
        table.query(ids).await.unwrap().into_keys().map(|id| (id, shop)).collect()
    }
    let (_entered, table) = (testing::runtime().enter(), &Table::default());
    let found = join_all((0..4).map(|id| async move { prices(table, id % 2, &[id]).await })).await;
    assert_eq!(found, (0..4).map(|id| Rows::from([(id, id % 2)])).collect::<Vec<_>>());
    assert_eq!(table.queries(), [[0, 2], [1, 3]]);
}

#[tokio::test(start_paused = true)]
async fn calls_inside_a_load_do_not_gather() {
    #[cached(skip(table))]
    async fn page(table: &Table, id: u32) -> usize {
        gathered(table, &[id]).await.unwrap().len()
    }
    let (_entered, table) = (testing::runtime().enter(), Table::default());
    join_all((0..2).map(|id| page(&table, id))).await;
    assert_eq!(table.queries(), [[0], [1]]);
}

#[tokio::test(start_paused = true)]
async fn a_mass_expiry_is_reloaded_in_one_run() {
    #[cached(strategy = "logical_expire", ttl = 10, skip(table), batch(ids, gather = "1ms"))]
    async fn lasting(table: &Table, ids: &[u32]) -> Rows {
        table.query(ids).await.unwrap()
    }
    let (_entered, table) = (testing::runtime().enter(), &Table::default());
    let call_all = || join_all((0..500).map(|id| async move { lasting(table, &[id]).await[&id] }));
    call_all().await;
    (0..500).for_each(|id| table.write(id, 0));
    pass(11_000).await;
    assert_eq!(call_all().await, (0..500).collect::<Vec<_>>());
    pass(100).await;
    assert_eq!(call_all().await, [0; 500]);
    assert_eq!(table.queries().len(), 2);
}

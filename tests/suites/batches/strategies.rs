//! Batches whose runs are in the background.

use cache_runtime::{cached, testing};

use super::{Down, Rows, Table, spawn_call, unwritten};
use crate::flow::support::{pass, stats};

#[cached(strategy = "logical_expire", ttl = 10, key(id), batch(id in ids, max = 3), entry = lasting_entry)]
async fn lasting(table: &Table, ids: &[u32]) -> Result<Rows, Down> {
    table.query(ids).await
}

#[tokio::test(start_paused = true)]
async fn stale_ids_are_served_and_reloaded_together() {
    let (_entered, table) = (testing::runtime().enter(), Table::default());
    lasting(&table, &[1, 2, 3, 4]).await.unwrap();
    table.write(1, 10);
    pass(11_000).await;
    assert_eq!(lasting(&table, &[1, 2, 3, 4, 5]).await, Ok(unwritten(1..=5)));
    pass(1).await;
    assert_eq!(lasting(&table, &[1]).await, Ok(Rows::from([(1, 10)])));
    let mut queries = table.queries();
    queries.sort();
    assert_eq!(queries, [&[1, 2, 3][..], &[1, 2, 3], &[4], &[4], &[5]]);
}

#[tokio::test(start_paused = true)]
async fn a_cold_run_outlives_its_caller_and_its_error_reaches_one_that_stays() {
    let (runtime, table) = (testing::runtime(), Table::default());
    let _entered = runtime.enter();
    table.hold(1);
    let call = spawn_call!(runtime, lasting(table, [1, 2]));
    table.until_queries(1).await;
    call.abort();
    table.release(1);
    assert_eq!(lasting(&table, &[1, 2]).await, Ok(unwritten([1, 2])));
    assert_eq!(table.queries().len(), 1);
    assert_eq!(lasting_entry(&table, 1).uncached().await, Ok(unwritten([1])));
    table.set_down(true);
    assert_eq!(lasting(&table, &[1, 3]).await, Err(Down));
}

#[tokio::test(start_paused = true)]
async fn pinned_ids_reload_without_callers() {
    #[cached(
        name = "batch.pinned",
        strategy = "never_expire",
        refresh_every = 60,
        skip(table),
        batch(ids),
        entry = pinned_entry,
    )]
    async fn pinned(table: &Table, ids: &[u32]) -> Rows {
        table.query(ids).await.unwrap()
    }
    let (runtime, table) = (testing::runtime(), Table::default());
    let _entered = runtime.enter();
    pinned(&table, &[1, 2, 3]).await;
    assert_eq!(stats(&runtime, "batch.pinned").pinned, 3);
    pinned_entry(&table, 3).set(Some(30)).await.unwrap();
    table.write(1, 10);
    pass(61_000).await;
    assert_eq!(pinned(&table, &[1, 2, 3]).await, Rows::from([(1, 10), (2, 2), (3, 3)]));
    let is_together = |ids: &Vec<u32>| ids.contains(&1) && ids.contains(&2);
    assert!(table.queries()[1..].iter().any(is_together), "{:?}", table.queries());
}

#[tokio::test(start_paused = true)]
async fn stale_ids_are_reloaded_while_the_run_for_missing_ones_hangs() {
    let (runtime, table) = (testing::runtime(), Table::default());
    runtime.scope(lasting(&table, &[1])).await.unwrap();
    pass(11_000).await;
    (2..=3).for_each(|query| table.hold(query));
    let _call = spawn_call!(runtime, lasting(table, [1, 2]));
    pass(1).await;
    assert_eq!(table.loaded(), [1, 1, 2]);
}

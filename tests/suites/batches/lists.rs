//! What one call loads and returns.

use std::collections::HashMap;

use cache_runtime::{cached, testing, transaction};
use cache_tests::Logs;

use super::{Down, Rows, Table, row_entry, rows, spawn_call, unwritten};
use crate::flow::support::{pass, stats};

#[tokio::test]
async fn a_run_gets_only_the_ids_that_are_not_cached_and_each_once() {
    let (runtime, table) = (testing::runtime(), Table::default());
    let _entered = runtime.enter();
    assert_eq!(rows(&table, &[]).await, Ok(Rows::new()));
    assert_eq!(rows(&table, &[2, 1, 2]).await, Ok(unwritten(1..=2)));
    assert_eq!(rows(&table, &[4, 1, 3, 2]).await, Ok(unwritten(1..=4)));
    assert_eq!(rows(&table, &[4, 4]).await, Ok(unwritten([4])));
    assert_eq!(table.queries(), [[2, 1], [4, 3]]);
    let stats = stats(&runtime, "batch.rows");
    assert_eq!((stats.local_hits, stats.misses, stats.loads), (3, 4, 2));
}

#[tokio::test(start_paused = true)]
async fn an_id_without_a_row_is_absent_for_null_ttl_and_an_invalid_one_is_never_loaded() {
    #[cached(ttl = "1h", null_ttl = 5, skip(table), batch(id in ids), valid_if = *id > 0)]
    async fn valid(table: &Table, ids: &[u32]) -> Result<Rows, Down> {
        table.query(ids).await
    }
    let (_entered, table) = (testing::runtime().enter(), Table::default());
    table.write(2, None);
    assert_eq!(valid(&table, &[0, 1, 2]).await, Ok(unwritten([1])));
    table.write(2, 2);
    assert_eq!(valid(&table, &[0, 1, 2]).await, Ok(unwritten([1])));
    pass(5_001).await;
    assert_eq!(valid(&table, &[0, 1, 2]).await, Ok(unwritten([1, 2])));
    assert_eq!(table.queries(), [&[1, 2][..], &[2]]);
}

#[tokio::test]
async fn a_filter_answers_for_the_ids_that_it_lacks() {
    #[cached(name = "batch.filtered", skip(table), batch(ids), bloom(items = 1_000))]
    async fn filtered(table: &Table, ids: &[u32]) -> Result<Rows, Down> {
        table.query(ids).await
    }
    let (runtime, table) = (testing::runtime(), Table::default());
    let _entered = runtime.enter();
    runtime.build_filter("batch.filtered", [1_u32, 3]).await.unwrap();
    assert_eq!(filtered(&table, &[1, 2, 3, 4]).await, Ok(unwritten([1, 3])));
    assert_eq!(table.queries(), [[1, 3]]);
}

#[tokio::test]
async fn rows_come_in_the_order_of_the_ids_and_then_of_the_body() {
    #[cached(skip(table), batch(ids, by = |(id, _)| *id))]
    async fn reviews(table: &Table, ids: Vec<u32>) -> Result<Vec<(u32, char)>, Down> {
        table.query(&ids).await?;
        let all = [(1, 'b'), (2, 'x'), (1, 'a'), (4, 'y')];
        Ok(all.into_iter().filter(|(id, _)| ids.contains(id)).collect())
    }
    let (_entered, table) = (testing::runtime().enter(), Table::default());
    assert_eq!(reviews(&table, vec![2, 3, 1]).await, Ok(vec![(2, 'x'), (1, 'b'), (1, 'a')]));
    assert_eq!(reviews(&table, vec![1, 4, 3, 1]).await, Ok(vec![(1, 'b'), (1, 'a'), (4, 'y')]));
    assert_eq!(table.queries(), [&[2, 3, 1][..], &[4]]);
}

#[tokio::test]
async fn a_row_that_was_not_asked_for_goes_to_its_caller_and_no_absence_is_cached() {
    #[cached(skip(table), batch(names))]
    async fn users(table: &Table, names: &[String]) -> HashMap<String, u32> {
        table.query(&[names.len().try_into().unwrap()]).await.unwrap();
        names.iter().map(|name| (name.to_lowercase(), 1)).collect()
    }
    let (_entered, table, logs) = (testing::runtime().enter(), Table::default(), Logs::capture());
    let both = HashMap::from([("ann".to_owned(), 1), ("bo".to_owned(), 1)]);
    for _ in 0..2 {
        assert_eq!(users(&table, &["ANN".into(), "bo".into()]).await, both);
    }
    users(&table, &["ann".into()]).await;
    assert_eq!(table.queries(), [[2], [1], [1]]);
    assert_eq!(logs.containing(&["ERROR", "not asked for"]).len(), 1);
}

#[cached(skip(table), batch(ids, max = 2))]
async fn pairs(table: &Table, ids: &[u32]) -> Result<Rows, Down> {
    table.query(ids).await
}

#[tokio::test]
async fn a_long_list_is_split_and_a_later_part_holds_nobody_back() {
    let (runtime, table) = (testing::runtime(), Table::default());
    table.hold(1);
    let long = spawn_call!(runtime, pairs(table, 1..=7));
    table.until_queries(1).await;
    assert_eq!(runtime.scope(pairs(&table, &[4])).await, Ok(unwritten([4])));
    table.release(1);
    assert_eq!(long.await.unwrap(), Ok(unwritten(1..=7)));
    assert_eq!(table.loaded(), [1, 2, 3, 4, 5, 6, 7]);
    assert!(table.queries().iter().all(|ids| ids.len() <= 2));
}

#[tokio::test]
async fn an_uncached_call_stays_within_max() {
    #[cached(skip(table), entry = page_entry)]
    async fn page(table: &Table) -> Result<Rows, Down> {
        pairs(table, &[1, 2, 3, 4, 5]).await
    }
    let (_entered, table) = (testing::runtime().enter(), Table::default());
    assert_eq!(page_entry(&table).uncached().await, Ok(unwritten(1..=5)));
    assert_eq!(table.queries(), [&[1, 2][..], &[3, 4], &[5]]);
    page(&table).await.unwrap();
    assert_eq!(table.queries().len(), 6, "it has cached something");
}

#[tokio::test]
async fn a_transaction_reads_past_the_cache_within_max() {
    let (_entered, table) = (testing::runtime().enter(), Table::default());
    pairs(&table, &[1]).await.unwrap();
    table.write(1, 10);
    let inside = transaction(pairs(&table, &[1, 2, 3])).await;
    assert_eq!(inside, Ok(Rows::from([(1, 10), (2, 2), (3, 3)])));
    assert_eq!(table.queries(), [&[1][..], &[1, 2], &[3]]);
}

#[tokio::test]
async fn a_call_loads_what_nobody_else_does_and_then_waits_for_the_rest() {
    let (runtime, table) = (testing::runtime(), Table::default());
    table.hold(1);
    let first = spawn_call!(runtime, rows(table, [1, 2]));
    table.until_queries(1).await;
    let second = spawn_call!(runtime, rows(table, [2, 3]));
    table.until_queries(2).await;
    table.release(1);
    assert_eq!(first.await.unwrap(), Ok(unwritten([1, 2])));
    assert_eq!(second.await.unwrap(), Ok(unwritten([2, 3])));
    assert_eq!(table.queries(), [&[1, 2][..], &[3]]);
    assert!(runtime.scope(row_entry(&table, 3).peek()).await.is_some());
}

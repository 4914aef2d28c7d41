//! One id of a batch function, changed and inspected by itself.

use std::collections::HashMap;
use std::time::Duration;

use cache_runtime::{cached, testing, warm};

use super::{Down, Rows, Table, row_entry, rows, unwritten};
use crate::flow::support::{pass, stats};

#[tokio::test]
async fn each_kind_of_invalidation_reaches_one_id() {
    let (runtime, table) = (testing::runtime(), Table::default());
    let (_entered, ids) = (runtime.enter(), [1, 2, 3, 4, 5, 6]);
    rows(&table, &ids).await.unwrap();
    row_entry(&table, 1).invalidate().await.unwrap();
    row_entry(&table, 2).expire().await.unwrap();
    runtime.invalidate("batch.rows", (3,)).await.unwrap();
    runtime.invalidate_many("batch.rows", [(4,)]).await.unwrap();
    runtime.invalidate_tag(("row", 5)).await.unwrap();
    rows(&table, &ids).await.unwrap();
    assert_eq!(table.queries()[1..], [[1, 2, 3, 4, 5]]);
    assert!(runtime.invalidate("batch.rows", ("1",)).await.is_err());
}

#[tokio::test]
async fn set_peek_refresh_and_uncached() {
    let (_entered, table) = (testing::runtime().enter(), Table::default());
    let peeked = async |id| row_entry(&table, id).peek().await.map(|found| found.value);
    row_entry(&table, 1).set(Some(10)).await.unwrap();
    row_entry(&table, 2).set(None).await.unwrap();
    assert_eq!(
        [peeked(1).await, peeked(2).await, peeked(3).await],
        [Some(Some(10)), Some(None), None]
    );
    assert_eq!(row_entry(&table, 1).uncached().await, Ok(unwritten([1])));
    assert_eq!(rows(&table, &[1, 2]).await, Ok(Rows::from([(1, 10)])));
    assert_eq!(row_entry(&table, 2).refresh().await, Ok(unwritten([2])));
    assert_eq!(peeked(2).await, Some(Some(2)));
    assert_eq!(table.queries(), [[1], [2]]);
}

#[tokio::test]
async fn the_content_of_an_id_with_rows_is_their_list() {
    #[cached(batch(ids, by = |row| row / 10), entry = decade_entry)]
    async fn decades(ids: Vec<u32>) -> Vec<u32> {
        ids.iter().map(|id| id * 10).collect()
    }
    let _entered = testing::runtime().enter();
    decade_entry(1).set(vec![11, 12]).await.unwrap();
    decade_entry(2).set(Vec::new()).await.unwrap();
    assert_eq!(decades(vec![3, 2, 1]).await, [30, 11, 12]);
    assert_eq!(decade_entry(1).peek().await.unwrap().value, [11, 12]);
    assert!(decade_entry(2).peek().await.unwrap().value.is_empty());
}

#[tokio::test(start_paused = true)]
async fn options_that_take_a_value_get_that_of_one_id() {
    #[cached(
        name = "batch.tokens",
        skip(table),
        batch(ids),
        jitter = 0,
        ttl_from = |seconds| Duration::from_secs((*seconds).into()),
        tags_from = |seconds| [("lasting", *seconds)],
        weigh = |seconds| *seconds,
    )]
    async fn tokens(table: &Table, ids: &[u32]) -> Result<Rows, Down> {
        table.query(ids).await
    }
    let (runtime, table) = (testing::runtime(), Table::default());
    let _entered = runtime.enter();
    table.write(4, None);
    tokens(&table, &[1, 20, 300, 4]).await.unwrap();
    assert_eq!(stats(&runtime, "batch.tokens").bytes, 321);
    pass(2_000).await;
    runtime.invalidate_tag(("lasting", 300)).await.unwrap();
    tokens(&table, &[1, 20, 300, 4]).await.unwrap();
    assert_eq!(table.queries()[1..], [[1, 300]]);
}

#[tokio::test]
async fn warming_loads_entries_together_whose_other_key_parts_are_equal() {
    #[cached(skip(table), batch(ids), entry = price_entry)]
    async fn prices(table: &Table, shop: u32, ids: &[u32]) -> HashMap<u32, u32> {
        table.query(ids).await.unwrap().into_keys().map(|id| (id, shop)).collect()
    }
    let (_entered, table) = (testing::runtime().enter(), Table::default());
    assert_eq!(warm([(price_entry(&table, 0, 0), Some(7))]).await.stored, 1);
    let report = warm((0..6).map(|id| price_entry(&table, id % 2, id))).await;
    assert_eq!((report.stored, report.skipped), (5, 1));
    assert_eq!(prices(&table, 0, &[0, 2]).await, HashMap::from([(0, 7), (2, 0)]));
    assert_eq!(prices(&table, 1, &[3]).await, HashMap::from([(3, 1)]));
    assert_eq!(table.queries(), [&[2, 4][..], &[1, 3, 5]]);
}

#[tokio::test]
async fn warming_counts_each_id_of_a_failed_run() {
    let (_entered, table) = (testing::runtime().enter(), Table::default());
    table.set_down(true);
    assert_eq!(warm((0..3).map(|id| row_entry(&table, id))).await.failed, 3);
}

//! Batches inside loads, and loads inside batches.

use cache_runtime::{Runtime, cached, testing};
use cache_tests::Redis;

use super::{Rows, Table, row_entry, rows, unwritten};

#[cached(ttl = "1h", tier = "redis", skip(table), entry = total_entry)]
async fn total(table: &Table, last: u32) -> u32 {
    rows(table, &(1..=last).collect::<Vec<_>>()).await.unwrap().values().sum()
}

#[cached(ttl = "1h", tier = "redis", skip(table, own), batch(ids))]
async fn doubled(table: &Table, own: &Table, ids: &[u32]) -> Rows {
    own.query(ids).await.unwrap();
    rows(table, ids).await.unwrap().into_iter().map(|(id, row)| (id, 2 * row)).collect()
}

#[tokio::test]
async fn a_value_depends_on_each_id_that_its_load_has_asked_for() {
    let (redis, table) = (Redis::start(), Table::default());
    let _entered = Runtime::new(redis.config()).await.unwrap().enter();
    table.write(3, None);
    rows(&table, &[1]).await.unwrap();
    assert_eq!(total(&table, 3).await, 3);
    for (id, expected) in [(1, 12), (2, 20), (3, 30)] {
        table.write(id, 10);
        row_entry(&table, id).invalidate().await.unwrap();
        assert_eq!(total(&table, 3).await, expected);
    }
    table.write(1, 0);
    assert_eq!(total_entry(&table, 3).uncached().await, 20);
    assert_eq!(total(&table, 3).await, 30);
}

#[tokio::test]
async fn each_id_depends_on_all_that_its_run_has_called() {
    let (redis, table, own) = (Redis::start(), Table::default(), Table::default());
    let _entered = Runtime::new(redis.config()).await.unwrap().enter();
    doubled(&table, &own, &[1, 2]).await;
    doubled(&table, &own, &[1, 2, 3]).await;
    table.write(2, 20);
    row_entry(&table, 2).invalidate().await.unwrap();
    assert_eq!(doubled(&table, &own, &[1, 3, 2]).await, Rows::from([(1, 2), (2, 40), (3, 6)]));
    assert_eq!(own.queries(), [&[1, 2][..], &[3], &[1, 2]]);
}

#[tokio::test(start_paused = true)]
async fn a_body_may_ask_for_ids_of_its_own_run_and_of_a_later_one() {
    #[cached(skip(is_outer), batch(ids, max = 2))]
    fn linked(
        is_outer: bool,
        ids: Vec<u32>,
    ) -> std::pin::Pin<Box<dyn Future<Output = Rows> + Send>> {
        Box::pin(async move {
            if is_outer {
                assert_eq!(linked(false, vec![1, 3]).await, unwritten([1, 3]));
            }
            unwritten(ids)
        })
    }
    let (_entered, began) = (testing::runtime().enter(), tokio::time::Instant::now());
    assert_eq!(linked(true, vec![1, 2, 3, 4]).await, unwritten(1..=4));
    assert!(began.elapsed().is_zero());
}

use std::sync::Arc;
use std::time::Duration;

use cache_runtime::{Entry, Source, cached, testing};
use futures_util::future::join_all;

use super::{Fault, Outcome, Pool, isolate, load, loads, under_each_strategy};

macro_rules! suite {
    ($strategy:literal) => {
        #[cached(strategy = $strategy, skip(db), valid_if = id > 0, entry = row_entry)]
        async fn row(db: &Pool, id: i32) -> Outcome<Option<u32>> {
            let number = load().await;
            if db.0 == 0 { Err(Fault("down".into())) } else { Ok(Some(number)) }
        }

        #[tokio::test]
        async fn invalidate_drops_one_key() {
            let _runtime = isolate();
            assert_eq!([row(&UP, 1).await, row(&UP, 2).await], [Ok(Some(1)), Ok(Some(2))]);
            row_entry(&UP, 1).invalidate().await.unwrap();
            assert_eq!([row(&UP, 1).await, row(&UP, 2).await], [Ok(Some(3)), Ok(Some(2))]);
        }

        #[tokio::test]
        async fn set_stores_without_a_load_and_an_err_invalidates() {
            let _runtime = isolate();
            let entry = row_entry(&UP, 1);
            entry.set(Ok(Some(70))).await.unwrap();
            assert_eq!(row(&UP, 1).await, Ok(Some(70)));
            entry.set(Ok(None)).await.unwrap();
            assert_eq!((row(&UP, 1).await, loads()), (Ok(None), 0));
            entry.set(Err(Fault("gone".into()))).await.unwrap();
            assert_eq!(row(&UP, 1).await, Ok(Some(1)));
        }

        #[tokio::test]
        async fn refresh_stores_a_value_and_keeps_the_old_one_on_an_error() {
            let _runtime = isolate();
            assert_eq!(row(&UP, 1).await, Ok(Some(1)));
            assert_eq!(row_entry(&UP, 1).refresh().await, Ok(Some(2)));
            assert_eq!(row_entry(&DOWN, 1).refresh().await, Err(Fault("down".into())));
            assert_eq!(row(&UP, 1).await, Ok(Some(2)));
        }

        #[tokio::test(start_paused = true)]
        async fn peek_gives_the_value_inside_ok_and_never_loads() {
            let _runtime = isolate();
            let entry = row_entry(&UP, 1);
            assert!(entry.peek().await.is_none());
            row(&UP, 1).await.unwrap();
            tokio::time::advance(Duration::from_secs(2)).await;
            let first = entry.peek().await.unwrap();
            assert_eq!((first.value, first.age.as_secs(), first.stale), (Some(1), 2, false));
            entry.set(Ok(Some(9))).await.unwrap();
            assert_ne!(entry.peek().await.unwrap().revision, first.revision);
            assert_eq!(loads(), 1);
        }

        #[tokio::test]
        async fn uncached_neither_reads_nor_writes() {
            let _runtime = isolate();
            assert_eq!(row_entry(&UP, 1).uncached().await, Ok(Some(1)));
            assert_eq!(row(&UP, 1).await, Ok(Some(2)));
            assert_eq!(row_entry(&DOWN, 1).uncached().await, Err(Fault("down".into())));
            assert_eq!(row(&UP, 1).await, Ok(Some(2)));
        }

        #[tokio::test]
        async fn valid_if_stops_calls_and_refreshes_only() {
            let _runtime = isolate();
            assert_eq!(
                [row(&UP, 0).await, row_entry(&UP, 0).refresh().await],
                [Ok(None), Ok(None)]
            );
            assert_eq!(loads(), 0);
            row_entry(&UP, 0).invalidate().await.unwrap();
            assert_eq!(row_entry(&UP, 0).uncached().await, Ok(Some(1)));
        }

        #[tokio::test]
        async fn an_operation_outlives_its_entry_and_binds_to_a_runtime_when_awaited() {
            let _runtime = isolate();
            let other = testing::runtime();
            let settings = (1..=2).map(|id| row_entry(&Pool(1), id).set(Ok(Some(70))));
            let results = tokio::spawn(other.scope(join_all(settings))).await.unwrap();
            assert_eq!(results, [Ok(()), Ok(())]);
            assert_eq!(other.scope(row(&UP, 2)).await, Ok(Some(70)));
            assert_eq!(row(&UP, 2).await, Ok(Some(1)));
        }
    };
}
under_each_strategy!(suite);

const UP: Pool = Pool(1);
const DOWN: Pool = Pool(0);

#[tokio::test]
async fn expire_leaves_the_value_to_be_served_stale() {
    #[cached(strategy = "logical_expire", entry = number_entry)]
    async fn number() -> u32 {
        load().await
    }
    let _runtime = isolate();
    assert_eq!(number().await, 1);
    number_entry().expire().await.unwrap();
    let found = number_entry().peek().await.unwrap();
    assert_eq!((found.value, found.stale), (1, true));
    assert_eq!(number().await, 1);
    cache_tests::eventually("the refresh lands", async || number().await == 2).await;
}

#[tokio::test]
async fn one_helper_takes_any_entry_and_debug_shows_no_argument() {
    async fn drop_then_load<S: Source>(entry: Entry<S>) -> S::Output {
        entry.invalidate().await.unwrap();
        entry.refresh().await
    }
    #[cached(entry = session_entry)]
    async fn session(token: Arc<str>) -> u32 {
        load().await
    }
    let _runtime = isolate();
    assert_eq!(format!("{:?}", session_entry("hunter2".into())), "Entry { .. }");
    assert_eq!(tokio::spawn(drop_then_load(session_entry("a".into()))).await.unwrap(), 1);
    assert_eq!(session("a".into()).await, 1);
}

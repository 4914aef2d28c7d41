use std::fmt::Display;
use std::sync::Arc;

use cache_runtime::cached;
use futures_util::future::BoxFuture;

use super::{Fault, Outcome, isolate, load, loads, under_each_strategy};

macro_rules! suite {
    ($strategy:literal) => {
        #[tokio::test]
        async fn an_early_return_is_cached_and_a_question_mark_converts() {
            #[cached(strategy = $strategy)]
            async fn parse(text: &str) -> Outcome<u32> {
                load().await;
                if text.is_empty() {
                    return Ok(0);
                }
                Ok(text.parse()?)
            }
            let _runtime = isolate();
            for _ in 0..2 {
                assert_eq!([parse("").await, parse("7").await], [Ok(0), Ok(7)]);
            }
            assert_eq!(loads(), 2);
            assert_eq!(parse("x").await, Err(Fault("invalid digit found in string".into())));
        }

        #[tokio::test]
        async fn the_tail_and_returns_coerce() {
            #[cached(strategy = $strategy, tier = "local")]
            async fn shown(early: bool) -> Arc<dyn Display + Send + Sync> {
                if early {
                    return Arc::new("early");
                }
                Arc::new(load().await)
            }
            #[cached(strategy = $strategy, entry = slice_entry)]
            async fn slice() -> Box<[u32]> {
                Box::new([load().await])
            }
            let _runtime = isolate();
            assert_eq!(format!("{} {}", shown(true).await, shown(false).await), "early 1");
            assert_eq!([slice().await[0], slice().await[0]], [2, 2]);
        }

        #[tokio::test]
        async fn the_tail_may_borrow_an_argument() {
            #[cached(strategy = $strategy, skip(cell))]
            async fn read(cell: Arc<std::sync::Mutex<u32>>) -> u32 {
                load().await;
                *cell.lock().unwrap()
            }
            let _runtime = isolate();
            assert_eq!(read(Arc::new(5.into())).await, 5);
        }

        #[tokio::test]
        async fn recursion_through_a_boxed_future() {
            #[cached(strategy = $strategy, entry = fib_entry)]
            async fn fib(n: u64) -> u64 {
                load().await;
                if n < 2 { n } else { boxed_fib(n - 1).await + boxed_fib(n - 2).await }
            }
            fn boxed_fib(n: u64) -> BoxFuture<'static, u64> {
                Box::pin(fib(n))
            }
            let _runtime = isolate();
            assert_eq!((fib(20).await, loads()), (6765, 21));
        }

        #[tokio::test]
        async fn a_body_may_invalidate_through_its_own_entry() {
            #[cached(strategy = $strategy, entry = page_entry)]
            async fn page(number: u32) -> u32 {
                if number > 0 {
                    let invalidation = page_entry(0).invalidate();
                    invalidation.await.unwrap();
                }
                load().await
            }
            let _runtime = isolate();
            assert_eq!([page(0).await, page(0).await, page(1).await], [1, 1, 2]);
            assert!(page(0).await > 2);
        }
    };
}
under_each_strategy!(suite);

#[tokio::test]
async fn recursion_with_box_pin_under_mutex_stays_send() {
    #[cached]
    async fn fib(n: u64) -> u64 {
        load().await;
        if n < 2 { n } else { Box::pin(fib(n - 1)).await + Box::pin(fib(n - 2)).await }
    }
    #[cached(entry = sum_entry)]
    async fn sum(n: u64) -> u64 {
        if n == 0 { 0 } else { n + Box::pin(sum(n - 1)).await }
    }
    let _runtime = isolate();
    assert_eq!((tokio::spawn(fib(80)).await.unwrap(), loads()), (23_416_728_348_467_685, 81));
    assert_eq!(tokio::spawn(sum(10)).await.unwrap(), 55);
}

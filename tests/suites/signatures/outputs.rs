use std::error::Error;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cache_runtime::cached;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Fault, Outcome, isolate, load, loads, under_each_strategy};

type Count = u32;
type Maybe = Option<u32>;

macro_rules! suite {
    ($strategy:literal) => {
        #[tokio::test]
        async fn no_arguments_and_no_output() {
            #[cached(strategy = $strategy)]
            async fn ping() {
                load().await;
            }
            let _runtime = isolate();
            ping().await;
            ping().await;
            assert_eq!(loads(), 1);
        }

        #[tokio::test]
        async fn a_plain_type_its_alias_and_an_arc() {
            #[cached(strategy = $strategy)]
            async fn plain(id: u32) -> u32 {
                id + load().await
            }
            #[cached(strategy = $strategy)]
            async fn aliased() -> Count {
                load().await
            }
            #[cached(strategy = $strategy)]
            async fn shared() -> Arc<str> {
                load().await.to_string().into()
            }
            let _runtime = isolate();
            assert_eq!([plain(10).await, plain(20).await, plain(10).await], [11, 22, 11]);
            assert_eq!([aliased().await, aliased().await], [3, 3]);
            assert!(Arc::ptr_eq(&shared().await, &shared().await));
        }

        #[tokio::test(start_paused = true)]
        async fn none_is_recognised_through_aliases() {
            #[cached(strategy = $strategy, null_ttl = 1)]
            async fn direct(found: bool) -> Option<u32> {
                found.then_some(load().await)
            }
            #[cached(strategy = $strategy, null_ttl = 1)]
            async fn aliased(found: bool) -> Maybe {
                found.then_some(load().await)
            }
            #[cached(strategy = $strategy, null_ttl = 1)]
            async fn fallible(found: bool) -> Outcome<Maybe> {
                Ok(found.then_some(load().await))
            }
            let _runtime = isolate();
            let call_all = async || {
                for found in [true, false, true, false] {
                    assert_eq!(direct(found).await.is_some(), found);
                    assert_eq!(aliased(found).await.is_some(), found);
                    assert_eq!(fallible(found).await.unwrap().is_some(), found);
                }
            };
            call_all().await;
            assert_eq!(loads(), 6);
            tokio::time::advance(Duration::from_secs(2)).await;
            call_all().await;
            assert_eq!(loads(), 9, "only the three `None`s have expired");
        }

        #[tokio::test]
        async fn an_error_is_not_cached_whatever_its_type_is_called() {
            #[cached(strategy = $strategy)]
            async fn direct() -> Result<u32, String> {
                Some(load().await).filter(|n| n % 2 == 0).ok_or("down".to_owned())
            }
            #[cached(strategy = $strategy)]
            async fn aliased() -> Outcome<u32> {
                Some(load().await).filter(|n| n % 2 == 0).ok_or(Fault("down".into()))
            }
            let _runtime = isolate();
            assert_eq!(direct().await, Err("down".into()));
            assert_eq!([direct().await, direct().await], [Ok(2), Ok(2)]);
            assert_eq!(aliased().await, Err(Fault("down".into())));
            assert_eq!([aliased().await, aliased().await], [Ok(4), Ok(4)]);
        }

        #[tokio::test]
        async fn a_type_that_is_only_called_result_is_a_value() {
            #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
            enum Result {
                Err(u32),
            }
            #[cached(strategy = $strategy)]
            async fn verdict() -> Result {
                Result::Err(load().await)
            }
            let _runtime = isolate();
            assert_eq!([verdict().await, verdict().await], [Result::Err(1), Result::Err(1)]);
        }

        #[tokio::test]
        async fn an_associated_function_returns_self() {
            #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
            struct Language(u32);
            impl Language {
                #[cached(strategy = $strategy, entry = all_entry)]
                async fn all() -> Outcome<Vec<Self>> {
                    Ok(vec![Self(load().await)])
                }
            }
            let _runtime = isolate();
            assert_eq!(Language::all().await, Ok(vec![Language(1)]));
            assert_eq!(Language::all().await, Ok(vec![Language(1)]));
            Language::all_entry().invalidate().await.unwrap();
            assert_eq!(Language::all().await, Ok(vec![Language(2)]));
        }

        #[tokio::test]
        async fn a_generic_output_that_is_an_err_is_not_cached() {
            #[cached(strategy = $strategy, skip(value))]
            async fn echo<T>(value: T) -> T
            where
                T: Clone + PartialEq + Send + Sync + Serialize + DeserializeOwned + 'static,
            {
                load().await;
                value
            }
            let _runtime = isolate();
            assert_eq!(echo(Err::<u32, u32>(1)).await, Err(1));
            assert_eq!(echo(Ok::<u32, u32>(2)).await, Ok(2));
            assert_eq!(echo(Ok::<u32, u32>(3)).await, Ok(2));
        }

        #[tokio::test]
        async fn a_generic_result_that_serde_cannot_inspect_is_never_cached() {
            #[cached(strategy = $strategy, tier = "local", skip(value))]
            async fn echo<T: Clone + Send + Sync + 'static>(value: T) -> T {
                load().await;
                value
            }
            let _runtime = isolate();
            assert_eq!(echo(Err::<u32, u32>(1)).await, Err(1));
            assert_eq!(echo(Ok::<u32, u32>(2)).await, Ok(2));
            assert_eq!([echo(3).await, echo(4).await], [3, 3]);
        }
    };
}
under_each_strategy!(suite);

#[tokio::test]
async fn an_error_that_is_not_send_leaves_the_function_send() {
    #[cached]
    async fn parse(text: &str) -> Result<u32, Box<dyn Error>> {
        load().await;
        Ok(text.parse()?)
    }
    #[cached(entry = parse_entry, fallback = |_| Ok(load().await))]
    async fn parse_or_else(text: &str) -> Result<u32, Box<dyn Error>> {
        load().await;
        Ok(text.parse()?)
    }
    let _runtime = isolate();
    let task = tokio::spawn(async {
        let direct = parse("7").await.ok();
        let failed = parse("x").await.ok();
        let through_entry = parse_or_else("8").await.ok();
        let refreshed = parse_entry("x").refresh().await.ok();
        [direct, failed, through_entry, refreshed]
    });
    assert_eq!(task.await.unwrap(), [Some(7), None, Some(8), None]);
}

#[tokio::test]
async fn a_function_that_is_not_send_compiles_under_mutex() {
    #[cached(skip(shared), entry = local_entry)]
    async fn local(shared: Rc<u32>) -> Result<u32, Rc<str>> {
        let number = load().await;
        Ok(*shared + number)
    }
    let _runtime = isolate();
    assert_eq!([local(10.into()).await, local(20.into()).await], [Ok(11), Ok(11)]);
    assert_eq!(local_entry(30.into()).refresh().await, Ok(32));
}

#[test]
fn the_future_does_not_hold_the_body() {
    #[cached]
    async fn direct(id: usize) -> u8 {
        let buffer = [1_u8; 4096];
        load().await;
        buffer[id]
    }
    #[cached(strategy = "logical_expire", entry = large_entry)]
    async fn through_entry(id: usize) -> u8 {
        let buffer = [1_u8; 4096];
        load().await;
        buffer[id]
    }
    let sizes = [size_of_val(&direct(0)), size_of_val(&through_entry(0))];
    assert!(sizes.iter().all(|size| *size <= 4 * size_of::<usize>()), "{sizes:?}");
}

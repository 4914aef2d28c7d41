//! Lifetimes and trait objects, which a spawned future's `Send` check is fussy about.

use std::borrow::Cow;
use std::error::Error;
use std::fmt::Debug;
use std::pin::Pin;
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use cache_runtime::cached;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Pool, isolate, load, loads, under_each_strategy};

type AnyError = Box<dyn Error + Send + Sync>;

trait Backend: Send + Sync {
    fn name(&self) -> &'static str;
}

impl Backend for Pool {
    fn name(&self) -> &'static str {
        "pool"
    }
}

macro_rules! suite {
    ($strategy:literal) => {
        #[tokio::test]
        async fn trait_objects_and_static_references_inside_spawn() {
            #[cached(strategy = $strategy, tier = "local", key(text), entry = name_entry)]
            async fn name(
                shared: &Arc<dyn Backend>,
                owned: Arc<dyn Fn(&str) -> usize + Send + Sync>,
                text: Cow<'static, str>,
            ) -> Result<(&'static str, usize), AnyError> {
                load().await;
                Ok((shared.name(), owned(&text) + text.parse::<usize>()?))
            }
            let _runtime = isolate();
            let task = tokio::spawn(async {
                let backend: Arc<dyn Backend> = Arc::new(Pool(1));
                let entry =
                    |text: &'static str| name_entry(&backend, Arc::new(str::len), text.into());
                assert!(entry("x").refresh().await.is_err());
                assert_eq!(entry("7").uncached().await.unwrap(), ("pool", 8));
                entry("7").set(Ok(("set", 0))).await.unwrap();
                assert_eq!(entry("7").peek().await.unwrap().value, ("set", 0));
                name(&backend, Arc::new(str::len), "7".into()).await.unwrap()
            });
            assert_eq!(task.await.unwrap(), ("set", 0));
        }

        #[tokio::test]
        async fn a_generic_value_and_an_associated_error() {
            #[cached(strategy = $strategy, entry = parse_entry)]
            async fn parse<T>(text: &str) -> Result<Option<T>, T::Err>
            where
                T: FromStr<Err: Send + 'static> + Clone + Send + Sync + 'static,
                T: Serialize + DeserializeOwned + PartialEq,
            {
                load().await;
                text.parse().map(Some)
            }
            let _runtime = isolate();
            let task = tokio::spawn(async {
                for _ in 0..2 {
                    assert_eq!(parse::<u8>("1").await, Ok(Some(1)));
                    assert_eq!(parse::<char>("1").await, Ok(Some('1')));
                }
                assert_eq!(loads(), 2);
                assert_eq!(parse_entry::<u8>("1").peek().await.unwrap().value, Some(1));
                assert!(parse::<u8>("x").await.is_err());
            });
            task.await.unwrap();
        }

        #[tokio::test]
        async fn a_key_whose_temporaries_are_not_send() {
            #[cached(strategy = $strategy, key(*id.lock().unwrap()), valid_if = !id.is_poisoned())]
            async fn locked(id: &Arc<Mutex<u32>>) -> Option<u32> {
                Some(load().await)
            }
            let _runtime = isolate();
            let id = Arc::new(Mutex::new(1));
            let task = tokio::spawn(async move { [locked(&id).await, locked(&id).await] });
            assert_eq!(task.await.unwrap(), [Some(1), Some(1)]);
        }
    };
}
under_each_strategy!(suite);

#[tokio::test]
async fn a_type_that_borrows_and_unusual_receivers() {
    #[derive(Serialize)]
    struct View<'a, T>(&'a T);

    impl<'a, T: Debug + Serialize + Sync> View<'a, T> {
        #[cached(key(self, name), entry = show_entry)]
        async fn show(&self, other: &'a T, name: Cow<'_, str>) -> String {
            let number = load().await;
            format!("{:?} {other:?} {name} {number}", self.0)
        }

        #[cached(key(self.0))]
        async fn boxed(self: Box<Self>) -> u32 {
            load().await
        }

        #[cached(key(self.0), entry = pinned_entry)]
        async fn pinned(self: Pin<&mut Self>) -> u32 {
            load().await
        }
    }
    let _runtime = isolate();
    let task = tokio::spawn(async {
        let number = 1;
        for _ in 0..2 {
            assert_eq!(View(&number).show(&2, "a".into()).await, "1 2 a 1");
            assert_eq!(Box::new(View(&number)).boxed().await, 2);
            assert_eq!(Pin::new(&mut View(&number)).pinned().await, 3);
        }
        View(&number).show_entry(&3, "a".into()).refresh().await
    });
    assert_eq!(task.await.unwrap(), "1 3 a 4");
}

#[tokio::test]
async fn a_default_method_has_an_entry_and_stays_send() {
    trait Numbered: Sync {
        #[cached(skip(self), entry = number_entry)]
        async fn number(&self) -> u32 {
            load().await
        }
    }
    impl Numbered for Pool {}

    let _runtime = isolate();
    let task = tokio::spawn(async {
        assert_eq!([Pool(1).number().await, Pool(1).number().await], [1, 1]);
        Pool(1).number_entry().invalidate().await.unwrap();
        Pool(1).number().await
    });
    assert_eq!(task.await.unwrap(), 2);
}

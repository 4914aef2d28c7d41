use std::sync::Arc;

use async_trait::async_trait;
use cache_runtime::{cached, runtime};

use super::{Outcome, isolate, load, loads, under_each_strategy};

macro_rules! suite {
    ($strategy:literal) => {
        #[derive(Clone, Debug)]
        struct Repo {
            tenant: u32,
        }

        /// Not `Clone`, so only an `Arc` of it can go to a background load.
        struct Service {
            tenant: u32,
        }

        impl Repo {
            #[cached(strategy = $strategy, key(self.tenant, id))]
            async fn by_ref(&self, id: u32) -> (u32, u32, u32) {
                (self.tenant, id, load().await)
            }

            #[cached(strategy = $strategy, skip(self))]
            async fn by_value(mut self, id: u32) -> (u32, u32) {
                self.tenant += id;
                (self.tenant, load().await)
            }

            #[cached(strategy = $strategy, key(self.tenant), entry = described_entry)]
            async fn described(&self) -> Vec<String> {
                struct Nested(u32);
                impl Nested {
                    fn get(&self) -> String {
                        format!("{}", self.0)
                    }
                }
                macro_rules! tenant {
                    () => {
                        self.tenant
                    };
                }
                assert_eq!("{self}".len(), 6, "{self:?}");
                vec![
                    format!("{self:?} {}", self.tenant),
                    format!("{{self}} {}", self::load().await),
                    "{self}".to_owned(),
                    Nested(tenant!() + 1).get(),
                ]
            }

            #[cached(strategy = $strategy, entry = Self::double_entry)]
            async fn double(id: u32) -> u32 {
                id * 2 + load().await
            }
        }

        impl Service {
            #[cached(strategy = $strategy, key(self.tenant))]
            async fn by_arc(self: Arc<Self>) -> (u32, u32) {
                (self.tenant, load().await)
            }

            #[cached(strategy = $strategy, key(self.tenant), entry = by_arc_ref_entry)]
            async fn by_arc_ref(self: &Arc<Self>) -> (u32, u32) {
                (self.tenant, load().await)
            }
        }

        #[tokio::test]
        async fn instances_are_told_apart_by_the_key() {
            let _runtime = isolate();
            assert_eq!(Repo { tenant: 1 }.by_ref(7).await, (1, 7, 1));
            assert_eq!(Repo { tenant: 2 }.by_ref(7).await, (2, 7, 2));
            assert_eq!(Repo { tenant: 1 }.by_ref(7).await, (1, 7, 1));
        }

        #[tokio::test]
        async fn a_skipped_self_is_shared_and_can_be_consumed() {
            let _runtime = isolate();
            assert_eq!(Repo { tenant: 1 }.by_value(7).await, (8, 1));
            assert_eq!(Repo { tenant: 2 }.by_value(7).await, (8, 1));
        }

        #[tokio::test]
        async fn arc_receivers() {
            let _runtime = isolate();
            let service = Arc::new(Service { tenant: 3 });
            for _ in 0..2 {
                assert_eq!(service.clone().by_arc().await, (3, 1));
                assert_eq!(service.by_arc_ref().await, (3, 2));
            }
            assert_eq!(service.by_arc_ref_entry().refresh().await, (3, 3));
        }

        #[tokio::test]
        async fn self_in_macros_strings_and_nested_items_keeps_its_meaning() {
            let _runtime = isolate();
            let described = Repo { tenant: 4 }.described().await;
            assert_eq!(described, ["Repo { tenant: 4 } 4", "{self} 1", "{self}", "5"]);
        }

        #[tokio::test]
        async fn an_associated_function_that_never_mentions_self_has_an_entry() {
            let _runtime = isolate();
            assert_eq!([Repo::double(5).await, Repo::double(5).await], [11, 11]);
            Repo::double_entry(5).invalidate().await.unwrap();
            assert_eq!(Repo::double(5).await, 12);
        }

        #[derive(Clone, Debug)]
        struct Left;
        #[derive(Clone, Debug)]
        struct Right;

        trait Native: Clone + Send + Sync + 'static {
            const SIDE: char;

            fn required(&self, id: u32) -> impl Future<Output = (char, u32)> + Send;

            #[cached(strategy = $strategy, skip(self))]
            async fn provided(&self) -> (char, u32) {
                (Self::SIDE, load().await)
            }

            #[cached(strategy = $strategy)]
            async fn unrelated_to_self() -> u32 {
                load().await
            }
        }

        impl Native for Left {
            const SIDE: char = 'l';

            #[cached(strategy = $strategy, skip(self))]
            async fn required(&self, id: u32) -> (char, u32) {
                ('l', id + load().await)
            }
        }

        impl Native for Right {
            const SIDE: char = 'r';

            #[cached(strategy = $strategy, skip(self))]
            async fn required(&self, id: u32) -> (char, u32) {
                ('r', id + load().await)
            }
        }

        #[tokio::test]
        async fn native_traits_keep_each_type_apart() {
            let _runtime = isolate();
            for _ in 0..2 {
                assert_eq!([Left.required(0).await, Right.required(0).await], [('l', 1), ('r', 2)]);
                assert_eq!([Left.provided().await, Right.provided().await], [('l', 3), ('r', 4)]);
                let numbers = [Left::unrelated_to_self().await, Right::unrelated_to_self().await];
                assert_eq!(numbers, [5, 6]);
            }
        }

        #[async_trait]
        trait Boxed: Send + Sync {
            async fn find(&self, name: &str, range: (u32, u32), at: u32, _: u8) -> Outcome<String>;
        }

        #[async_trait]
        impl Boxed for Left {
            #[cached(strategy = $strategy, name = concat!("left-", $strategy), key(name, low + 1, at))]
            async fn find(
                &self,
                name: &str,
                (low, high): (u32, u32),
                mut at: u32,
                _: u8,
            ) -> Outcome<String> {
                at += name.parse::<u32>()?;
                Ok(format!("{self:?} {low}..{high} {at} {}", load().await))
            }
        }

        #[async_trait]
        impl Boxed for Right {
            #[cached(strategy = $strategy, skip(self, _))]
            async fn find(&self, name: &str, range: (u32, u32), at: u32, _: u8) -> Outcome<String> {
                Ok(format!("{name} {range:?} {at} {}", load().await))
            }
        }

        #[tokio::test]
        async fn async_trait_impls_work_as_trait_objects() {
            let _runtime = isolate();
            let [left, right]: [&dyn Boxed; 2] = [&Left, &Right];
            for unkeyed in 0..2 {
                assert_eq!(left.find("5", (1, 2), 3, unkeyed).await.unwrap(), "Left 1..2 8 1");
                assert_eq!(right.find("5", (1, 2), 3, unkeyed).await.unwrap(), "5 (1, 2) 3 2");
            }
            assert!(left.find("x", (1, 2), 3, 0).await.is_err());

            runtime().invalidate(concat!("left-", $strategy), ("5", 2, 3)).await.unwrap();
            assert_eq!(left.find("5", (1, 2), 3, 0).await.unwrap(), "Left 1..2 8 3");
        }

        #[async_trait]
        trait BoxedDefault: Clone + Send + Sync + 'static {
            #[cached(strategy = $strategy, skip(self))]
            async fn number(&self) -> u32 {
                load().await
            }
        }
        impl BoxedDefault for Left {}
        impl BoxedDefault for Right {}

        #[tokio::test]
        async fn async_trait_default_methods_keep_each_type_apart() {
            let _runtime = isolate();
            for _ in 0..2 {
                assert_eq!([Left.number().await, Right.number().await], [1, 2]);
            }
        }
    };
}
under_each_strategy!(suite);

#[tokio::test]
async fn mut_self_works_under_mutex() {
    struct Counter(u32);
    impl Counter {
        #[cached(skip(self))]
        async fn bump(&mut self) -> u32 {
            self.0 += load().await;
            self.0
        }

        #[cached(skip(self), entry = double_entry)]
        async fn double(&mut self) -> u32 {
            self.0 *= 2;
            self.0
        }
    }
    let _runtime = isolate();
    let mut counter = Counter(10);
    assert_eq!([counter.bump().await, counter.bump().await], [11, 11]);
    assert_eq!([counter.double().await, counter.double().await], [22, 22]);
    assert_eq!(counter.double_entry().refresh().await, 44);
    assert_eq!((counter.0, loads()), (44, 1));
}

#[tokio::test]
async fn async_trait_without_send() {
    #[async_trait(?Send)]
    trait Local {
        async fn number(&self) -> u32;
    }
    #[async_trait(?Send)]
    impl Local for std::rc::Rc<u32> {
        #[cached(key(**self))]
        async fn number(&self) -> u32 {
            load().await + **self
        }
    }
    let _runtime = isolate();
    let shared = std::rc::Rc::new(10);
    assert_eq!([shared.number().await, shared.number().await], [11, 11]);
}

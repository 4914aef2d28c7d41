//! Each case runs on two members of a fleet, so that values meet in the store as well.

use std::marker::PhantomData;

use cache_runtime::testing::Fleet;
use cache_runtime::{Config, cached, runtime};

use super::{isolate, load};

/// Asserts that the calls load once each, and that both members then get those same loads.
async fn assert_apart<const CALLS: usize>(calls: impl AsyncFn() -> [u32; CALLS]) {
    let _counting = isolate();
    let fleet = Fleet::new();
    let members = [fleet.join(Config::default()), fleet.join(Config::default())];
    let expected: Vec<u32> = (1..).take(CALLS).collect();
    for member in members.iter().chain(&members) {
        assert_eq!(member.scope(calls()).await, expected[..]);
    }
}

mod a {
    #[super::cached]
    pub(super) async fn get(id: u32) -> u32 {
        super::load().await
    }
}

mod b {
    #[super::cached]
    pub(super) async fn get(id: u32) -> u32 {
        super::load().await
    }
}

struct Users;
struct Orders;
struct Table<T>(PhantomData<T>);

impl Users {
    #[cached(skip(self), entry = find_entry)]
    async fn find(&self, id: u32) -> u32 {
        load().await
    }
}

impl Orders {
    #[cached(skip(self))]
    async fn find(&self, id: u32) -> u32 {
        load().await
    }
}

impl<T> Table<T> {
    #[cached]
    async fn count() -> u32 {
        load().await
    }
}

#[tokio::test]
async fn one_name_in_two_modules() {
    assert_apart(async || [a::get(1).await, b::get(1).await]).await;
}

#[tokio::test]
async fn one_method_name_on_two_types() {
    assert_apart(async || [Users.find(1).await, Orders.find(1).await]).await;
}

#[tokio::test]
async fn one_name_in_two_function_bodies_or_two_blocks() {
    async fn first() -> u32 {
        #[cached]
        async fn get() -> u32 {
            load().await
        }
        get().await
    }
    async fn second(left: bool) -> u32 {
        if left {
            #[cached]
            async fn get() -> u32 {
                load().await
            }
            get().await
        } else {
            #[cached]
            async fn get() -> u32 {
                load().await
            }
            get().await
        }
    }
    assert_apart(async || [first().await, second(true).await, second(false).await]).await;
}

#[tokio::test]
async fn type_and_const_arguments() {
    #[cached(entry = get_entry)]
    async fn get<T: ?Sized, const N: usize>() -> u32 {
        load().await
    }
    assert_apart(async || {
        [
            get::<u32, 0>().await,
            get::<String, 0>().await,
            get::<u32, 1>().await,
            get::<str, 0>().await,
            get::<fn(u8) -> u8, 0>().await,
            Table::<Users>::count().await,
            Table::<Orders>::count().await,
        ]
    })
    .await;
}

#[tokio::test]
async fn impl_trait_arguments_that_borrow_or_have_no_name() {
    #[cached(skip(_))]
    async fn get(_: impl Sized) -> u32 {
        load().await
    }
    assert_apart(async || {
        let (number, text) = (1, String::new());
        [get(&number).await, get(&text).await, get(|| 1).await, get(|| 2).await]
    })
    .await;
}

#[tokio::test]
async fn keys_that_read_alike() {
    #[cached]
    async fn one(name: Option<&str>) -> u32 {
        load().await
    }
    #[cached]
    async fn two(left: &str, right: &str) -> u32 {
        load().await
    }
    assert_apart(async || {
        [
            one(None).await,
            one(Some("None")).await,
            one(Some("")).await,
            two("a:b", "c").await,
            two("a", "b:c").await,
        ]
    })
    .await;
}

#[tokio::test]
async fn a_function_is_named_by_its_path_and_a_method_with_its_type() {
    let _runtime = isolate();
    let stats = runtime().stats();
    for path in ["a::get", "Users::find", "Orders::find", "Table<_>::count"] {
        let name = format!("{}::{path}", module_path!());
        assert!(stats.functions.iter().any(|function| function.name == name), "{name}");
    }
}

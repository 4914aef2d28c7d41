//! A local hit allocates nothing.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cache_runtime::{Config, cached, testing};
use futures_util::FutureExt;
use serde::Serialize;

/// Loads the key, and counts what one more call allocates. That call must not have to wait.
async fn allocations<F: Future<Output: Debug + PartialEq>>(call: impl Fn() -> F) -> u64 {
    let _runtime = testing::runtime().enter();
    let loaded = call().await;
    // A thread's first hit on a function sets up its counters.
    call().await;
    let mut hit = None;
    let counted = allocation_counter::measure(|| hit = call().now_or_never());
    assert_eq!(hit, Some(loaded));
    counted.count_total
}

#[derive(Clone, Serialize)]
struct Query {
    shop: u32,
    text: String,
}

#[derive(Clone)]
struct Repo {
    tenant: String,
}

#[async_trait]
trait Find {
    async fn boxed(&self, id: u64) -> u64;
}

#[async_trait]
impl Find for Repo {
    #[cached(strategy = "logical_expire", key(self.tenant, id))]
    async fn boxed(&self, id: u64) -> u64 {
        id
    }
}

macro_rules! under {
    ($test:ident, $strategy:literal) => {
        #[tokio::test(start_paused = true)]
        async fn $test() {
            #[cached(strategy = $strategy)]
            async fn plain(id: u64) -> u64 {
                id
            }
            #[cached(strategy = $strategy, tags(text.to_uppercase()), entry = shared_entry)]
            async fn shared(text: &str, query: &Query) -> Result<Option<Arc<str>>, String> {
                Ok(Some(text.into()))
            }
            #[cached(strategy = $strategy, secret, valid_if = id > 0)]
            async fn absent(id: u64) -> Option<u64> {
                None
            }
            #[derive(Clone)]
            struct Users(String);
            impl Users {
                #[cached(strategy = $strategy, key(self.0, id), entry = method_entry)]
                async fn method(&self, id: u64) -> usize {
                    self.0.len()
                }
            }

            let (query, users) = (Query { shop: 1, text: "tea".into() }, Users("acme".into()));
            assert_eq!(allocations(|| plain(1)).await, 0);
            assert_eq!(allocations(|| shared("green", &query)).await, 0);
            assert_eq!(allocations(|| absent(1)).await, 0);
            assert_eq!(allocations(|| users.method(1)).await, 0);
        }
    };
}

under!(a_hit_under_mutex, "mutex");
under!(a_hit_under_logical_expire, "logical_expire");
under!(a_hit_under_never_expire, "never_expire");

#[tokio::test(start_paused = true)]
async fn async_trait_costs_only_its_own_box() {
    let repo = Repo { tenant: "acme".into() };
    assert_eq!(allocations(|| repo.boxed(1)).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_hit_with_each_kind_of_key() {
    #[cached]
    async fn keyed<K: Serialize>(key: K) -> bool {
        true
    }

    let long = "long ".repeat(20);
    assert_eq!(allocations(|| keyed(())).await, 0);
    assert_eq!(allocations(|| keyed(u128::MAX)).await, 0);
    assert_eq!(allocations(|| keyed((7, -1, Some('x')))).await, 0);
    assert_eq!(allocations(|| keyed(long.as_str())).await, 0);
    assert_eq!(allocations(|| keyed(&[1, 2, 3][..])).await, 0);
    assert_eq!(allocations(|| keyed(uuid::Uuid::from_u128(u128::MAX / 7))).await, 0);
    assert_eq!(allocations(|| keyed(std::net::Ipv4Addr::LOCALHOST)).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_stale_hit_while_its_reload_runs() {
    #[cached(strategy = "logical_expire", ttl = 1, skip(answer))]
    async fn stalling(answer: Option<u64>) -> u64 {
        match answer {
            Some(answer) => answer,
            None => std::future::pending().await,
        }
    }

    // In a fleet, where the reload first reads the stale value again.
    let _runtime = testing::Fleet::new().join(Config::default()).enter();
    stalling(Some(7)).await;
    for _ in 0..3 {
        tokio::time::sleep(Duration::from_secs(2)).await;
        stalling(None).await;
    }
    let mut hit = None;
    let counted = allocation_counter::measure(|| hit = stalling(None).now_or_never());
    assert_eq!((hit, counted.count_total), (Some(7), 0));
}

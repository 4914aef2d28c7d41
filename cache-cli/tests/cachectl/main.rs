//! Runs `cachectl` against fleets on real servers.

mod changes;
mod deployments;
mod inspection;
mod mistakes;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cache_runtime::{Config, Runtime, cached};
use cache_tests::{Cachectl, Redis, eventually};
use serde::{Deserialize, Serialize};

/// A database whose rows all hold the same number.
#[derive(Default)]
struct Origin {
    number: AtomicU64,
    loads: AtomicU64,
}

impl Origin {
    fn load(&self) -> u64 {
        self.loads.fetch_add(1, SeqCst);
        self.number.load(SeqCst)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Product {
    name: String,
    cents: u64,
}

#[derive(Hash, Serialize)]
struct Search {
    text: &'static str,
    page: Option<u32>,
}

#[cached(name = "price", ttl = "1h", skip(origin), tags(("shop", shop), "prices"))]
async fn price(origin: &Origin, shop: u32, item: &str) -> u64 {
    origin.load()
}

#[cached(name = "catalog::product", ttl = "1h", skip(origin), bloom(items = 1000), tags_from = |it| [("cents", it.as_ref().map_or(0, |it| it.cents))])]
async fn product(origin: &Origin, name: &str) -> Option<Product> {
    Some(Product { name: name.into(), cents: price(origin, 1, name).await })
}

#[cached(name = "search", ttl = "1h", skip(origin))]
async fn search(origin: &Origin, query: &Search) -> u64 {
    origin.load()
}

#[cached(name = "token", ttl = "1h", secret)]
async fn token(user: &str) -> String {
    format!("the token of {user}")
}

#[cached(name = "settings", tier = "local", ttl = "forever", skip(origin))]
async fn settings(origin: &Origin) -> u64 {
    origin.load()
}

#[cached(name = "front", strategy = "never_expire", skip(origin))]
async fn front(origin: &'static Origin) -> u64 {
    origin.load()
}

/// One member of a fleet.
struct Member {
    runtime: Runtime,
    origin: Origin,
}

impl Member {
    async fn join(config: Config) -> Self {
        Self { runtime: Runtime::new(config).await.unwrap(), origin: Origin::default() }
    }

    async fn price(&self, item: &str) -> u64 {
        self.runtime.scope(price(&self.origin, 1, item)).await
    }

    async fn product(&self, name: &str) -> Option<Product> {
        self.runtime.scope(product(&self.origin, name)).await
    }

    /// Changes every row, and returns the new number.
    fn write(&self) -> u64 {
        self.origin.number.fetch_add(1, SeqCst) + 1
    }

    /// Checks that `command` makes a change of `item`'s row show.
    async fn sees_change_after(&self, item: &str, command: impl Future) {
        let old = self.price(item).await;
        let new = self.write();
        assert_eq!(self.price(item).await, old);
        command.await;
        eventually("the change shows", async || self.price(item).await == new).await;
    }
}

async fn start() -> (Redis, Member, Cachectl) {
    let redis = Redis::start();
    let (member, cachectl) = (Member::join(redis.config()).await, Cachectl::at(&redis.url()));
    (redis, member, cachectl)
}

/// A process publishes what a first call shows just after it.
async fn is_published(cachectl: &Cachectl, function: &str) {
    eventually("the function's first call is published", async || {
        let all = cachectl.json(&["functions"]).await;
        all["functions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["name"] == function && it.get("null_ttl").is_some())
    })
    .await;
}

//! The cache on real Redis deployments, on their good days and their bad ones.

mod acl;
mod backup;
mod bad_input;
mod cluster;
mod connections;
mod hosted;
mod logins;
mod outages;
mod sentinel;
mod servers;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use cache_runtime::{Config, Error, RedisState, Runtime, cached};
use cache_tests::{assert_says, eventually};

/// For tests that wait for it to pass. Still long enough that a loaded machine does not reach it.
const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

/// A database whose rows all hold the same number.
#[derive(Default)]
struct Origin {
    number: AtomicU64,
    loads: AtomicU64,
}

impl Origin {
    fn new() -> Arc<Self> {
        Arc::default()
    }

    async fn load(&self) -> u64 {
        self.loads.fetch_add(1, SeqCst);
        let number = self.number.load(SeqCst);
        tokio::task::yield_now().await;
        number
    }

    fn write(&self, number: u64) {
        self.number.store(number, SeqCst);
    }

    fn loads(&self) -> u64 {
        self.loads.load(SeqCst)
    }
}

#[cached(name = "production.row", ttl = "1h", skip(origin), tags("rows"), entry = row_entry)]
async fn row(origin: &Origin, key: &str) -> u64 {
    origin.load().await
}

/// Every call asks Redis.
#[cached(name = "production.remote", ttl = "1h", tier = "redis", skip(origin), entry = remote_entry)]
async fn remote(origin: &Origin, key: &str) -> u64 {
    origin.load().await
}

#[cached(name = "production.text", ttl = "1h", tier = "redis", skip(origin))]
async fn text(origin: &Origin, length: usize) -> String {
    origin.load().await;
    text_of(length)
}

fn text_of(length: usize) -> String {
    length.to_string().repeat(length)[..length].into()
}

/// One member of a fleet, with an origin that counts only its loads.
struct Member {
    runtime: Runtime,
    origin: Arc<Origin>,
}

impl Member {
    async fn join(config: Config) -> Self {
        Self { runtime: Runtime::new(config).await.unwrap(), origin: Origin::new() }
    }

    async fn pair(config: Config) -> (Self, Self) {
        (Self::join(config.clone()).await, Self::join(config).await)
    }

    async fn row(&self, key: &str) -> u64 {
        self.runtime.scope(row(&self.origin, key)).await
    }

    async fn remote(&self, key: &str) -> u64 {
        self.runtime.scope(remote(&self.origin, key)).await
    }

    async fn invalidate_row(&self, key: &str) -> Result<(), Error> {
        self.runtime.scope(row_entry(&self.origin, key).invalidate()).await
    }

    async fn invalidate_remote(&self, key: &str) -> Result<(), Error> {
        self.runtime.scope(remote_entry(&self.origin, key).invalidate()).await
    }

    async fn sees_redis(&self, state: RedisState) {
        eventually(&format!("Redis is {state:?}"), async || self.runtime.health().redis == state)
            .await;
    }

    async fn owes_nothing(&self) {
        let pending = || self.runtime.health().pending_invalidations;
        eventually("every invalidation is sent", async || pending() == 0).await;
    }
}

fn write(members: [&Member; 2], number: u64) {
    for member in members {
        member.origin.write(number);
    }
}

/// Waits until `b` gets what `a` has loaded, and then checks that it hears `a` invalidate.
async fn sharing_works(a: &Member, b: &Member) {
    let mut key = String::new();
    eventually("a value is shared", async || {
        key = format!("fresh {}", fastrand::u64(..));
        let (value, loads) = (a.row(&key).await, b.origin.loads());
        b.row(&key).await == value && b.origin.loads() == loads
    })
    .await;
    let number = fastrand::u64(..);
    write([a, b], number);
    eventually("an invalidation succeeds", async || a.invalidate_row(&key).await.is_ok()).await;
    eventually("the invalidation is heard", async || b.row(&key).await == number).await;
}

/// The message of the error that starting with `config` must give.
async fn refusal(config: Config) -> String {
    let error = cache_tests::finishes("start-up", Runtime::new(config)).await.unwrap_err();
    assert!(!format!("{error} {error:?}").contains(SECRET), "{error:?}");
    error.to_string()
}

/// In every password of these tests.
const SECRET: &str = "hunter2";

//! A start that fails half-way.

use cache_runtime::Runtime;
use cache_tests::{Port, Proxy, Redis, Traffic, eventually};

#[tokio::test]
async fn a_backup_that_fails_init_leaves_no_connection_to_the_primary() {
    let (redis, nobody) = (Redis::start(), Port::reserve());
    let proxy = Proxy::start(&redis);
    let error = Runtime::new(proxy.config().backup(nobody.url())).await.unwrap_err().to_string();
    assert!(error.contains(&nobody.address()), "{error}");
    eventually("all are closed", async || proxy.connections(Traffic::All) == 0).await;
}

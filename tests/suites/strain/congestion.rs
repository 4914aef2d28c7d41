//! A link that carries less than the callers ask for.
//!
//! A call that waited for the link here would take half a minute or more.

use std::sync::LazyLock;
use std::time::Duration;

use cache_runtime::{RedisState, Runtime, cached};
use cache_tests::{Logs, Proxy, Redis, Traffic, eventually};
use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::support::{join, noise};

const TIMEOUT: Duration = Duration::from_millis(250);
/// Several timeouts and a value's own travel, with room for a loaded machine.
const IN_TIME: Duration = Duration::from_secs(4);

static NOISE: LazyLock<String> = LazyLock::new(|| noise(200_000));

#[cached(name = "strain.document", ttl = "1h", tier = "redis")]
async fn bulky_document(length: usize, _id: u32) -> String {
    NOISE[..length].into()
}

#[cached(name = "strain.label", ttl = "1h", tier = "redis")]
async fn small_label(text: &str) -> String {
    text.into()
}

/// A process behind a proxy, on a Redis that holds `count` documents and a label.
async fn reader(redis: &Redis, limit: Duration, length: usize, count: u32) -> (Proxy, Runtime) {
    let writer = join(redis.config()).await;
    writer.scope(join_all((0..count).map(|id| bulky_document(length, id)))).await;
    writer.scope(small_label("label")).await;
    let proxy = Proxy::start(redis);
    let reader = join(proxy.config().redis_timeout(limit)).await;
    reader.scope(small_label("label")).await;
    (proxy, reader)
}

async fn document_is_in_time(length: usize, id: u32) -> bool {
    timeout(IN_TIME, bulky_document(length, id)).await.is_ok_and(|it| it == NOISE[..length])
}

async fn label_is_in_time() -> bool {
    timeout(IN_TIME, small_label("label")).await.is_ok_and(|it| it == "label")
}

#[tokio::test]
async fn every_call_is_answered_in_time_on_an_overloaded_link() {
    const LENGTH: usize = 50_000;
    let redis = Redis::start();
    let (proxy, runtime) = reader(&redis, TIMEOUT, LENGTH, 200).await;
    proxy.throttle(250_000);
    let mut calls = JoinSet::new();
    for id in 0..200 {
        calls.spawn(runtime.scope(document_is_in_time(LENGTH, id)));
        calls.spawn(runtime.scope(label_is_in_time()));
        sleep(Duration::from_millis(10)).await;
    }
    let late = calls.join_all().await.into_iter().filter(|in_time| !in_time).count();
    assert_eq!(late, 0, "of 400 calls");

    proxy.heal();
    let hits = || runtime.stats().function("strain.document").unwrap().redis_hits;
    let before = hits();
    eventually("Redis answers again", async || {
        runtime.scope(bulky_document(LENGTH, 0)).await;
        hits() > before
    })
    .await;
}

#[tokio::test]
async fn a_small_call_does_not_wait_for_the_large_values_of_others() {
    const LENGTH: usize = 200_000;
    let redis = Redis::start();
    let (proxy, runtime) = reader(&redis, TIMEOUT, LENGTH, 50).await;
    proxy.throttle(250_000);
    let _large: JoinSet<_> = (0..50).map(|id| runtime.scope(bulky_document(LENGTH, id))).collect();
    for call in 0..5 {
        tokio::task::yield_now().await;
        assert!(runtime.scope(label_is_in_time()).await, "call {call} is late");
    }
}

#[tokio::test]
async fn a_trickle_of_bytes_does_not_lengthen_a_wait() {
    const LENGTH: usize = 2_000;
    let redis = Redis::start();
    let (proxy, runtime) = reader(&redis, TIMEOUT, LENGTH, 1).await;
    proxy.trickle(Traffic::Data, TIMEOUT / 10);
    let both = async { tokio::join!(biased; document_is_in_time(LENGTH, 0), label_is_in_time()) };
    assert_eq!(runtime.scope(both).await, (true, true));
}

#[tokio::test]
async fn congestion_shows_in_health_and_the_log_until_it_ends() {
    const LENGTH: usize = 50_000;
    let (redis, logs) = (Redis::start(), Logs::capture());
    let (proxy, runtime) = reader(&redis, Duration::from_secs(1), LENGTH, 100).await;
    let warnings = || logs.containing(&["WARN", "Redis is congested", &proxy.address()]).len();
    assert_eq!((runtime.health().congested, warnings()), (false, 0));

    proxy.throttle(200_000);
    let calls: JoinSet<_> = (0..100).map(|id| runtime.scope(bulky_document(LENGTH, id))).collect();
    eventually("it shows", async || runtime.health().congested).await;
    assert_eq!(runtime.health().redis, RedisState::Up);
    proxy.heal();
    calls.join_all().await;
    eventually("it ends", async || !runtime.health().congested).await;
    assert_eq!(warnings(), 1);
}

#[test]
fn a_request_whose_caller_has_left_is_not_sent() {
    let tokio = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let first = tokio();
    let runtime = first.block_on(join(proxy.config()));
    let mut monitor = redis.monitor();

    // Another tokio runtime needs a connection of its own, and requests queue until that is open.
    tokio().block_on(async {
        let open = proxy.connections(Traffic::All);
        proxy.hold_replies(Traffic::All);
        let call = |id| runtime.scope(async move { small_label(&format!("gone{id}")).await });
        let mut callers: JoinSet<_> = (0..100).map(call).collect();
        eventually("it connects", async || proxy.connections(Traffic::All) > open).await;
        let patient = tokio::spawn(runtime.scope(small_label("patient")));
        callers.shutdown().await;
        proxy.heal();
        assert_eq!(patient.await.unwrap(), "patient");
    });
    let lines = monitor.lines();
    let sent = |key| lines.iter().filter(|line| line.contains(key)).count();
    assert!(sent("patient") > 0);
    assert_eq!(sent("gone"), 0);
}

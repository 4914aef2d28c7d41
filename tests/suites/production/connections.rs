//! What the cache's connections cost, and how they follow tokio runtimes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use cache_runtime::cached;
use cache_tests::{Proxy, Redis, Traffic, eventually};
use futures_util::future::join_all;
use tokio::runtime::{Builder, Runtime};

use super::{Member, Origin, text, text_of};

fn tokio_runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[cached(
    name = "production.refreshed", strategy = "logical_expire", ttl = "1h",
    skip(origin, hangs), entry = refreshed_entry
)]
async fn refreshed(origin: Arc<Origin>, hangs: Arc<AtomicBool>) -> u64 {
    let number = origin.load().await;
    if hangs.load(SeqCst) {
        std::future::pending::<()>().await;
    }
    number
}

#[test]
fn the_cache_outlives_a_tokio_runtime_with_a_refresh_in_flight() {
    let (redis, first) = (Redis::start(), tokio_runtime());
    let (a, b) = first.block_on(Member::pair(redis.config()));
    let hangs = Arc::new(AtomicBool::new(false));
    let call = || a.runtime.scope(refreshed(a.origin.clone(), hangs.clone()));
    let entry = || refreshed_entry(a.origin.clone(), hangs.clone());
    first.block_on(async {
        assert_eq!(call().await, 0);
        hangs.store(true, SeqCst);
        a.runtime.scope(entry().expire()).await.unwrap();
        eventually("the refresh runs", async || call().await == 0 && a.origin.loads() == 2).await;
    });
    drop(first);

    hangs.store(false, SeqCst);
    a.origin.write(1);
    tokio_runtime().block_on(async {
        assert_eq!(call().await, 0, "the stale value is still there");
        eventually("another refresh stores its value", async || call().await == 1).await;
        assert_eq!(b.runtime.scope(refreshed(b.origin.clone(), hangs.clone())).await, 1);
        a.origin.write(2);
        b.runtime.scope(entry().invalidate()).await.unwrap();
        eventually("the invalidation is heard", async || call().await == 2).await;
    });
}

#[test]
fn connections_close_with_their_tokio_runtime_and_with_the_cache() {
    let (redis, outer) = (Redis::start(), tokio_runtime());
    let proxy = Proxy::start(&redis);
    let open = |traffic, count| {
        outer.block_on(eventually(&format!("{count} of {traffic:?} are left"), async || {
            proxy.connections(traffic) <= count
        }));
    };
    let member = outer.block_on(Member::join(proxy.config()));
    let runtimes: Vec<_> = (0..70).map(|_| tokio_runtime()).collect();
    for runtime in &runtimes {
        assert_eq!(runtime.block_on(member.remote("key")), 0);
    }
    assert_eq!(member.origin.loads(), 1);
    assert!(proxy.connections(Traffic::Data) <= 65);
    drop(runtimes);
    // Those of `outer` and of the housekeeping thread may stay.
    open(Traffic::Data, 2);
    drop(member);
    open(Traffic::All, 0);
}

#[tokio::test]
async fn an_idle_process_sends_about_four_commands_a_second() {
    let redis = Redis::start();
    let _member = Member::join(redis.config()).await;
    let (began, mut monitor, mut commands) = (Instant::now(), redis.monitor(), 0);
    eventually("some heartbeats have passed", async || {
        commands += monitor.lines().len() as u128;
        commands >= 10
    })
    .await;
    assert!(commands <= 2 + began.elapsed().as_millis() / 250, "{commands} commands");
}

#[tokio::test]
async fn concurrent_reads_share_the_read_of_their_token() {
    let redis = Redis::start();
    let member = Member::join(redis.config()).await;
    let keys: Vec<_> = (0..256).map(|key| key.to_string()).collect();
    join_all(keys.iter().map(|key| member.remote(key))).await;
    let mut monitor = redis.monitor();
    join_all(keys.iter().map(|key| member.remote(key))).await;
    let commands = monitor.commands();
    let count = |name| commands.iter().filter(|command| *command == name).count();
    assert_eq!((member.origin.loads(), count("HGET")), (256, 256));
    assert!(count("GET") <= 16, "{} reads of the token", count("GET"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 8)]
async fn a_burst_beyond_the_queues_gets_each_caller_its_own_value() {
    let redis = Redis::start();
    let (a, b) = Member::pair(redis.config()).await;
    for member in [&a, &b] {
        let calls = (0..6000).map(|key| {
            let length = if key % 200 == 1 { 100 * key } else { key };
            let origin = member.origin.clone();
            let call = async move { text(&origin, length).await == text_of(length) };
            tokio::spawn(member.runtime.scope(call))
        });
        assert!(join_all(calls).await.into_iter().all(Result::unwrap));
    }
    assert_eq!(b.origin.loads(), 0);
}

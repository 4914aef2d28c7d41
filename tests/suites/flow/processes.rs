//! Stampedes from four real processes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cache_runtime::{HotspotConfig, RefreshConfig, cached};
use cache_tests::{Child, PATIENCE, Parent, Redis, eventually, patient_config};
use futures_util::future::join_all;

use super::support::{Db, Row, stats, waiting_processes};

async fn four_children(redis: &Redis) -> [Child; 4] {
    let mut children = [(); 4].map(|()| Child::spawn());
    for child in &mut children {
        child.ask::<()>(&redis.url()).await;
    }
    children
}

fn signal(children: &mut [Child]) {
    for child in children {
        child.send(&());
    }
}

async fn initialize(parent: &mut Parent) -> cache_runtime::Runtime {
    let url: String = parent.receive().await;
    let runtime = cache_runtime::init(patient_config(url)).await.unwrap();
    parent.send(&());
    runtime
}

#[cached(skip(db), ttl = 600)]
async fn cold(db: &Db) -> Row {
    db.read().await
}

#[tokio::test]
async fn ten_thousand_tasks_cause_one_load_and_few_commands() {
    if let Some(mut parent) = Parent::connect() {
        initialize(&mut parent).await;
        let db = Db::new();
        db.hold(1);
        parent.receive::<()>().await;
        let call = |db: Db| tokio::spawn(async move { cold(&db).await });
        let calls: Vec<_> = std::iter::repeat_n(db.clone(), 2_500).map(call).collect();
        parent.receive::<()>().await;
        db.release(1);
        assert!(join_all(calls).await.into_iter().all(|row| row.unwrap() == Ok(Some(1))));
        return parent.send(&db.loads());
    }
    let redis = Redis::start();
    let mut children = four_children(&redis).await;
    let mut monitor = redis.monitor();
    signal(&mut children);
    eventually("three processes to wait", async || waiting_processes(&redis) == 3).await;
    signal(&mut children);
    let mut loads = 0;
    for child in &mut children {
        loads += child.receive::<usize>().await;
    }
    assert_eq!(loads, 1);
    let commands = monitor.commands();
    assert!(commands.len() < 100, "{commands:?}");
}

static LOADS: AtomicU64 = AtomicU64::new(0);

/// Gives a value that no other load gives.
#[cached(strategy = "logical_expire", ttl = 1)]
async fn expiring() -> (u32, u64) {
    let load = LOADS.fetch_add(1, Ordering::SeqCst);
    tokio::time::sleep(Duration::from_millis(100)).await;
    (std::process::id(), load)
}

#[tokio::test]
async fn steady_traffic_causes_one_load_for_each_expiry_and_no_wait() {
    if let Some(mut parent) = Parent::connect() {
        let runtime = initialize(&mut parent).await;
        parent.receive::<()>().await;
        let mut values = vec![expiring().await];
        let mut ticks = tokio::time::interval(Duration::from_millis(2));
        for _ in 0..2_500 {
            ticks.tick().await;
            values.extend(join_all((0..5).map(|_| expiring())).await);
            values.dedup();
        }
        let stats = stats(&runtime, "processes::expiring");
        return parent.send(&(stats.loads, stats.misses, values));
    }
    let redis = Redis::start();
    let mut children = four_children(&redis).await;
    let began = std::time::Instant::now();
    signal(&mut children);
    let mut loads = 0;
    for child in &mut children {
        let (own_loads, misses, values): (u64, u64, Vec<(u32, u64)>) = child.receive().await;
        assert!(misses <= 1, "{misses} calls waited, and only the first may");
        assert!(values.len() > 1, "the value was never refreshed");
        loads += own_loads;
    }
    // A load and the shortest freshness take at least this long, so no more expiries fit.
    let expiries = began.elapsed().as_millis() / 970;
    assert!(u128::from(loads) <= 1 + expiries, "{loads} loads for {expiries} expiries");
}

/// An origin in Redis, so that all processes count its loads together.
#[derive(Clone)]
struct Counter(redis::aio::MultiplexedConnection);

/// The number of its load, and how many loads ran when it began.
#[cached(strategy = "logical_expire", ttl = 1, skip(counter))]
async fn busy(counter: &Counter) -> (u64, u64) {
    let mut origin = counter.0.clone();
    let begin = redis::pipe().incr("loads", 1).incr("running", 1).to_owned();
    let numbers = begin.query_async(&mut origin).await.unwrap();
    tokio::time::sleep(Duration::from_millis(100)).await;
    redis::cmd("DECR").arg("running").exec_async(&mut origin).await.unwrap();
    numbers
}

/// A busy machine makes reloads late, but without early reloads none would be in time. That all are
/// is shown on paused time, in `hot_keys`.
#[tokio::test]
async fn a_hot_key_is_reloaded_once_and_early_over_twenty_expiries() {
    if let Some(mut parent) = Parent::connect() {
        let url: String = parent.receive().await;
        let hotspot = HotspotConfig::default().threshold(20);
        // A stall must not cost a lease, which would allow a second load.
        let refresh = RefreshConfig::default().lock_timeout(PATIENCE).takeover_after(PATIENCE);
        let config = patient_config(&url).hotspot(hotspot).refresh(refresh);
        let runtime = cache_runtime::init(config).await.unwrap();
        let origin = redis::Client::open(url).unwrap();
        let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        let patient = patient.set_connection_timeout(None);
        let origin = origin.get_multiplexed_async_connection_with_config(&patient).await;
        let counter = Counter(origin.unwrap());
        parent.send(&());
        parent.receive::<()>().await;
        let (mut latest, mut stale_hits, mut expiries, mut in_time) =
            (busy(&counter).await.0, 0, 0, 0);
        while expiries < 20 || in_time < 3 {
            tokio::time::sleep(Duration::from_millis(5)).await;
            let (load, running) = busy(&counter).await;
            assert_eq!(running, 1, "load {load} ran beside another");
            if std::mem::replace(&mut latest, load) != load {
                let stats = stats(&runtime, "processes::busy");
                assert!(stats.misses <= 1, "a call waited");
                expiries += 1;
                in_time +=
                    u32::from(std::mem::replace(&mut stale_hits, stats.stale_hits) == stale_hits);
            }
        }
        // The process stays until its last load has ended, as the others count on that.
        eventually("the last load", async || runtime.health().refreshes == 0).await;
        return parent.send(&());
    }
    let redis = Redis::start();
    let mut children = four_children(&redis).await;
    let began = std::time::Instant::now();
    signal(&mut children);
    for child in &mut children {
        child.receive::<()>().await;
    }
    // The longest lead leaves a tenth of the shortest freshness between two loads.
    let (loads, most) =
        (redis.query::<u128>(("GET", "loads")), 1 + began.elapsed().as_millis() / 180);
    assert!((21..=most).contains(&loads), "{loads} loads, where {most} fit");
}

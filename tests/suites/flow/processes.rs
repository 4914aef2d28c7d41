//! Stampedes from four real processes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cache_runtime::cached;
use cache_tests::{Child, Parent, Redis, eventually, patient_config};
use futures_util::future::join_all;

use super::support::{Db, Row, stats};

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
    let three_wait = "local key = redis.call('KEYS', 'cache:e/*')[1] \
                      for _, field in ipairs(key and redis.call('HKEYS', key) or {}) do \
                      if field:sub(1, 1) == 'w' then return redis.call('HSTRLEN', key, field) == 48 end end";
    eventually("three processes to wait", async || redis.query(("EVAL", three_wait, 0))).await;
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

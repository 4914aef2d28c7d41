//! Leases on real Redis, held by real processes that are slow, frozen or killed.

use std::time::Duration;

use cache_runtime::{Config, RefreshConfig, Runtime, cached};
use cache_tests::{Child, Parent, Proxy, Redis, Traffic, eventually, finishes, patient_config};

use super::support::{Db, Mood, Row, start_call, waiting_processes};

const HOUR: Duration = Duration::from_hours(1);

#[cached(skip(db), ttl = 600)]
async fn leased(db: &Db, _id: u32) -> Row {
    db.read().await
}

fn with_lease(url: &str, lease: Duration) -> Config {
    patient_config(url).refresh(RefreshConfig::default().lock_timeout(lease))
}

/// The lease on the only entry, as "<owner> <stamp> <end>".
fn lease(redis: &Redis) -> Option<String> {
    let key = redis.keys().into_iter().find(|key| key.starts_with("cache:e/"))?;
    let fields: Vec<String> = redis.query(("HKEYS", &key));
    redis.query(("HGET", &key, fields.iter().find(|field| field.starts_with('l'))?))
}

/// In a child: begins a load of row 1, says so, and ends it when told to.
async fn hold_a_lease(mut parent: Parent) {
    let url: String = parent.receive().await;
    let (runtime, db) =
        (Runtime::new(with_lease(&url, Duration::from_millis(200))).await.unwrap(), Db::new());
    db.hold(1);
    let call = start_call!(runtime, leased(db, 1));
    db.until_loads(1).await;
    parent.send(&());
    parent.receive::<()>().await;
    db.release(1);
    parent.send(&call.await.unwrap().unwrap());
}

#[tokio::test]
async fn a_lease_is_renewed_while_its_load_runs() {
    let (redis, db) = (Redis::start(), Db::new());
    let config = with_lease(&redis.url(), Duration::from_secs(1));
    let (a, b) = (Runtime::new(config.clone()).await.unwrap(), Runtime::new(config).await.unwrap());
    db.hold(1);
    let loader = start_call!(a, leased(db, 1));
    db.until_loads(1).await;
    let waiter = start_call!(b, leased(db, 1));
    let end = || lease(&redis).unwrap().rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    let first_end = end();
    eventually("two leases' time", async || end() >= first_end + 2_000).await;
    db.release(1);
    assert_eq!((loader.await.unwrap(), waiter.await.unwrap()), (Ok(Some(1)), Ok(Some(1))));
    assert_eq!((db.loads(), lease(&redis)), (1, None));
}

#[tokio::test]
async fn a_frozen_holder_neither_overwrites_a_newer_value_nor_frees_anothers_lease() {
    if let Some(parent) = Parent::connect() {
        return hold_a_lease(parent).await;
    }
    for thaws_before_the_fill in [false, true] {
        let (redis, db, mut child) = (Redis::start(), Db::new(), Child::spawn());
        let runtime = Runtime::new(redis.config()).await.unwrap();
        child.ask::<()>(&redis.url()).await;
        child.freeze();
        db.write(2);
        db.hold(1);
        let call = start_call!(runtime, leased(db, 1));
        db.until_loads(1).await;
        let owner = || Some(lease(&redis)?.split(' ').next()?.to_owned());
        let ours = owner().unwrap();
        if !thaws_before_the_fill {
            db.release(1);
            eventually("the fill", async || call.is_finished()).await;
        }
        child.thaw();
        assert_eq!(child.ask::<Option<u64>>(&()).await, Some(1));
        assert_eq!(owner(), thaws_before_the_fill.then_some(ours));
        db.release(1);
        assert_eq!(call.await.unwrap(), Ok(Some(2)));
        let newcomer = Runtime::new(redis.config()).await.unwrap();
        assert_eq!((newcomer.scope(leased(&db, 1)).await, db.loads()), (Ok(Some(2)), 1));
    }
}

#[tokio::test]
async fn a_killed_holder_costs_one_lease_and_no_key_is_left_without_an_expiry() {
    if let Some(parent) = Parent::connect() {
        return hold_a_lease(parent).await;
    }
    let (redis, db, mut child) = (Redis::start(), Db::new(), Child::spawn());
    // With a takeover this late, only the end of the lease can let the call through.
    let late = RefreshConfig::default().takeover_after(Duration::from_hours(1));
    let runtime = Runtime::new(redis.config().refresh(late)).await.unwrap();
    child.ask::<()>(&redis.url()).await;
    child.kill();
    assert_eq!(finishes("the call", runtime.scope(leased(&db, 1))).await, Ok(Some(1)));

    db.set(Mood::Failing);
    for id in 2..1_002 {
        runtime.scope(leased(&db, id)).await.unwrap_err();
    }
    let immortal = "for _, key in ipairs(redis.call('KEYS', '*')) do \
                    if redis.call('PTTL', key) == -1 then return key end end";
    assert_eq!(redis.query::<Option<String>>(("EVAL", immortal, 0)), None);
}

#[tokio::test]
async fn a_lease_whose_grant_was_lost_is_freed_while_the_load_runs() {
    let (redis, db) = (Redis::start(), Db::new());
    let proxy = Proxy::start(&redis);
    proxy.rewrite("return now\n", "return '?'\n");
    let lasting = RefreshConfig::default().lock_timeout(HOUR).takeover_after(HOUR);
    let runtime = Runtime::new(proxy.config().refresh(lasting)).await.unwrap();
    db.hold(1);
    let call = start_call!(runtime, leased(db, 1));
    db.until_loads(1).await;
    assert!(redis.keys().iter().any(|key| key.starts_with("cache:e/")), "Redis ran the claim");
    eventually("the lease is free", async || lease(&redis).is_none()).await;
    db.release(1);
    assert_eq!(call.await.unwrap(), Ok(Some(1)));
}

#[tokio::test]
async fn shutdown_frees_a_running_loads_lease() {
    let (redis, db) = (Redis::start(), Db::new());
    let runtime = Runtime::new(redis.config()).await.unwrap();
    db.hold(1);
    let call = start_call!(runtime, leased(db, 1));
    db.until_loads(1).await;
    assert!(lease(&redis).is_some());
    runtime.shutdown().await;
    assert_eq!(lease(&redis), None);
    db.release(1);
    assert_eq!(call.await.unwrap(), Ok(Some(1)));
}

#[cached(strategy = "logical_expire", skip(db), ttl = "20ms")]
async fn fleeting(db: &Db) -> Row {
    db.read().await
}

#[tokio::test]
async fn a_refresh_that_is_always_one_value_behind_does_not_load_beside_the_lease() {
    let (redis, db) = (Redis::start(), Db::new());
    let (proxy, lease) = (Proxy::start(&redis), Duration::from_mins(1));
    let quick = Runtime::new(with_lease(&redis.url(), lease)).await.unwrap();
    let slow = Runtime::new(with_lease(&proxy.url(), lease)).await.unwrap();
    let begin_load = async |load| {
        db.hold(load);
        let has_begun = async || quick.scope(fleeting(&db)).await.is_ok() && db.loads() >= load;
        eventually("the next load", has_begun).await;
    };
    begin_load(2).await;
    let refreshes =
        async || slow.scope(fleeting(&db)).await.is_ok() && slow.health().refreshes == 1;
    eventually("the slow runtime's refresh", refreshes).await;
    for load in 2..6 {
        eventually("a wait", async || waiting_processes(&redis) == 1 || db.loads() > load).await;
        assert_eq!(db.loads(), load);
        proxy.hold_replies(Traffic::Data);
        db.release(load);
        eventually("the waiter's read", async || proxy.is_holding()).await;
        begin_load(load + 1).await;
        proxy.heal();
    }
}

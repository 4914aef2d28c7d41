//! A server that is not a master is never `Up`.

use std::time::{Duration, Instant};

use cache_runtime::{Config, HotspotConfig, LocalConfig, RedisState, Runtime};
use cache_tests::{Port, Proxy, Redis, eventually};

use super::support::{
    COPIED, IN_REDIS, copied_row, join, redis_rows, until_nothing_is_owed, until_redis_is,
};
use crate::flow::support::{Db, pass};

/// The promised 2 s, and as much again for a loaded machine.
const IN_TIME: Duration = Duration::from_secs(4);
const WRITABLE: &str = "replica-read-only no";

fn demote(redis: &Redis, master: u16) {
    redis.run(&["REPLICAOF", "127.0.0.1", &master.to_string()]);
}

fn promote(redis: &Redis) {
    redis.run(&["REPLICAOF", "NO", "ONE"]);
}

/// Leaves a process that has only hits no other reason to talk to Redis.
fn quiet(config: Config) -> Config {
    let local = LocalConfig::default().max_age(Duration::from_hours(1));
    config.hotspot(HotspotConfig::default().enabled(false)).local(local)
}

/// Watches several attempts to reconnect.
async fn stays_down(runtime: &Runtime) {
    for _ in 0..150 {
        assert_eq!(runtime.health().redis, RedisState::Down);
        pass(10).await;
    }
}

async fn a_reader_follows_a_failover_behind_one_url(lines: &[&str]) {
    let (old, new, db) = (Redis::start_with(lines), Redis::start(), Db::new());
    let proxy = Proxy::start(&old);
    let reader = join(quiet(proxy.config())).await;
    let row = async || reader.scope(copied_row(&db, 0)).await.unwrap();
    assert_eq!(row().await, Some(1));
    demote(&new, old.port());
    let is_in_step = async || new.info("master_link_status") == Some("up".to_owned());
    eventually("the replica has the value", is_in_step).await;

    promote(&new);
    proxy.redirect(&new);
    db.write(2);
    // A late write forces a full resync, in which the old master does not pass the message on.
    old.run(&["SET", "late", "1"]);
    join(new.config()).await.invalidate(COPIED, (0,)).await.unwrap();
    demote(&old, new.port());
    let demoted = Instant::now();
    eventually("the copy is dropped", async || {
        let waited = demoted.elapsed();
        let is_new = row().await == Some(2);
        assert!(is_new || waited < IN_TIME, "the old value, as {:?}", reader.health().redis);
        is_new
    })
    .await;
}

#[tokio::test]
async fn a_process_that_only_reads_notices_a_demotion() {
    a_reader_follows_a_failover_behind_one_url(&[]).await;
}

#[tokio::test]
async fn it_does_so_too_if_the_old_master_still_takes_writes() {
    a_reader_follows_a_failover_behind_one_url(&[WRITABLE]).await;
}

#[tokio::test]
async fn a_writable_replica_fails_init() {
    let (redis, nobody) = (Redis::start_with(&[WRITABLE]), Port::reserve());
    demote(&redis, nobody.number());
    for is_required in [true, false] {
        let config = redis.config().require_redis(is_required);
        let error = Runtime::new(config).await.map(drop).unwrap_err().to_string();
        assert!(error.contains("replica"), "{error}");
    }
}

#[tokio::test]
async fn a_master_that_becomes_a_writable_replica_is_down_until_its_promotion() {
    let (redis, nobody, db) = (Redis::start_with(&[WRITABLE]), Port::reserve(), Db::new());
    let runtime = join(quiet(redis.config())).await;
    redis_rows(&runtime, &db, 0..1).await;
    demote(&redis, nobody.number());
    until_redis_is(RedisState::Down, &runtime).await;
    db.write(2);
    runtime.invalidate(IN_REDIS, (0,)).await.unwrap_err();
    stays_down(&runtime).await;
    promote(&redis);
    until_nothing_is_owed(&runtime).await;
    assert_eq!(redis_rows(&join(redis.config()).await, &db, 0..1).await, [2]);
}

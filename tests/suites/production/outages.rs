//! A single Redis that is dead, frozen, full, read-only or cut off.

use std::time::Duration;

use cache_runtime::{Error, RedisFault, RedisState, cached};
use cache_tests::{Child, Logs, Parent, Proxy, Redis, Traffic, eventually, finishes};
use futures_util::future::join_all;

use super::{Member, Origin, SHORT_TIMEOUT, sharing_works, text, text_of, write};
use crate::strain::support::in_own_process;

/// Were each of these calls to wait for `redis_timeout`, they would not finish.
async fn calls_go_on(member: &Member) {
    member.sees_redis(RedisState::Down).await;
    let (loads, number) = (member.origin.loads(), fastrand::u64(..));
    member.origin.write(number);
    finishes("a run of calls", async {
        for key in 0..100 {
            let key = format!("during {number} {key}");
            assert_eq!(join_all((0..20).map(|_| member.row(&key))).await, [number; 20]);
            assert_eq!(member.row(&key).await, number);
        }
    })
    .await;
    assert_eq!(member.origin.loads() - loads, 100, "each key is loaded once");
}

#[tokio::test]
async fn starts_without_redis_if_allowed_and_shares_once_it_is_there() {
    let mut redis = Redis::start();
    redis.kill();
    let (a, b) = Member::pair(redis.config().require_redis(false)).await;
    assert_eq!(a.runtime.health().redis, RedisState::Down);
    calls_go_on(&a).await;
    redis.restart();
    sharing_works(&a, &b).await;
}

#[tokio::test]
async fn a_killed_redis_fails_no_call_and_logs_two_lines() {
    let (mut redis, logs) = (Redis::start(), Logs::capture());
    let a = Member::join(redis.config()).await;
    a.row("before").await;
    redis.kill();
    calls_go_on(&a).await;
    assert_eq!(a.row("before").await, 0, "the copy is still served");
    redis.restart();
    sharing_works(&a, &Member::join(redis.config()).await).await;
    assert_eq!(logs.containing(&["WARN", &redis.address()]).len(), 1);
    assert_eq!(logs.containing(&["INFO", &redis.address(), "is back"]).len(), 1);
}

#[tokio::test]
async fn a_frozen_redis_fails_no_call() {
    let redis = Redis::start();
    let (a, b) = Member::pair(redis.config().redis_timeout(SHORT_TIMEOUT)).await;
    sharing_works(&a, &b).await;
    redis.freeze();
    a.origin.write(7);
    let loads = a.origin.loads();
    let callers = join_all((0..50).map(|_| a.row("first")));
    assert_eq!(finishes("the first call", callers).await, [7; 50]);
    assert_eq!(a.origin.loads() - loads, 1);
    calls_go_on(&a).await;
    redis.thaw();
    sharing_works(&a, &b).await;
}

#[tokio::test]
async fn a_redis_that_has_paused_its_writers_is_an_outage() {
    let redis = Redis::start();
    let (a, b) = Member::pair(redis.config().redis_timeout(SHORT_TIMEOUT)).await;
    redis.run(&["CLIENT", "PAUSE", "600000", "WRITE"]);
    finishes("the first call", a.row("first")).await;
    calls_go_on(&a).await;
    redis.run(&["CLIENT", "UNPAUSE"]);
    sharing_works(&a, &b).await;
}

#[tokio::test]
async fn a_full_redis_still_serves_and_invalidates() {
    let redis = Redis::start();
    let (a, b) = Member::pair(redis.config()).await;
    a.remote("stored").await;
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    write([&a, &b], 1);
    assert_eq!(b.remote("stored").await, 0);
    assert_eq!(join_all((0..20).map(|_| b.row("new"))).await, [1; 20]);
    assert_eq!(b.origin.loads(), 1);
    a.invalidate_remote("stored").await.unwrap();
    assert_eq!(b.remote("stored").await, 1);
    let late = Member::join(redis.config()).await;
    assert_eq!(late.runtime.health().redis, RedisState::Up);
    redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
    sharing_works(&a, &late).await;
}

#[tokio::test]
async fn a_read_only_redis_gets_its_invalidations_later() {
    let (redis, nobody) = (Redis::start(), cache_tests::Port::reserve());
    let (a, b) = Member::pair(redis.config()).await;
    a.remote("key").await;
    redis.run(&["REPLICAOF", "127.0.0.1", &nobody.number().to_string()]);
    write([&a, &b], 1);
    assert_eq!(a.invalidate_remote("key").await, Err(Error::Redis(RedisFault::ReadOnly)));
    assert_eq!(a.remote("key").await, 1);
    calls_go_on(&a).await;
    redis.run(&["REPLICAOF", "NO", "ONE"]);
    a.owes_nothing().await;
    assert_eq!(b.remote("key").await, 1);
}

#[tokio::test]
async fn a_demoted_server_is_left_for_the_one_that_its_name_now_points_to() {
    let (old, new) = (Redis::start(), Redis::start());
    let proxy = Proxy::start(&old);
    let a = Member::join(proxy.config()).await;
    a.row("before").await;
    old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
    proxy.redirect(&new);
    sharing_works(&a, &Member::join(new.config()).await).await;
}

#[tokio::test]
async fn flushed_keys_and_scripts_are_made_again() {
    let redis = Redis::start();
    let (a, b) = Member::pair(redis.config()).await;
    sharing_works(&a, &b).await;
    redis.run(&["SCRIPT", "FLUSH"]);
    a.invalidate_remote("key").await.unwrap();
    redis.run(&["SCRIPT", "FLUSH"]);
    redis.run(&["FLUSHALL"]);
    a.origin.write(5);
    assert_eq!([a.remote("key").await, b.remote("key").await], [5, 5]);
}

#[tokio::test]
async fn an_invalidation_in_an_outage_holds_here_and_is_replayed() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let a = Member::join(proxy.config().redis_timeout(SHORT_TIMEOUT)).await;
    let b = Member::join(redis.config()).await;
    for member in [&a, &b] {
        assert_eq!([member.row("key").await, member.remote("key").await], [0, 0]);
    }
    proxy.partition(Traffic::All);
    write([&a, &b], 1);
    assert!(matches!(a.invalidate_row("key").await, Err(Error::Redis(_))));
    assert!(matches!(a.invalidate_remote("key").await, Err(Error::Redis(_))));
    assert_eq!(a.runtime.health().pending_invalidations, 2);
    assert_eq!(a.row("key").await, 1);

    proxy.heal();
    eventually("the others have it too", async || {
        assert_eq!([a.row("key").await, a.remote("key").await], [1, 1]);
        b.row("key").await == 1 && b.remote("key").await == 1
    })
    .await;
    a.owes_nothing().await;
}

#[tokio::test]
async fn a_full_replay_queue_collapses_into_clear() {
    in_own_process(overflow_and_replay()).await;
}

async fn overflow_and_replay() {
    let mut redis = Redis::start();
    let a = Member::join(redis.config()).await;
    a.remote("last").await;
    redis.run(&["SAVE"]);
    redis.kill();
    a.sees_redis(RedisState::Down).await;
    let keys = (0..502_000).map(|key| (key.to_string(),));
    a.runtime.invalidate_many("production.remote", keys).await.unwrap_err();
    a.invalidate_remote("last").await.unwrap_err();
    assert!(a.runtime.health().pending_invalidations <= 500_001);
    redis.restart();
    // In steps, since the limit on a wait is there to catch a hang, and not a slow machine.
    for left in (0..10).rev().map(|step| step * 50_000) {
        let has_come_so_far = async || a.runtime.health().pending_invalidations <= left;
        eventually("the replay goes on", has_come_so_far).await;
    }
    // It joins late, so that it need not hear the whole replay.
    let b = Member::join(redis.config()).await;
    b.origin.write(1);
    assert_eq!(b.remote("last").await, 1);
}

#[tokio::test]
async fn a_restart_from_an_old_snapshot_revives_nothing() {
    let mut redis = Redis::start();
    let (a, b) = Member::pair(redis.config()).await;
    a.remote("by key").await;
    a.row("by tag").await;
    redis.run(&["SAVE"]);
    write([&a, &b], 1);
    a.invalidate_remote("by key").await.unwrap();
    a.runtime.invalidate_tag("rows").await.unwrap();
    redis.restart();
    let late = Member::join(redis.config()).await;
    late.origin.write(1);
    eventually("the invalidations are replayed", async || {
        assert_eq!([a.remote("by key").await, a.row("by tag").await], [1, 1]);
        late.remote("by key").await == 1 && late.row("by tag").await == 1
    })
    .await;
}

#[tokio::test]
async fn a_reply_that_was_held_across_an_invalidation_is_not_kept() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let (a, b) = (Member::join(redis.config()).await, Member::join(proxy.config()).await);
    a.row("key").await;
    b.row("witness").await;
    let copies = || b.runtime.stats().function("production.row").unwrap().entries;
    proxy.hold_replies(Traffic::Data);
    let meanwhile = async {
        eventually("the reply is held", async || proxy.is_holding()).await;
        write([&a, &b], 1);
        a.invalidate_row("key").await.unwrap();
        a.invalidate_row("witness").await.unwrap();
        eventually("both invalidations have arrived", async || copies() == 0).await;
        tokio::join!(biased; b.row("key"), async { proxy.heal() }).0
    };
    let (_, joined_later) = tokio::join!(b.row("key"), meanwhile);
    assert_eq!([joined_later, b.row("key").await], [1, 1]);
}

#[tokio::test]
async fn copies_are_rechecked_without_a_load_after_the_subscription_was_closed() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let (a, b) = (Member::join(redis.config()).await, Member::join(proxy.config()).await);
    for key in ["changed", "unchanged"] {
        a.row(key).await;
        b.row(key).await;
    }
    proxy.silence(Traffic::Subscriptions);
    write([&a, &b], 1);
    a.invalidate_row("changed").await.unwrap();
    proxy.close(Traffic::Subscriptions);
    eventually("the copy is dropped", async || b.row("changed").await == 1).await;
    assert_eq!(b.row("unchanged").await, 0);
    assert_eq!(b.origin.loads(), 1);
}

#[tokio::test]
async fn a_copy_is_still_checked_if_the_connection_closes_under_the_check() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let (a, b) = (Member::join(redis.config()).await, Member::join(proxy.config()).await);
    b.row("key").await;
    b.row("witness").await;
    proxy.silence(Traffic::Subscriptions);
    write([&a, &b], 1);
    for key in ["key", "witness"] {
        a.invalidate_row(key).await.unwrap();
    }
    a.row("witness").await;
    proxy.close(Traffic::Subscriptions);
    eventually("copies are in doubt", async || b.row("witness").await == 1).await;

    proxy.hold_replies(Traffic::Data);
    let close = async {
        eventually("the check is on its way", async || proxy.is_holding()).await;
        proxy.close(Traffic::Data);
        proxy.heal();
    };
    assert_eq!(tokio::join!(b.row("key"), close).0, 1);
}

#[tokio::test]
async fn a_copy_is_trusted_for_two_seconds_of_a_silent_subscription() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let (a, b) = (Member::join(redis.config()).await, Member::join(proxy.config()).await);
    b.row("key").await;
    proxy.partition(Traffic::Subscriptions);
    write([&a, &b], 1);
    a.invalidate_row("key").await.unwrap();
    tokio::time::sleep(Duration::from_millis(2050)).await;
    assert_eq!(b.row("key").await, 1);
}

#[tokio::test]
async fn each_kind_of_half_open_connection_is_replaced() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let a = Member::join(redis.config()).await;
    let b = Member::join(proxy.config().redis_timeout(SHORT_TIMEOUT)).await;
    for traffic in [Traffic::Data, Traffic::Subscriptions, Traffic::Heartbeats] {
        sharing_works(&a, &b).await;
        eventually("one is open", async || proxy.connections(traffic) > 0).await;
        proxy.silence(traffic);
        eventually("it is replaced", async || {
            b.remote("key").await;
            proxy.silenced() == 0 && proxy.connections(traffic) > 0
        })
        .await;
    }
    sharing_works(&a, &b).await;
}

#[tokio::test]
async fn closed_connections_are_no_outage() {
    let (redis, logs) = (Redis::start(), Logs::capture());
    let (a, b) = Member::pair(redis.config()).await;
    for kind in ["normal", "pubsub"] {
        sharing_works(&a, &b).await;
        redis.run(&["CLIENT", "KILL", "TYPE", kind]);
    }
    sharing_works(&a, &b).await;
    assert_eq!(logs.containing(&["WARN", &redis.address()]), [""; 0]);
}

#[tokio::test]
async fn a_large_value_on_a_slow_link_is_no_outage() {
    const LENGTH: usize = 900_000;
    let (redis, logs) = (Redis::start(), Logs::capture());
    let proxy = Proxy::start(&redis);
    let (a, b) = Member::pair(proxy.config().redis_timeout(SHORT_TIMEOUT)).await;
    proxy.throttle(200_000);
    for member in [&a, &b] {
        assert!(member.runtime.scope(text(&member.origin, LENGTH)).await == text_of(LENGTH));
    }
    assert_eq!([a.origin.loads(), b.origin.loads()], [1, 0]);
    assert_eq!(logs.containing(&["WARN", &proxy.address()]), [""; 0]);
}

#[tokio::test]
async fn a_process_that_stalls_does_not_blame_redis() {
    if let Some(mut parent) = Parent::connect() {
        let (url, logs): (String, _) = (parent.receive().await, Logs::capture());
        let member =
            Member::join(cache_runtime::Config::redis(url).redis_timeout(SHORT_TIMEOUT)).await;
        loop {
            let value = member.remote("key").await;
            parent.send(&(value, member.origin.loads(), logs.containing(&["WARN"]).len()));
            parent.receive::<()>().await;
        }
    }
    let redis = Redis::start();
    let (proxy, mut child) = (Proxy::start(&redis), Child::spawn());
    assert_eq!(child.ask::<[u64; 3]>(&proxy.url()).await, [0, 1, 0]);
    proxy.hold_replies(Traffic::All);
    child.send(&());
    eventually("a reply is held", async || proxy.is_holding()).await;
    child.freeze();
    proxy.heal();
    tokio::time::sleep(2 * SHORT_TIMEOUT).await;
    child.thaw();
    assert_eq!(child.receive::<[u64; 3]>().await, [0, 1, 0]);
    assert_eq!(child.ask::<[u64; 3]>(&()).await, [0, 1, 0]);
}

#[cached(name = "production.lagging", ttl = "1h", skip(replica))]
async fn lagging(replica: &Origin) -> u64 {
    replica.load().await
}

#[tokio::test]
async fn an_invalidation_is_repeated_for_a_lagging_replica() {
    let redis = Redis::start();
    let repeating = redis.config().invalidate_again_after(Duration::from_hours(1));
    let a = Member::join(repeating.shutdown_grace(Duration::from_millis(100))).await;
    let b = Member::join(redis.config()).await;
    a.runtime.invalidate("production.lagging", ()).await.unwrap();
    assert_eq!(b.runtime.scope(lagging(&b.origin)).await, 0);
    b.origin.write(1);
    assert_eq!(a.runtime.health().pending_invalidations, 1);
    // Shutting down sends the repeat early, at the end of the grace.
    a.runtime.shutdown().await;
    eventually("it is repeated", async || b.runtime.scope(lagging(&b.origin)).await == 1).await;
}

//! What each path costs Redis, counted rather than timed.

use std::future::poll_fn;
use std::pin::pin;

use cache_runtime::{Runtime, cached};
use cache_tests::{Proxy, Redis, Traffic, eventually, finishes};
use futures_util::future::join_all;
use tokio::sync::watch;

#[cached(ttl = "1h", entry = plain_entry)]
async fn plain(id: u64) -> u64 {
    id
}

#[cached(ttl = "1h", tags("all", ("parity", id % 2)))]
async fn tagged(id: u64) -> u64 {
    id
}

/// Each function's first calls make its tokens, and send the scripts' source.
async fn broken_in(redis: &Redis) -> Runtime {
    let runtime = Runtime::new(redis.config()).await.unwrap();
    let first_calls = async {
        join_all([tagged(0), tagged(1)]).await;
        plain(0).await;
        plain_entry(0).invalidate().await.unwrap();
    };
    runtime.scope(first_calls).await;
    runtime
}

/// How often `call` has to wait. With a body that does not, each wait is one round trip.
async fn round_trips(runtime: &Runtime, call: impl Future + Send + 'static) -> usize {
    let counted = async {
        let (mut call, mut waits) = (pin!(call), 0);
        poll_fn(|context| {
            let polled = call.as_mut().poll(context).map(drop);
            waits += usize::from(polled.is_pending());
            polled
        })
        .await;
        waits
    };
    finishes("the call", tokio::spawn(runtime.scope(counted))).await.unwrap()
}

#[tokio::test]
async fn a_miss_takes_three_round_trips_a_redis_hit_one_and_a_local_hit_none() {
    let redis = Redis::start();
    let (first, second) = (broken_in(&redis).await, broken_in(&redis).await);
    for (runtime, expected) in [(&first, 3), (&second, 1), (&first, 0), (&second, 0)] {
        assert_eq!(round_trips(runtime, plain(7)).await, expected);
        assert_eq!(round_trips(runtime, tagged(7)).await, expected);
    }
    assert_eq!(round_trips(&first, plain_entry(7).invalidate()).await, 1);
}

#[tokio::test]
async fn while_a_function_mostly_misses_a_miss_takes_two_round_trips_and_a_hit_still_one() {
    let redis = Redis::start();
    let (first, second) = (broken_in(&redis).await, broken_in(&redis).await);
    for id in 1..=40 {
        first.scope(plain(id)).await;
    }
    assert_eq!(round_trips(&first, plain(41)).await, 2);
    second.scope(plain(42)).await;
    assert_eq!(round_trips(&first, plain(42)).await, 1);
    let counts = first.stats().function("costs::plain").map(|it| (it.loads, it.redis_hits));
    assert_eq!(counts, Some((42, 1)));

    // The claim that goes with the read has the token from before `clear`.
    second.clear("costs::plain").await.unwrap();
    second.scope(plain(0)).await;
    first.scope(plain(43)).await;
    assert_eq!(round_trips(&second, plain(43)).await, 1);
}

#[tokio::test]
async fn set_takes_two_round_trips_and_leaves_one_field() {
    let redis = Redis::start();
    let (first, second) = (broken_in(&redis).await, broken_in(&redis).await);
    second.scope(plain(7)).await;
    assert_eq!(round_trips(&first, plain_entry(7).set(70)).await, 2);
    assert_eq!(first.scope(plain(7)).await, 70);
    eventually("the other process has heard", async || second.scope(plain(7)).await == 70).await;
    let hash = redis.keys().into_iter().find(|key| key.ends_with("plain/7")).unwrap();
    assert_eq!(redis.query::<u64>(("HLEN", hash)), 1);
}

#[cached(ttl = "1h", batch(ids))]
async fn listed(ids: Vec<u64>) -> std::collections::HashMap<u64, u64> {
    ids.into_iter().map(|id| (id, id)).collect()
}

#[tokio::test]
async fn a_batch_of_a_hundred_takes_the_round_trips_of_one_key() {
    let redis = Redis::start();
    let (first, second) = (broken_in(&redis).await, broken_in(&redis).await);
    first.scope(listed(vec![0])).await;
    for (runtime, expected) in [(&first, 3), (&second, 1), (&first, 0)] {
        assert_eq!(round_trips(runtime, listed((1..=100).collect())).await, expected);
    }
}

#[tokio::test]
async fn redis_hits_run_no_script_and_share_the_read_of_their_token() {
    let redis = Redis::start();
    let (writer, reader) = (broken_in(&redis).await, broken_in(&redis).await);
    writer.scope(join_all((1..=20).map(plain))).await;
    let mut monitor = redis.monitor();
    reader.scope(join_all((1..=20).map(plain))).await;
    let mut commands = monitor.commands();
    commands.sort();
    assert_eq!(commands, [&["GET"][..], &["HGET"; 20]].concat());
}

#[cached(ttl = "1h", skip(gate))]
async fn gated(mut gate: watch::Receiver<bool>, id: u64) -> u64 {
    gate.wait_for(|&is_open| is_open).await.unwrap();
    id
}

#[tokio::test]
async fn a_stampede_costs_a_few_commands_for_each_process_however_many_callers_wait() {
    const PROCESSES: usize = 4;
    let redis = Redis::start();
    let (opener, gate) = watch::channel(true);
    let mut fleet = Vec::new();
    for _ in 0..PROCESSES {
        // So long a lease needs no renewal, however slow the test is.
        let lease = cache_runtime::RefreshConfig::default().lock_timeout(cache_tests::PATIENCE);
        let lease = lease.takeover_after(cache_tests::PATIENCE);
        fleet.push(Runtime::new(redis.config().refresh(lease)).await.unwrap());
    }
    fleet[0].scope(gated(gate.clone(), 0)).await;

    opener.send_replace(false);
    let mut monitor = redis.monitor();
    let call =
        |number: usize| tokio::spawn(fleet[number % PROCESSES].scope(gated(gate.clone(), 1)));
    let callers: Vec<_> = (0..2_000).map(call).collect();
    let mut commands = Vec::new();
    eventually("every process has read and claimed", async || {
        commands.extend(monitor.commands());
        commands.len() >= 3 * PROCESSES
    })
    .await;
    opener.send_replace(true);
    finishes("the callers", join_all(callers)).await;

    // A read is two commands and a claim one. Then one process stores and the others read again.
    commands.extend(monitor.commands());
    assert_eq!(commands.len(), 5 * PROCESSES, "{commands:?}");
}

#[tokio::test]
async fn concurrent_invalidations_are_sent_without_waiting_for_each_other() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let runtime = Runtime::new(proxy.config()).await.unwrap();
    runtime.scope(join_all((0..=100).map(plain))).await;
    runtime.scope(plain_entry(0).invalidate()).await.unwrap();
    let entries = || redis.keys().iter().filter(|key| key.starts_with("cache:e/")).count();
    assert_eq!(entries(), 100);

    proxy.hold_replies(Traffic::Data);
    let sent =
        tokio::spawn(runtime.scope(join_all((1..=100).map(|id| plain_entry(id).invalidate()))));
    eventually("all to arrive before any reply", async || entries() == 0).await;
    proxy.heal();
    assert!(sent.await.unwrap().iter().all(Result::is_ok));
}

//! A cluster of three masters, through resharding and failover.

use cache_runtime::{Entry, RedisState, RedisTarget};
use cache_tests::{Cluster, Logs, Redis, eventually, finishes, patient_config};
use futures_util::future::join_all;

use super::{Member, SHORT_TIMEOUT, assert_says, refusal, row_entry, sharing_works, write};
use crate::flow::support::Db;
use crate::strain::support::{join, process_row};

fn awkward_keys() -> Vec<String> {
    let key = |number: usize| {
        ["{same}#", "{#", "#}", "{}#", "#"][number % 5].replace('#', &number.to_string())
    };
    (0..1000).map(key).collect()
}

/// The slot of the one Redis key whose name holds `text`.
fn slot_of(cluster: &Cluster, text: &str) -> u16 {
    let names = cluster.nodes.iter().flat_map(Redis::keys);
    cluster.slot(&names.into_iter().find(|name| name.contains(text)).unwrap())
}

#[tokio::test]
async fn every_operation_works_and_the_keys_spread() {
    let cluster = Cluster::start().await;
    let (a, b) = Member::pair(patient_config(RedisTarget::cluster([cluster.nodes[0].url()]))).await;
    let keys = awkward_keys();
    let rows = async |member: &Member| join_all(keys.iter().map(|key| member.row(key))).await;
    let all_become = async |number| {
        assert_eq!(rows(&a).await, [number; 1000]);
        eventually("the other has them too", async || rows(&b).await == [number; 1000]).await;
    };
    all_become(0).await;
    assert_eq!([a.origin.loads(), b.origin.loads()], [1000, 0]);
    for node in &cluster.nodes {
        let braced = node.keys().iter().filter(|name| name.contains("same")).count();
        assert!(node.keys().len() > 250 && braced > 30, "{braced} of {}", node.keys().len());
    }

    let entries = || keys.iter().map(|key| row_entry(&a.origin, key));
    let all_ok = |results: Vec<Result<(), _>>| assert_eq!(results, vec![Ok(()); 1000]);
    write([&a, &b], 1);
    all_ok(a.runtime.scope(join_all(entries().map(|it| it.invalidate()))).await);
    all_become(1).await;
    write([&a, &b], 2);
    all_ok(a.runtime.scope(join_all(entries().map(|it| it.expire()))).await);
    all_become(2).await;
    all_ok(a.runtime.scope(join_all(entries().map(|it| it.set(3)))).await);
    all_become(3).await;
    write([&a, &b], 4);
    assert_eq!(a.runtime.scope(join_all(entries().map(Entry::refresh))).await, [4; 1000]);
    all_become(4).await;
    write([&a, &b], 5);
    a.runtime.invalidate_tag("rows").await.unwrap();
    all_become(5).await;
    write([&a, &b], 6);
    a.runtime.clear("production.row").await.unwrap();
    all_become(6).await;
}

#[tokio::test]
async fn values_and_invalidations_follow_a_moving_slot() {
    let cluster = Cluster::start().await;
    let (a, b) = Member::pair(patient_config(cluster.target())).await;
    let mut number = 0;
    let mut round_works = async || {
        assert_eq!(a.remote("moving").await, number);
        assert_eq!(b.remote("moving").await, number);
        number += 1;
        a.origin.write(number);
        b.invalidate_remote("moving").await.unwrap();
        assert_eq!([a.remote("moving").await, b.remote("moving").await], [number; 2]);
        assert_eq!([a.origin.loads(), b.origin.loads()], [number + 1, 0]);
    };
    round_works().await;
    // The entry's slot, and then that of its function's token.
    for name in ["moving", ":c/"] {
        let slot = slot_of(&cluster, name);
        let migration = cluster.begin_migration(slot, (cluster.owner(slot).unwrap() + 1) % 3);
        round_works().await;
        migration.move_keys();
        round_works().await;
        migration.finish();
        round_works().await;
    }
}

#[tokio::test]
async fn a_frozen_shard_does_not_stop_the_others() {
    let (cluster, logs) = (Cluster::start().await, Logs::capture());
    let (a, b) = Member::pair(patient_config(cluster.target()).redis_timeout(SHORT_TIMEOUT)).await;
    let keys: Vec<_> = (0..150).map(|key| format!("key{key}x")).collect();
    join_all(keys.iter().map(|key| a.remote(key))).await;
    let lost = &cluster.nodes[(cluster.owner(slot_of(&cluster, ":c/")).unwrap() + 1) % 3];
    let names = lost.keys();
    let is_lost = |key: &String| names.iter().any(|name| name.contains(key));
    lost.freeze();

    b.origin.write(1);
    finishes("a run of calls", async {
        for key in &keys {
            assert_eq!(b.remote(key).await, u64::from(is_lost(key)));
            assert_eq!(b.invalidate_remote(key).await.is_err(), is_lost(key));
        }
    })
    .await;
    assert_eq!(b.runtime.health().redis, RedisState::Up);
    assert!(!logs.containing(&["WARN", &format!("server=\"{}\"", lost.address())]).is_empty());
    lost.thaw();
    b.owes_nothing().await;
    a.origin.write(1);
    assert_eq!(join_all(keys.iter().map(|key| a.remote(key))).await, [1; 150]);
}

#[tokio::test]
async fn an_invalidation_that_a_crashed_master_took_is_replayed() {
    let mut cluster = Cluster::start_with_replicas().await;
    let (a, b) = Member::pair(patient_config(cluster.target())).await;
    a.remote("lost").await;
    let master = cluster.owner(slot_of(&cluster, "lost")).unwrap();
    let replica = &cluster.nodes[master + 3];
    let has_it = || replica.keys() == cluster.nodes[master].keys();
    eventually("the replica has the value", async || has_it()).await;
    // The replica cannot log in again, so it misses what follows.
    replica.run(&["CONFIG", "SET", "masterauth", "wrong"]);
    cluster.nodes[master].run(&["CLIENT", "KILL", "TYPE", "replica"]);
    write([&a, &b], 1);
    a.invalidate_remote("lost").await.unwrap();
    cluster.nodes[master].kill();

    let replica = &cluster.nodes[master + 3];
    eventually("the new master has the invalidation", async || {
        !replica.keys().iter().any(|name| name.contains("lost"))
    })
    .await;
    assert_eq!([a.remote("lost").await, b.remote("lost").await], [1, 1]);
    sharing_works(&a, &b).await;
}

#[tokio::test]
async fn a_planned_failover_keeps_the_values() {
    let cluster = Cluster::start_with_replicas().await;
    let (a, b) = Member::pair(patient_config(cluster.target())).await;
    let keys = awkward_keys();
    join_all(keys.iter().map(|key| a.remote(key))).await;
    cluster.fail_over(3).await;
    b.origin.write(1);
    eventually("every value is found", async || {
        join_all(keys.iter().map(|key| b.remote(key))).await == [0; 1000]
    })
    .await;
    sharing_works(&a, &b).await;
}

#[tokio::test]
async fn start_up_needs_one_living_seed_and_the_cluster_form() {
    let mut cluster = Cluster::start().await;
    assert_says(&refusal(cluster.nodes[0].config()).await, "{ cluster = ");
    cluster.nodes[0].kill();
    let member = Member::join(patient_config(cluster.target())).await;
    assert_eq!(member.runtime.health().redis, RedisState::Up);
    cluster.nodes.iter_mut().for_each(Redis::kill);
    member.sees_redis(RedisState::Down).await;

    let (a, b) = Member::pair(patient_config(cluster.target()).require_redis(false)).await;
    cluster.nodes.iter_mut().for_each(Redis::restart);
    sharing_works(&a, &b).await;
    sharing_works(&a, &member).await;
}

#[tokio::test]
async fn a_bus_that_loses_messages_is_a_gap() {
    let (cluster, db) = (Cluster::start().await, Db::new());
    let member = join(patient_config(cluster.target())).await;
    member.scope(process_row(&db, 1)).await.unwrap();

    // A node sends messages only to those that it knows. All of them still answer the process.
    let has_subscription =
        |node: &&Redis| !node.query::<Vec<String>>(("PUBSUB", "CHANNELS")).is_empty();
    let subscribed = cluster.nodes.iter().find(has_subscription).unwrap();
    let other = cluster.nodes.iter().find(|node| !has_subscription(node)).unwrap();
    // Or it would learn of the quarrel from the map of slots.
    cluster.nodes.iter().for_each(|node| node.run(&["ACL", "SETUSER", "default", "-cluster"]));
    let subscriptions = || subscribed.command_counts()["subscribe"];
    let before = subscriptions();
    other.run(&["CLUSTER", "FORGET", &subscribed.query::<String>(("CLUSTER", "MYID"))]);
    db.write(2);
    let is_dropped = async || member.scope(process_row(&db, 1)).await == Ok(Some(2));
    eventually("the copy is no longer trusted", is_dropped).await;
    assert_eq!(subscriptions(), before, "a new subscription would be a gap by itself");
}

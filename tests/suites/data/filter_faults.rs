//! The filter at full size, and when Redis loses, refuses or mangles it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use cache_runtime::testing::{self, Fleet};
use cache_runtime::{Config, Error, Runtime, cached};
use cache_tests::{Cluster, Redis, Sentinels, eventually};
use futures_util::{StreamExt, stream};

use super::support::{ITEM, ITEM_FILTER, PausedBuild, Table, build, insert, is_denied, item};
use crate::flow::support::pass;

const MILLION: u64 = 1_000_000;

#[cached(skip(table), bloom(items = 1_000_000))]
async fn one_of_a_million(table: &Table, id: u64) -> Option<u64> {
    table.read(id)
}

async fn join(config: Config) -> Runtime {
    Runtime::new(config).await.unwrap()
}

fn on(target: cache_runtime::RedisTarget) -> Config {
    cache_tests::patient_config(target)
}

/// Waits out the time after an outage in which nothing is denied.
async fn until_denying(runtime: &Runtime) {
    let mut ids = 1 << 40..;
    eventually("keys are denied", async || is_denied(runtime, ids.next().unwrap()).await).await;
}

#[tokio::test]
async fn of_a_million_absent_keys_at_most_150_reach_the_origin() {
    let (runtime, table) = (testing::runtime(), Table::default());
    let _entered = runtime.enter();
    runtime.build_filter("one_of_a_million", stream::iter(0..MILLION)).await.unwrap();
    for id in MILLION..2 * MILLION {
        one_of_a_million(&table, id).await;
    }
    println!("{} absent keys reached the origin", table.loads());
    assert!(table.loads() <= 150);
}

#[tokio::test]
async fn a_million_keys_take_three_commands_and_under_three_mebibytes() {
    let (redis, table) = (Redis::start(), Table::default());
    let (runtime, alone) = (join(redis.config()).await, testing::runtime());
    let mut monitor = redis.monitor();
    runtime.build_filter("one_of_a_million", stream::iter(0..MILLION)).await.unwrap();
    assert_eq!(monitor.commands().len(), 3);
    drop(monitor);

    let [key, _catalog] = &redis.keys()[..] else { panic!("the filter is one key") };
    let bytes: u64 = redis.query(("MEMORY", "USAGE", key));
    println!("the filter takes {bytes} bytes");
    assert!(bytes < 3 << 20);
    assert!(redis.query::<i64>(("TTL", key)) > 29 * 86_400);

    // Redis reads the bits as the process does, so the rate above holds here too.
    alone.build_filter("one_of_a_million", stream::iter(0..MILLION)).await.unwrap();
    let loads = async |runtime: &Runtime| {
        let before = table.loads();
        let call = |id| runtime.scope(one_of_a_million(&table, id));
        stream::iter(MILLION - 1000..MILLION + 20_000).map(call).buffered(256).count().await;
        table.loads() - before
    };
    let in_redis = loads(&runtime).await;
    assert!((1000..1020).contains(&in_redis));
    assert_eq!(in_redis, loads(&alone).await);
}

#[tokio::test]
async fn a_denial_adds_one_plain_read_and_use_renews_the_filter() {
    let redis = Redis::start();
    let runtime = join(redis.config()).await;
    build(&runtime, 0..10).await;
    redis.run(&["EXPIRE", ITEM_FILTER, "1000"]);
    assert!(is_denied(&runtime, 20).await);
    assert!(redis.query::<i64>(("TTL", ITEM_FILTER)) > 29 * 86_400);

    let mut monitor = redis.monitor();
    assert!(is_denied(&runtime, 21).await);
    let mut commands = monitor.commands();
    commands.retain(|name| !["HGET", "GET"].contains(&name.as_str()));
    assert_eq!(commands, ["BITFIELD_RO"]);
    assert_eq!(redis.keys().iter().filter(|key| key.contains(":e/")).count(), 0);
}

#[tokio::test]
async fn a_deleted_or_damaged_filter_lets_every_key_through() {
    let (redis, table) = (Redis::start(), Table::default());
    let runtime = join(redis.config()).await;
    let truncate = "redis.call('SET', KEYS[1], redis.call('GETRANGE', KEYS[1], 0, 99))";
    let retype = "redis.call('DEL', KEYS[1]) redis.call('LPUSH', KEYS[1], 'x')";
    let damages: [&[&str]; 5] = [
        &["DEL", ITEM_FILTER],
        &["SET", ITEM_FILTER, "garbage"],
        &["SETRANGE", ITEM_FILTER, "0", "blm9"],
        &["EVAL", truncate, "1", ITEM_FILTER],
        &["EVAL", retype, "1", ITEM_FILTER],
    ];
    for (id, damage) in (100..).step_by(10).zip(damages) {
        build(&runtime, 0..10).await;
        assert!(is_denied(&runtime, id).await);
        redis.run(damage);
        assert!(!is_denied(&runtime, id).await, "{damage:?}");
        insert(&runtime, &table, id + 1).await.unwrap();
        assert!(!is_denied(&runtime, id + 2).await, "an insert makes no partial filter");
        assert!(!redis.keys().contains(&ITEM_FILTER.to_owned()));
    }
}

#[tokio::test]
async fn a_build_whose_journal_was_lost_installs_nothing() {
    let (redis, table) = (Redis::start(), Table::default());
    let runtime = join(redis.config()).await;
    let first = PausedBuild::start(&runtime, 0..10).await;
    insert(&runtime, &table, 20).await.unwrap();
    redis.run(&["DEL", ITEM_FILTER]);
    let second = PausedBuild::start(&runtime, 20..21).await;
    assert!(matches!(first.finish().await, Err(Error::Filter { .. })));
    assert_eq!(runtime.has_filter(ITEM).await, Ok(false));

    // A journal is bounded, so that a build that has died cannot fill the server.
    build(&runtime, 20..21).await;
    assert_eq!(second.finish().await, Ok(1), "a later build covers it");
    let size: u64 = redis.query(("STRLEN", ITEM_FILTER));
    let abandoned = PausedBuild::start(&runtime, 20..21).await;
    redis.query::<()>(("SETRANGE", ITEM_FILTER, size + 2_000_000 * 8 - 1, "x"));
    insert(&runtime, &table, 21).await.unwrap();
    assert_eq!(redis.query::<u64>(("STRLEN", ITEM_FILTER)), size);
    assert!(matches!(abandoned.finish().await, Err(Error::Filter { .. })));
    assert!(!is_denied(&runtime, 21).await && is_denied(&runtime, 22).await);
}

#[tokio::test]
async fn a_filter_of_another_size_is_read_and_added_to() {
    let (redis, table) = (Redis::start(), Table::of(0..10));
    let runtime = join(redis.config()).await;
    build(&runtime, 0..10).await;
    assert!(is_denied(&runtime, 20).await);
    // What a build of the program with other `items` would have left.
    runtime.build_filter("one_of_a_million", stream::iter(5..10)).await.unwrap();
    let other = redis.keys().into_iter().find(|key| key.ends_with("one_of_a_million")).unwrap();
    redis.run(&["RENAME", &other, ITEM_FILTER]);

    assert_eq!(runtime.scope(item(&table, 7)).await, Some(7));
    insert(&runtime, &table, 20).await.unwrap();
    assert_eq!(runtime.scope(item(&table, 20)).await, Some(20));
    assert!(is_denied(&runtime, 4).await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_a_cluster_no_insert_is_lost_among_rebuilds_and_migrations() {
    let (cluster, table) = (Cluster::start().await, Table::of(0..100));
    let (writer, reader) = (join(on(cluster.target())).await, join(on(cluster.target())).await);
    let (builds, done) = (AtomicU64::new(0), AtomicBool::new(false));
    let rebuild = async |runtime: &Runtime| {
        while !done.load(Ordering::Relaxed) {
            let keys = stream::once(async { stream::iter(table.ids()) }).flatten();
            runtime.build_filter(ITEM, keys).await.unwrap();
            builds.fetch_add(1, Ordering::Relaxed);
        }
    };
    let write = async {
        let slot = cluster.slot(ITEM_FILTER);
        for id in 100..400 {
            if id % 100 == 50 {
                cluster.migrate(slot, (cluster.owner(slot).unwrap() + 1) % 3);
            }
            insert(&writer, &table, id).await.unwrap();
            assert_eq!(reader.scope(item(&table, id)).await, Some(id));
        }
        done.store(true, Ordering::Relaxed);
    };
    tokio::join!(rebuild(&writer), rebuild(&reader), write);
    assert!(builds.into_inner() > 10);

    writer.clear(ITEM).await.unwrap();
    until_denying(&writer).await;
    for id in 0..400 {
        assert_eq!(writer.scope(item(&table, id)).await, Some(id));
    }
}

#[tokio::test(start_paused = true)]
async fn an_insert_during_an_outage_is_replayed() {
    let (fleet, table) = (Fleet::new(), Table::default());
    let (writer, reader) = (fleet.join(Config::default()), fleet.join(Config::default()));
    build(&writer, 0..10).await;
    fleet.cut_off(&writer);
    fleet.cut_off(&reader);
    assert!(insert(&writer, &table, 20).await.is_err());
    assert!(!is_denied(&reader, 21).await);

    fleet.reconnect(&reader);
    assert!(!is_denied(&reader, 22).await, "others may have inserts to replay");
    fleet.reconnect(&writer);
    pass(3000).await;
    assert_eq!(reader.scope(item(&table, 20)).await, Some(20));
    assert!(is_denied(&reader, 23).await);
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_forgets_its_keys_drops_the_filter() {
    let (fleet, table) = (Fleet::new(), Table::default());
    let (writer, reader) = (fleet.join(Config::default()), fleet.join(Config::default()));
    build(&writer, 0..10).await;
    fleet.cut_off(&writer);
    writer.invalidate_many(ITEM, (100..500_100_u64).map(|id| (id,))).await.unwrap_err();
    for id in 500_100..500_200 {
        assert!(insert(&writer, &table, id).await.is_err());
    }
    fleet.reconnect(&writer);
    pass(3000).await;
    assert_eq!(reader.has_filter(ITEM).await, Ok(false));
    assert_eq!(reader.scope(item(&table, 500_199)).await, Some(500_199));
}

#[tokio::test]
async fn a_full_server_denies_no_new_row() {
    let (redis, table) = (Redis::start(), Table::default());
    let (writer, reader) = (join(redis.config()).await, join(redis.config()).await);
    build(&writer, 0..10).await;
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    insert(&writer, &table, 20).await.unwrap();
    assert_eq!(reader.scope(item(&table, 20)).await, Some(20));
}

#[tokio::test]
async fn a_filter_from_a_snapshot_is_dropped() {
    let (mut redis, table) = (Redis::start(), Table::default());
    let (writer, reader) = (join(redis.config()).await, join(redis.config()).await);
    build(&writer, 0..10).await;
    redis.run(&["SET", "saved", "1"]);
    redis.run(&["SAVE"]);
    insert(&writer, &table, 20).await.unwrap();
    writer.shutdown().await;
    redis.restart();
    assert!(redis.query::<bool>(("EXISTS", "saved")), "the snapshot is loaded");

    eventually("the filter is gone", async || reader.has_filter(ITEM).await == Ok(false)).await;
    assert_eq!(reader.scope(item(&table, 20)).await, Some(20));
    eventually("a build succeeds", async || {
        reader.build_filter(ITEM, stream::iter(0..21)).await.is_ok()
            && reader.has_filter(ITEM).await == Ok(true)
    })
    .await;
    until_denying(&reader).await;
}

#[tokio::test]
async fn a_failover_keeps_the_filter_and_replays_a_lost_insert() {
    let (mut sentinels, table) = (Sentinels::start().await, Table::default());
    let writer = join(on(sentinels.target())).await;
    build(&writer, 0..10).await;
    let before: Vec<u8> = sentinels.master().query(("GET", ITEM_FILTER));
    insert(&writer, &table, 20).await.unwrap();
    // The replica ends up without the insert, as if it had lagged.
    let mut master = sentinels.master().connect().unwrap();
    redis::cmd("SET").arg(ITEM_FILTER).arg(before).arg("KEEPTTL").exec(&mut master).unwrap();
    redis::cmd("WAIT").arg(1).arg(0).exec(&mut master).unwrap();
    sentinels.crash_master().await;

    until_denying(&writer).await;
    let reader = join(on(sentinels.target())).await;
    eventually("the replay", async || writer.health().pending_invalidations == 0).await;
    assert_eq!(reader.scope(item(&table, 20)).await, Some(20));
}

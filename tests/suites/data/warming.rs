//! `warm`, over entries and over pairs.

use std::time::Duration;

use cache_runtime::testing::{self, Fleet};
use cache_runtime::{
    Config, OriginConfig, RedisFault, Rejected, Runtime, WarmCause, WarmReport, cached,
    transaction, warm,
};
use cache_tests::{Cluster, Proxy, Redis, Traffic, eventually, patient_config};
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::support::Table;
use crate::flow::support::{Db, Mood, Row, World, pass, stats};

on!(alone, memory, redis: [
    entries_are_loaded_unless_they_are_fresh,
    pairs_are_stored_unless_their_keys_are_fresh,
    a_failure_is_reported_and_the_rest_goes_on,
    a_stale_value_does_not_hide_a_failure,
    a_pair_does_not_revive_what_was_invalidated_meanwhile,
    warmed_pairs_are_invalidated_like_any_value,
    a_pair_does_not_displace_a_load,
]);

#[cached(skip(table), entry = row_entry, ttl = "1h", tags(("parity", id % 2)))]
async fn warmed_row(table: &Table, id: u64) -> Option<u64> {
    table.read(id)
}

#[cached(strategy = "logical_expire", skip(db), entry = scripted_entry, ttl = "1h")]
async fn warmed_script(db: &Db) -> Row {
    db.read().await
}

#[cached(entry = plain_entry, ttl = 1000)]
async fn warmed_plain(id: u64) -> u64 {
    id
}

/// Stored, skipped, outdated and failed.
fn counts(report: &WarmReport) -> [u64; 4] {
    [report.stored, report.skipped, report.outdated, report.failed]
}

async fn entries_are_loaded_unless_they_are_fresh(world: World) {
    let ((first, second), table) = (world.pair().await, Table::of(0..40));
    let entries = |ids: std::ops::Range<u64>| ids.map(|id| row_entry(&table, id));
    let mut progress = Vec::new();
    let warming = warm(entries(0..30)).on_progress(|report| progress.push(report.total()));
    assert_eq!(counts(&first.scope(warming).await), [30, 0, 0, 0]);
    assert_eq!(progress, (1..=30).collect::<Vec<_>>());

    second.scope(row_entry(&table, 0).expire()).await.unwrap();
    let report = second.scope(warm(stream::iter(entries(0..50)))).await;
    assert_eq!(counts(&report), [21, 29, 0, 0]);
    for id in 0..50 {
        assert_eq!(second.scope(warmed_row(&table, id)).await, (id < 40).then_some(id));
    }
    assert_eq!(table.loads(), 51);
}

async fn pairs_are_stored_unless_their_keys_are_fresh(world: World) {
    let ((first, second), table) = (world.pair().await, Table::of(0..4));
    for id in 0..4 {
        first.scope(warmed_row(&table, id)).await;
    }
    first.invalidate_tag(("parity", 1)).await.unwrap();
    first.scope(row_entry(&table, 2).expire()).await.unwrap();

    let value = |id| (id != 5).then_some(id + 1000);
    let pairs = || (0..600).map(|id| (row_entry(&table, id), value(id)));
    assert_eq!(counts(&first.scope(warm(pairs())).await), [599, 1, 0, 0]);
    assert_eq!(counts(&second.scope(warm(stream::iter(pairs()))).await), [0, 600, 0, 0]);
    assert_eq!(second.scope(warmed_row(&table, 0)).await, Some(0));
    for id in 1..600 {
        assert_eq!(second.scope(warmed_row(&table, id)).await, value(id));
    }
    assert_eq!(table.loads(), 4);
}

async fn a_failure_is_reported_and_the_rest_goes_on(world: World) {
    #[cached(entry = picky_entry, valid_if = id != 3)]
    async fn picky(id: u64) -> Result<Option<u64>, String> {
        assert_ne!(id, 2, "the origin panics on purpose");
        if id == 1 || id >= 100 { Err("no".into()) } else { Ok(Some(id)) }
    }
    let runtime = world.join().await;
    let _entered = runtime.enter();
    let report = warm((0..5).map(picky_entry)).concurrency(1).await;
    assert_eq!(counts(&report), [2, 1, 0, 2]);
    let failures: Vec<_> = report.failures.iter().map(ToString::to_string).collect();
    assert_eq!(
        failures,
        ["item 1 was not warmed: the load failed", "item 2 was not warmed: the load panicked"]
    );
    let report = warm((100..250).map(picky_entry)).await;
    assert_eq!((report.failed, report.failures.len()), (150, 100));

    let results = [(3, Ok(Some(3))), (0, Err("no".into())), (5, Ok(Some(50)))];
    let report = warm(results.map(|(id, result)| (picky_entry(id), result))).await;
    assert_eq!((counts(&report), report.failures[0].position), ([1, 1, 0, 1], 1));
    assert_eq!((picky(0).await, picky(5).await), (Ok(Some(0)), Ok(Some(50))));
    assert_eq!(counts(&transaction(warm([(picky_entry(6), Ok(None))])).await), [0, 1, 0, 0]);
}

async fn a_stale_value_does_not_hide_a_failure(world: World) {
    let (runtime, db) = (world.join().await, Db::new());
    let _entered = runtime.enter();
    assert_eq!(counts(&warm([scripted_entry(&db)]).await), [1, 0, 0, 0]);
    scripted_entry(&db).expire().await.unwrap();
    db.set(Mood::Failing);
    assert_eq!(counts(&warm([scripted_entry(&db)]).await), [0, 0, 0, 1]);
    db.set(Mood::Working);
    db.write(2);
    assert_eq!(counts(&warm([scripted_entry(&db)]).await), [1, 0, 0, 0]);
    assert_eq!((warmed_script(&db).await, db.loads()), (Ok(Some(2)), 3));
}

async fn a_pair_does_not_revive_what_was_invalidated_meanwhile(world: World) {
    let ((warmer, writer), table) = (world.pair().await, Table::of(0..30));
    for (base, outdated) in [(0, 1), (10, 5), (20, 10)] {
        // The query has read the old rows when they are written.
        let (written, is_written) = tokio::sync::oneshot::channel();
        let query = stream::once(async {
            is_written.await.unwrap();
            stream::iter((base..base + 10).map(|id| (row_entry(&table, id), Some(999))))
        });
        let write = async {
            let invalidated = match outdated {
                1 => writer.invalidate("warmed_row", (base + 1,)).await,
                5 => writer.invalidate_tag(("parity", 1)).await,
                _ => writer.clear("warmed_row").await,
            };
            invalidated.unwrap();
            world.deliver(&writer, &warmer).await;
            written.send(()).unwrap();
        };
        let (report, ()) = tokio::join!(biased; warmer.scope(warm(query.flatten())), write);
        assert_eq!(counts(&report), [10 - outdated, 0, outdated, 0]);
        assert_eq!(writer.scope(warmed_row(&table, base + 1)).await, Some(base + 1));
    }
}

async fn warmed_pairs_are_invalidated_like_any_value(world: World) {
    let (runtime, table) = (world.join().await, Table::of(0..6));
    let _entered = runtime.enter();
    warm((0..6).map(|id| (row_entry(&table, id), Some(999)))).await;
    row_entry(&table, 0).invalidate().await.unwrap();
    row_entry(&table, 2).set(Some(7)).await.unwrap();
    runtime.invalidate_tag(("parity", 1)).await.unwrap();
    for (id, value) in [(0, 0), (1, 1), (2, 7), (4, 999)] {
        assert_eq!(warmed_row(&table, id).await, Some(value));
    }
    runtime.clear("warmed_row").await.unwrap();
    assert_eq!(warmed_row(&table, 4).await, Some(4));
}

async fn a_pair_does_not_displace_a_load(world: World) {
    let ((loader, warmer), db) = (world.pair().await, Db::new());
    db.hold(1);
    let own_db = db.clone();
    let load = tokio::spawn(loader.scope(async move { warmed_script(&own_db).await }));
    db.until_loads(1).await;
    let report = warmer.scope(warm([(scripted_entry(&db), Ok(Some(9)))])).await;
    assert_eq!(counts(&report), [0, 1, 0, 0]);
    db.release(1);
    assert_eq!(load.await.unwrap(), Ok(Some(1)));
    assert_eq!(warmer.scope(warmed_script(&db)).await, Ok(Some(1)));
}

#[cached(entry = guarded_entry, origin = "warmed")]
async fn warmed_guarded(id: u64) -> Result<u64, Rejected> {
    pass(100).await;
    Ok(id)
}

#[tokio::test(start_paused = true)]
async fn loads_wait_at_their_own_and_the_origins_limits() {
    let took = async |origin, concurrency| {
        let (runtime, began) =
            (testing::runtime_with(Config::default().origin("warmed", origin)), Instant::now());
        let warming = warm((0..60).map(guarded_entry)).concurrency(concurrency);
        let report = tokio::spawn(runtime.scope(warming)).await.unwrap();
        assert_eq!(counts(&report), [60, 0, 0, 0]);
        assert_eq!(runtime.scope(warmed_guarded(59)).await.ok(), Some(59));
        began.elapsed().as_millis()
    };
    assert_eq!(took(OriginConfig::default(), 6).await, 1000);
    assert_eq!(took(OriginConfig::default().max_concurrent(2), 16).await, 3000);
    assert!((4900..7000).contains(&took(OriginConfig::default().max_qps(10), 16).await));
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_refuses_the_rest() {
    #[cached(entry = broken_entry, origin = "warmed")]
    async fn warmed_broken(id: u64) -> Result<u64, String> {
        Err(id.to_string())
    }
    let origin = OriginConfig::default().error_percent(50);
    let runtime = testing::runtime_with(Config::default().origin("warmed", origin));
    let report = runtime.scope(warm((0..50).map(broken_entry)).concurrency(1)).await;
    assert_eq!((report.failed, stats(&runtime, "warmed_broken").loads), (50, 20));
    assert!(matches!(report.failures[49].cause, WarmCause::Refused(_)));
    assert_eq!(runtime.scope(warmed_broken(49)).await, Err("49".into()), "a caller is not refused");
}

#[tokio::test(start_paused = true)]
async fn pairs_are_read_only_as_they_are_stored_and_expire_apart() {
    let fleet = Fleet::new();
    let runtime = fleet.join(Config::default());
    let _entered = runtime.enter();
    let taken = std::sync::atomic::AtomicU64::new(0);
    let order = std::sync::atomic::Ordering::Relaxed;
    let pairs = (0..3000).inspect(|_| _ = taken.fetch_add(1, order)).map(|id| (plain_entry(id), 0));
    let bounded = |report: &WarmReport| assert!(taken.load(order) <= report.total() + 1024);
    assert_eq!(warm(pairs).on_progress(bounded).await.stored, 3000);

    pass(950_000).await;
    let left = stream::iter(0..3000).filter_map(|id| plain_entry(id).peek()).count().await;
    assert!((1200..1800).contains(&left), "{left} are left halfway through the jitter");
}

#[tokio::test(start_paused = true)]
async fn pairs_that_cannot_be_shared_are_reported() {
    #[cached(entry = text_entry)]
    async fn warmed_text(length: usize) -> String {
        "x".repeat(length)
    }
    let fleet = Fleet::new();
    let runtime = fleet.join(Config::default().max_value_bytes(100));
    let _entered = runtime.enter();
    let pair = |length| (text_entry(length), "x".repeat(length));
    let report = warm([pair(10), pair(200)]).await;
    assert_eq!(counts(&report), [1, 0, 0, 1]);
    assert!(matches!(report.failures[0].cause, WarmCause::Unshareable));
    assert_eq!(warmed_text(200).await.len(), 200);
    assert_eq!(stats(&runtime, "warmed_text").loads, 1);

    fleet.cut_off(&runtime);
    let report = warm([pair(11)]).await;
    assert!(matches!(report.failures[0].cause, WarmCause::Redis(RedisFault::Down)));

    // Invalidations may have been missed in the gap.
    let after_gap = stream::once(async {
        fleet.reconnect(&runtime);
        pair(12)
    });
    assert_eq!(counts(&warm(after_gap).await), [0, 0, 1, 0]);
}

#[tokio::test]
async fn a_pair_is_sent_once_in_a_script_with_many_others() {
    let redis = Redis::start();
    let runtime = Runtime::new(redis.config()).await.unwrap();
    let mut monitor = redis.monitor();
    let report = runtime.scope(warm((0..2560).map(|id| (plain_entry(id), id)))).await;
    assert_eq!(report.stored, 2560);
    let scripts: Vec<_> = monitor.lines().into_iter().filter(|it| it.contains("EVAL")).collect();
    assert!(scripts.len() <= 2560 / 64 + 2 * 10, "and two for each batch: {}", scripts.len());
    let stored = scripts.iter().map(|script| script.matches("\"v1:").count());
    assert_eq!(stored.sum::<usize>(), 2560);
    for key in redis.keys().iter().filter(|key| key.contains(":e/")).take(20) {
        assert!((800..=1000).contains(&redis.query::<i64>(("TTL", key))));
    }
}

#[tokio::test]
async fn a_pair_that_an_invalidation_overtakes_is_retracted_even_if_the_warming_is_dropped() {
    let (redis, table) = (Redis::start(), Table::of(0..1));
    let (proxy, world) = (Proxy::start(&redis), World::Redis(redis));
    let (warmer, writer) = (Runtime::new(proxy.config()).await.unwrap(), world.join().await);
    let World::Redis(redis) = &world else { unreachable!() };
    warmer.scope(warmed_plain(0)).await;

    // The pair waits for its tokens, and so is stored after the invalidation.
    proxy.hold_replies(Traffic::Data);
    tokio::select! {
        _ = warmer.scope(warm([(row_entry(&table, 0), Some(999))])) => panic!("it is held"),
        () = eventually("a held reply", async || proxy.is_holding()) => {}
    }
    writer.invalidate("warmed_row", (0,)).await.unwrap();
    world.deliver(&writer, &warmer).await;
    let mut monitor = redis.monitor();
    proxy.heal();

    let mut scripts = 0;
    eventually("the pair and its retraction", async || {
        scripts += monitor.lines().iter().filter(|line| line.contains("warmed_row/0")).count();
        scripts >= 2
    })
    .await;
    assert_eq!(writer.scope(warmed_row(&table, 0)).await, Some(0));
}

#[tokio::test]
async fn a_pair_is_dropped_again_when_its_invalidation_is_heard_late() {
    let (redis, table) = (Redis::start(), Table::default());
    let proxy = Proxy::start(&redis);
    let warmer = Runtime::new(proxy.config()).await.unwrap();
    let writer = Runtime::new(redis.config()).await.unwrap();
    proxy.hold_replies(Traffic::Subscriptions);
    let pairs = stream::once(async {
        writer.invalidate("warmed_row", (0,)).await.unwrap();
        (row_entry(&table, 0), Some(999))
    });
    let heal_once_stored = async {
        let is_stored = async || redis.keys().iter().any(|key| key.ends_with("warmed_row/0"));
        eventually("the pair", is_stored).await;
        proxy.heal();
    };
    let (report, ()) = tokio::join!(warmer.scope(warm(pairs).into_future()), heal_once_stored);
    assert_eq!((report.stored, report.outdated), (0, 1));
    assert_eq!(writer.scope(warmed_row(&table, 0)).await, None);
}

#[tokio::test]
async fn a_pair_is_dropped_from_the_backup_when_its_invalidation_is_heard_late() {
    let (primary, backup, table) = (Redis::start(), Redis::start(), Table::default());
    let (to_primary, to_backup) = (Proxy::start(&primary), Proxy::start(&backup));
    let warmer = Runtime::new(to_primary.config().backup(to_backup.url())).await.unwrap();
    let writer = Runtime::new(primary.config().backup(backup.url())).await.unwrap();
    let connections = to_backup.connections(Traffic::All);
    to_backup.hold_replies(Traffic::All);
    let invalidate_between_the_offers = async {
        let is_connecting = async || to_backup.connections(Traffic::All) > connections;
        eventually("the turn of the backup", is_connecting).await;
        to_primary.hold_replies(Traffic::Subscriptions);
        writer.invalidate("warmed_row", (0,)).await.unwrap();
        to_backup.hold_replies(Traffic::Subscriptions);
        let is_stored = async || backup.keys().iter().any(|key| key.ends_with("warmed_row/0"));
        eventually("the pair", is_stored).await;
        to_primary.heal();
        to_backup.heal();
    };
    let warming = warmer.scope(warm([(row_entry(&table, 0), Some(999))]).into_future());
    let (report, ()) = tokio::join!(warming, invalidate_between_the_offers);
    assert_eq!((report.stored, report.outdated), (0, 1));
    assert_eq!(writer.scope(warmed_row(&table, 0)).await, None);
}

#[tokio::test]
async fn a_pair_is_dropped_again_when_its_answer_and_its_invalidation_are_both_lost() {
    let (redis, table) = (Redis::start(), Table::default());
    let proxy = Proxy::start(&redis);
    let warmer = Runtime::new(proxy.config()).await.unwrap();
    let writer = Runtime::new(redis.config()).await.unwrap();
    proxy.hold_replies(Traffic::Subscriptions);
    proxy.rewrite("  return 1\nend", "  return{}\nend");
    let pairs = stream::once(async {
        writer.invalidate("warmed_row", (0,)).await.unwrap();
        proxy.close(Traffic::Subscriptions);
        (row_entry(&table, 0), Some(999))
    });
    assert_eq!(warmer.scope(warm(pairs)).await.stored, 0);
    assert_eq!(writer.scope(warmed_row(&table, 0)).await, None);
}

#[tokio::test]
async fn pairs_reach_every_shard_and_the_backup() {
    let (cluster, backup, table) = (Cluster::start().await, Redis::start(), Table::default());
    let config = patient_config(cluster.target());
    let warmer = Runtime::new(config.clone().backup(backup.url())).await.unwrap();
    let pairs = (0..500).map(|id| (row_entry(&table, id), Some(id)));
    assert_eq!(warmer.scope(warm(pairs)).await.stored, 500);
    for config in [config, backup.config().redis_timeout(Duration::from_secs(20))] {
        let reader = Runtime::new(config).await.unwrap();
        for id in 0..500 {
            assert_eq!(reader.scope(warmed_row(&table, id)).await, Some(id));
        }
    }
}

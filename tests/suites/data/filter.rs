//! `valid_if` and `bloom`, on every store.

use cache_runtime::{Error, FilterError, cached, transaction};
use cache_tests::{Logs, Redis};
use futures_util::{StreamExt, stream};

use super::support::{ITEM, PausedBuild, Table, build, insert, is_denied, item, item_entry};
use crate::flow::support::{World, stats};

on!(alone, memory, redis: [
    an_invalid_key_is_none_without_a_load,
    only_a_built_filter_denies,
    a_key_added_by_one_process_is_never_denied_by_another,
    a_rebuild_replaces_the_keys_and_loses_no_insert,
    overlapping_rebuilds_lose_nothing_in_either_order,
    a_transaction_adds_its_keys_at_once_and_at_its_end,
    a_failed_build_leaves_the_old_filter,
    every_strategy_tier_and_form_of_key_is_filtered,
]);

#[cached(skip(table), entry = checked_entry, valid_if = (1..100).contains(&id))]
async fn checked(table: &Table, id: u64) -> Result<Option<u64>, String> {
    Ok(table.read(id))
}

async fn an_invalid_key_is_none_without_a_load(world: World) {
    let (runtime, table) = (world.join().await, Table::of(0..200));
    let _entered = runtime.enter();
    assert_eq!(checked(&table, 0).await, Ok(None));
    assert_eq!(checked_entry(&table, 100).refresh().await, Ok(None));
    assert_eq!((table.loads(), stats(&runtime, "filter::checked").entries), (0, 0));
    assert_eq!(checked(&table, 99).await, Ok(Some(99)));
}

async fn only_a_built_filter_denies(world: World) {
    let ((first, second), table) = (world.pair().await, Table::of(0..100));
    assert!(!is_denied(&second, 500).await && !second.has_filter(ITEM).await.unwrap());
    let paused = PausedBuild::start(&first, 0..100).await;
    assert!(!is_denied(&second, 501).await);
    assert_eq!(paused.finish().await, Ok(100));

    assert_eq!(second.has_filter(ITEM).await, Ok(true));
    for id in 0..100 {
        assert_eq!(second.scope(item(&table, id)).await, Some(id));
        assert!(is_denied(&second, 1000 + id).await);
    }
    let stats = stats(&second, ITEM);
    assert_eq!((stats.filtered, stats.entries), (100, 102), "a denial is not cached");
    first.clear(ITEM).await.unwrap();
    assert!(is_denied(&first, 1000).await);
}

async fn a_key_added_by_one_process_is_never_denied_by_another(world: World) {
    let ((writer, reader), table) = (world.pair().await, Table::default());
    build(&writer, 0..0).await;
    for id in 0..40 {
        assert!(is_denied(&reader, id).await);
        table.write(id, id);
        let entry = item_entry(&table, id);
        let added = match id % 4 {
            0 => writer.scope(entry.invalidate()).await,
            1 => writer.scope(entry.expire()).await,
            2 => writer.invalidate(ITEM, (id,)).await,
            _ => {
                writer.scope(entry.set(Some(id))).await.unwrap();
                writer.clear(ITEM).await
            }
        };
        added.unwrap();
        assert_eq!(reader.scope(item(&table, id)).await, Some(id));
    }
}

async fn a_rebuild_replaces_the_keys_and_loses_no_insert(world: World) {
    let ((builder, other), table) = (world.pair().await, Table::default());
    build(&builder, 0..10).await;
    let paused = PausedBuild::start(&builder, 5..15).await;
    // Enough that the builder reads the journal twice.
    let inserts = stream::iter(100..1300).map(|id| insert(&other, &table, id));
    assert!(inserts.buffer_unordered(64).all(async |added| added.is_ok()).await);
    assert!(is_denied(&other, 12).await, "the old filter answers meanwhile");
    paused.finish().await.unwrap();

    assert!(is_denied(&other, 0).await && !is_denied(&other, 12).await);
    let reads = stream::iter(100..1300).map(|id| other.scope(item(&table, id)));
    assert!(reads.buffer_unordered(64).all(async |row| row.is_some()).await);
}

async fn overlapping_rebuilds_lose_nothing_in_either_order(world: World) {
    let ((first, second), table) = (world.pair().await, Table::default());
    for (base, earlier_ends_first) in [(0, true), (100, false)] {
        let earlier = PausedBuild::start(&first, base..base + 1).await;
        insert(&first, &table, base + 1).await.unwrap();
        // Row 2 came from a bulk import, which only the later build sees.
        let later = PausedBuild::start(&second, base..base + 3).await;
        insert(&first, &table, base + 3).await.unwrap();
        let mut builds =
            if earlier_ends_first { vec![later, earlier] } else { vec![earlier, later] };
        for id in [base + 4, base + 5] {
            builds.pop().unwrap().finish().await.unwrap();
            insert(&second, &table, id).await.unwrap();
        }
        for id in base..base + 6 {
            assert!(!is_denied(&first, id).await, "{id} is denied");
        }
        assert!(is_denied(&first, base + 6).await);
    }
}

async fn a_transaction_adds_its_keys_at_once_and_at_its_end(world: World) {
    let ((writer, reader), table) = (world.pair().await, Table::default());
    build(&writer, 0..0).await;
    transaction(async {
        insert(&writer, &table, 1).await.unwrap();
        insert(&writer, &table, 2).await.unwrap();
        let reader = reader.clone();
        let outside = tokio::spawn(async move {
            assert!(!is_denied(&reader, 1).await);
            // This build does not see the uncommitted rows.
            build(&reader, 0..0).await;
        });
        outside.await.unwrap();
    })
    .await;
    assert_eq!(reader.scope(item(&table, 2)).await, Some(2));
}

async fn a_failed_build_leaves_the_old_filter(world: World) {
    let runtime = world.join().await;
    build(&runtime, 0..10).await;
    let keys = || stream::iter([Ok(20), Err("the query failed")]);
    let failed = runtime.try_build_filter(ITEM, keys()).await;
    assert!(matches!(failed, Err(FilterError::Keys("the query failed"))));
    let results = runtime.build_filter(ITEM, keys()).await.unwrap_err();
    assert!(results.to_string().contains("try_build_filter"), "{results}");
    let parts = runtime.build_filter(ITEM, stream::iter([(1, 2)])).await;
    assert!(matches!(parts, Err(Error::KeyParts { expected: 1, given: 2, .. })));
    assert!(!is_denied(&runtime, 1).await && is_denied(&runtime, 20).await);
}

async fn every_strategy_tier_and_form_of_key_is_filtered(world: World) {
    macro_rules! check {
        ($($function:ident($($option:tt)*))*) => {$({
            #[cached(skip(table), bloom(items = 100, error = 0.001), $($option)*)]
            async fn $function(table: &Table, shop: &str, id: u64) -> Result<Option<u64>, String> {
                Ok(table.read(id))
            }
            let (name, (first, second)) = (stringify!($function), world.pair().await);
            let table = Table::of(0..10);
            first.build_filter(name, stream::iter([("{a}", 1_u8)])).await.unwrap();
            assert_eq!(second.scope($function(&table, "{a}", 1)).await, Ok(Some(1)), "{name}");
            assert_eq!(second.scope($function(&table, "b", 1)).await, Ok(None), "{name}");
            first.invalidate(name, ("b", 1)).await.unwrap();
            assert_eq!(second.scope($function(&table, "b", 1)).await, Ok(Some(1)), "{name}");
        })*};
    }
    check! {
        filtered_logically(strategy = "logical_expire")
        filtered_and_pinned(strategy = "never_expire")
        filtered_locally(tier = "local")
        filtered_in_redis(tier = "redis")
        filtered_in_secret(secret)
    }
}

#[tokio::test]
async fn an_invalid_key_sends_nothing_to_redis() {
    let redis = Redis::start();
    let runtime = cache_runtime::Runtime::new(redis.config()).await.unwrap();
    let mut monitor = redis.monitor();
    assert_eq!(runtime.scope(checked(&Table::default(), 0)).await, Ok(None));
    assert_eq!(monitor.commands(), [""; 0]);
}

#[tokio::test]
async fn a_wrong_function_or_size_is_named() {
    #[cached(bloom(items = 1_000_000_000))]
    async fn oversized(id: u64) -> Option<u64> {
        Some(id)
    }
    #[cached(bloom(items = 2))]
    async fn undersized(id: u64) -> Option<u64> {
        Some(id)
    }
    let (runtime, logs) = (cache_runtime::testing::runtime(), Logs::capture());
    let build = async |name| runtime.build_filter(name, stream::iter(0..3)).await;
    for (name, problem) in [
        ("filtered_iten", "did you mean `filtered_item`"),
        ("filter::checked", "no `bloom(items = ...)` option"),
        ("oversized", "over 128 MiB"),
    ] {
        let error = build(name).await.unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
    assert_eq!(build("undersized").await, Ok(3));
    assert_eq!(logs.containing(&["WARN", "undersized", "more keys"]).len(), 1);
    assert_eq!(runtime.scope(oversized(7)).await, Some(7));
    assert_eq!(runtime.scope(undersized(2)).await, Some(2));
}

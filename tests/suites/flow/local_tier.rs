//! The limits of the copies in a process.

use cache_runtime::{LocalConfig, Runtime, cached, testing};
use cache_tests::{Redis, eventually};
use futures_util::future::join_all;

use super::support::stats;

#[cached(tier = "local", ttl = 600, weigh = Vec::len, entry = block_entry)]
async fn block(_id: u32, length: usize) -> Vec<u8> {
    vec![0; length]
}

fn limited(local: LocalConfig) -> Runtime {
    testing::runtime_with(cache_runtime::Config::default().local(local))
}

#[tokio::test]
async fn copies_stay_within_both_limits() {
    let runtime = limited(LocalConfig::default().max_entries(100).max_bytes(10_000));
    let _entered = runtime.enter();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let (id, length) = (random.u32(..60), [0, 1, 10, 1_000, 20_000][random.usize(..5)]);
        match random.u8(..10) {
            0 => block_entry(id, length).invalidate().await.unwrap(),
            1 => block_entry(id, length).set(vec![0; length]).await.unwrap(),
            _ => assert_eq!(block(id, length).await.len(), length),
        }
        let stats = stats(&runtime, "local_tier::block");
        assert!(stats.entries <= 100 && stats.bytes <= 10_000, "{stats:?}");
    }
    assert!(stats(&runtime, "local_tier::block").evictions > 0);
}

#[tokio::test]
async fn a_scan_does_not_flush_keys_in_use() {
    let runtime = limited(LocalConfig::default().max_entries(1_000));
    let _entered = runtime.enter();
    for id in (0..500).chain(0..500).chain(1_000..21_000) {
        block(id, 0).await;
    }
    let loads = stats(&runtime, "local_tier::block").loads;
    for id in 0..500 {
        block(id, 0).await;
    }
    assert_eq!(stats(&runtime, "local_tier::block").loads, loads);
}

#[tokio::test]
async fn a_full_budget_takes_a_value_from_redis_on_its_second_call() {
    #[cached(name = "shared_block", ttl = 600, weigh = |_| 10_000)]
    async fn shared_block(id: u32) -> u32 {
        id
    }
    let fleet = testing::Fleet::new();
    let small = cache_runtime::Config::default().local(LocalConfig::default().total_bytes(4 << 20));
    let (writer, reader) = (fleet.join(cache_runtime::Config::default()), fleet.join(small));
    writer.scope(join_all((0..1_000).map(shared_block))).await;
    reader.scope(join_all((0..999).map(shared_block))).await;
    for expected in [0, 0, 1] {
        reader.scope(shared_block(999)).await;
        assert_eq!(stats(&reader, "shared_block").local_hits, expected);
    }
}

#[tokio::test]
async fn a_loop_over_more_keys_than_fit_still_hits() {
    let runtime = limited(LocalConfig::default().max_entries(1_000));
    let _entered = runtime.enter();
    for id in (0..1_200).cycle().take(24_000) {
        block(id, 0).await;
    }
    let hits = stats(&runtime, "local_tier::block").local_hits;
    assert!(hits > 15_000, "{hits} hits in 24,000 calls");
}

#[cached(tier = "local", ttl = 600)]
async fn page(_id: u32) -> String {
    "x".repeat(1_000)
}

#[cached(tier = "local", ttl = 600)]
async fn export(_id: u32) -> String {
    "x".repeat(1_000)
}

/// With room for about 750 pages.
fn one_megabyte() -> Runtime {
    limited(LocalConfig::default().total_bytes(1_000_000))
}

#[tokio::test]
async fn a_scan_through_one_function_does_not_evict_the_hot_keys_of_another() {
    let runtime = one_megabyte();
    let _entered = runtime.enter();
    for id in (0..500).chain(0..500) {
        page(id).await;
    }
    for id in 0..20_000 {
        export(id).await;
        assert!(runtime.stats().bytes <= 1_000_000);
    }
    for id in 0..500 {
        page(id).await;
    }
    assert_eq!(stats(&runtime, "local_tier::page").loads, 500);
}

#[tokio::test]
async fn an_idle_function_gives_its_room_up() {
    let runtime = one_megabyte();
    let _entered = runtime.enter();
    for id in (0..700).cycle().take(3_500) {
        page(id).await;
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30_000 {
        export(random.u32(..1_500)).await;
    }
    assert_eq!(stats(&runtime, "local_tier::page").entries, 0);
    assert!(stats(&runtime, "local_tier::export").entries > 700);
}

#[tokio::test]
async fn only_values_that_cannot_be_weighed_are_limited_in_number() {
    #[derive(Clone)]
    struct Opaque;
    #[cached(name = "local_tier.opaque", tier = "local", ttl = 600)]
    async fn opaque(_id: u32) -> Opaque {
        Opaque
    }
    let runtime = testing::runtime();
    let _entered = runtime.enter();
    for id in 0..12_000 {
        tokio::join!(opaque(id), page(id));
    }
    let held = |name| (stats(&runtime, name).entries, stats(&runtime, name).unweighed);
    assert_eq!(held("local_tier.opaque"), (10_000, true));
    assert_eq!(held("local_tier::page"), (12_000, false));
}

#[tokio::test]
async fn a_value_larger_than_the_budget_evicts_nothing() {
    let runtime = one_megabyte();
    let _entered = runtime.enter();
    page(0).await;
    assert_eq!(block(0, 2_000_000).await.len(), 2_000_000);
    assert_eq!(stats(&runtime, "local_tier::block").entries, 0);
    assert_eq!(stats(&runtime, "local_tier::page").entries, 1);
}

#[tokio::test]
async fn the_housekeeping_thread_has_expired_copies_freed() {
    #[cached(name = "local_tier.brief", ttl = 1)]
    async fn brief() -> String {
        "x".repeat(1_000)
    }
    let redis = Redis::start();
    let runtime = Runtime::new(redis.config()).await.unwrap();
    runtime.scope(brief()).await;
    assert!(runtime.stats().bytes > 1_000);
    eventually("the copy is freed", async || runtime.stats().bytes == 0).await;
}

//! The limits of the copies in a process.

use cache_runtime::{LocalConfig, cached, testing};

use super::support::stats;

#[cached(tier = "local", ttl = 600, weigh = Vec::len, entry = block_entry)]
async fn block(_id: u32, length: usize) -> Vec<u8> {
    vec![0; length]
}

fn limited(local: LocalConfig) -> cache_runtime::Runtime {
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
async fn a_loop_over_more_keys_than_fit_still_hits() {
    let runtime = limited(LocalConfig::default().max_entries(1_000));
    let _entered = runtime.enter();
    for id in (0..1_200).cycle().take(24_000) {
        block(id, 0).await;
    }
    let hits = stats(&runtime, "local_tier::block").local_hits;
    assert!(hits > 9_600, "{hits} hits in 24,000 calls");
}

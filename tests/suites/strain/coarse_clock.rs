//! Guarantee 3 in a process whose coarse clock ticks five times a second.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use cache_runtime::cached;
use cache_tests::{Child, Parent, Redis, patient_config};

use super::support::join;

const LIBRARY: &str = "coarse_clock.so";
/// It ends between two ticks.
const TTL: Duration = Duration::from_millis(900);

static LOADS: AtomicU64 = AtomicU64::new(0);

#[cached(ttl = TTL, jitter = 0, tier = "local")]
async fn local_serial() -> u64 {
    LOADS.fetch_add(1, SeqCst)
}

#[cached(ttl = TTL, jitter = 0)]
async fn copied_serial() -> u64 {
    LOADS.fetch_add(1, SeqCst)
}

#[cached(ttl = TTL, jitter = 0, tier = "redis")]
async fn redis_serial() -> u64 {
    LOADS.fetch_add(1, SeqCst)
}

/// The greatest age that a value is certain to have had when a call for it began.
async fn oldest_answer(url: String) -> Duration {
    let fleet = [join(patient_config(url.clone())).await, join(patient_config(url)).await];
    let (mut first_seen, mut oldest, start) = (HashMap::new(), Duration::ZERO, Instant::now());
    while start.elapsed() < 4 * TTL {
        for runtime in &fleet {
            let began = Instant::now();
            let calls = async { tokio::join!(local_serial(), copied_serial(), redis_serial()) };
            for serial in <[u64; 3]>::from(runtime.scope(calls).await) {
                let loaded_by = *first_seen.entry(serial).or_insert_with(Instant::now);
                oldest = oldest.max(began.saturating_duration_since(loaded_by));
            }
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    oldest
}

#[tokio::test]
async fn no_value_is_served_past_its_ttl() {
    if let Some(mut parent) = Parent::connect() {
        assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains(LIBRARY));
        let url = parent.receive().await;
        return parent.send(&oldest_answer(url).await);
    }
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("suites/strain/coarse_clock.c");
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let library = folder.path().join(LIBRARY);
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o"]).args([&library, &source]);
    assert!(cc.status().unwrap().success());

    let redis = Redis::start();
    let mut child = Child::spawn_with(|command| _ = command.env("LD_PRELOAD", &library));
    let oldest: Duration = child.ask(&redis.url()).await;
    assert!(oldest <= TTL, "a value was served at {oldest:?}");
    assert!(oldest > TTL / 4, "values were kept for only {oldest:?}");
}

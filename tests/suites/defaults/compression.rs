//! Large values in Redis.

use cache_runtime::{Config, cached};
use cache_tests::Redis;

use crate::flow::support::stats;
use crate::strain::support::{join, noise};

#[cached(name = "compression.text", ttl = "1h")]
async fn text(length: usize, is_noise: bool) -> String {
    if is_noise { noise(length) } else { "x".repeat(length) }
}

/// The bytes that Redis holds for the value, and whether a process with the defaults reads them.
async fn stored(
    adjust: impl FnOnce(Config) -> Config,
    length: usize,
    is_noise: bool,
) -> (usize, bool) {
    let redis = Redis::start();
    let (a, b) = (join(adjust(redis.config())).await, join(redis.config()).await);
    let value = a.scope(text(length, is_noise)).await;
    let key = format!("cache:e/compression.text/{length}:{is_noise}");
    let bytes = redis.query::<Vec<Vec<u8>>>(("HVALS", key)).concat().len();
    assert!(b.scope(text(length, is_noise)).await == value);
    let stats = stats(&b, "compression.text");
    assert!(stats.bytes >= length, "a copy weighs what it unpacks to");
    (bytes, stats.redis_hits == 1)
}

#[tokio::test]
async fn a_value_is_compressed_where_that_saves() {
    assert!(matches!(stored(|it| it, 2000, false).await, (2000.., true)));
    assert!(matches!(stored(|it| it, 2100, false).await, (..200, true)));
    assert!(matches!(stored(|it| it, 50_000, true).await, (50_000..50_100, true)));
    assert!(matches!(stored(|it| it.compress_above(100), 2000, false).await, (..200, true)));
    assert!(matches!(
        stored(|it| it.compress_above(usize::MAX), 9000, false).await,
        (9000.., true)
    ));
}

#[tokio::test]
async fn the_limit_is_on_what_is_stored() {
    assert!(matches!(stored(|it| it, 2 << 20, true).await, (2_000_000.., true)));
    assert!(matches!(stored(|it| it.max_value_bytes(1000), 100_000, false).await, (..1100, true)));
    assert!(matches!(stored(|it| it.max_value_bytes(1000), 100_000, true).await, (..100, false)));
}

#[test]
fn sizes_are_numbers_or_text() {
    let read = |text: &str| toml::from_str::<Config>(text).map(|config| format!("{config:?}"));
    let config = read("max_value_bytes = \"2MiB\"\ncompress_above = 512\nlocal.max_bytes = \"1.5 kb\"\nfunctions.f.max_bytes = \"1GB\"").unwrap();
    for setting in
        ["max_value_bytes: 2097152", "compress_above: 512", "max_bytes: 1500", "Some(1000000000)"]
    {
        assert!(config.contains(setting), "{setting} in {config}");
    }
    assert!(read("compress_above = \"off\"").unwrap().contains(&usize::MAX.to_string()));
    for bad in ["\"8 apples\"", "-1", "1.5", "\"off\"", "\"MiB\"", "\"-1KiB\""] {
        let error = read(&format!("max_value_bytes = {bad}")).unwrap_err().to_string();
        assert!(error.contains("`max_value_bytes`: expected a size"), "{bad}: {error}");
    }
}

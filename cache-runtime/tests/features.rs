//! A deployment that is not compiled in. `.ci/run` runs this with the default features.

#![cfg(not(any(feature = "cluster", feature = "sentinel", feature = "tls")))]

use cache_runtime::Runtime;

#[tokio::test]
async fn the_error_names_the_missing_feature() {
    for (redis, feature) in [
        ("{ cluster = ['redis://127.0.0.1:1'] }", "`cluster`"),
        ("{ sentinel = ['redis://127.0.0.1:1'], master = 'cache' }", "`sentinel`"),
        ("'rediss://127.0.0.1:1'", "`tls`"),
    ] {
        let config = toml::from_str(&format!("redis = {redis}")).unwrap();
        let error = Runtime::new(config).await.unwrap_err().to_string();
        assert!(error.contains(&format!("Cargo feature {feature}")), "{error}");
    }
}

//! Durations that could be misread, or cannot be evaluated yet.

use std::sync::OnceLock;
use std::time::Duration;

use cache_runtime::{Config, cached, testing};

#[test]
fn a_capital_m_is_refused_in_configuration() {
    for setting in ["ttl = \"5M\"", "functions.f.max_stale = \"1h 5M\""] {
        let error = toml::from_str::<Config>(setting).unwrap_err().to_string();
        assert!(error.contains(r#"write "5m" or "5months""#), "{error}");
    }
    toml::from_str::<Config>("ttl = \"5m\"\nmax_stale = \"5months\"").unwrap();
}

/// Every other test of this program starts its runtimes while it is not set, too.
static SETTINGS: OnceLock<Duration> = OnceLock::new();

#[cached(name = "durations.configured", ttl = *SETTINGS.get().expect("the settings are loaded"))]
async fn configured() -> u8 {
    1
}

#[tokio::test]
async fn only_a_functions_own_use_evaluates_its_durations() {
    #[cached]
    async fn unrelated() -> u8 {
        2
    }
    let runtime = testing::runtime();
    assert_eq!(runtime.scope(unrelated()).await, 2);
    runtime.invalidate("durations.configured", ()).await.unwrap();
    assert_eq!(runtime.stats().function("durations.configured").unwrap().loads, 0);
    tokio::spawn(runtime.scope(configured())).await.unwrap_err();

    SETTINGS.set(Duration::from_mins(1)).unwrap();
    assert_eq!(runtime.scope(configured()).await, 1);
}

//! Reading a configuration, its errors, and `[functions.NAME]`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cache_runtime::{
    Config, FunctionConfig, HotspotConfig, LocalConfig, OriginConfig, RefreshConfig, Runtime,
    cached, testing,
};
use tokio::time::sleep;

const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn toml(text: &str) -> Config {
    toml::from_str(text).unwrap()
}

#[track_caller]
fn assert_same(left: &Config, right: &Config) {
    assert_eq!(format!("{left:#?}"), format!("{right:#?}"));
}

/// The error of the loader, or else of the runtime.
async fn error(text: &str) -> String {
    match toml::from_str(text) {
        Ok(config) => Runtime::new(config).await.expect_err(text).to_string(),
        Err(error) => error.message().to_owned(),
    }
}

#[test]
fn the_manual_shows_the_defaults() {
    let page = include_str!("../../docs/configuration.md");
    let defaults = page.split("```toml").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    assert!(defaults.contains("[hotspot]"));
    assert_same(&toml(defaults), &Config::default());
    assert_same(&toml(""), &Config::default());
}

#[test]
fn the_builder_and_a_file_have_the_same_settings() {
    let file = toml(
        r#"
        redis = "redis://a"
        backup = "redis://b"
        enabled = false
        namespace = "shop"
        ttl = 1
        max_stale = "forever"
        redis_timeout = 0.5
        require_redis = false
        max_value_bytes = 2
        invalidate_again_after = "1m 3s"
        local = { total_bytes = 3, max_entries = 4, max_bytes = 5, max_age = 6 }
        refresh = { workers = 7, lock_timeout = 8, takeover_after = 9, max_pinned = 10 }
        hotspot = { enabled = false, interval = 11, threshold = 12, top = 13, refresh_before = 14 }
        origins.db = { max_qps = 1, max_concurrent = 2, error_percent = 3, min_calls = 4, open_for = 5 }
        [functions."shop::product"]
        enabled = true
        ttl = 1
        max_stale = 2
        stale_if_error = 3
        refresh_every = 4
        null_ttl = 5
        error_ttl = 6
        timeout = 7
        max_entries = 8
        max_bytes = 9
        max_age = 10
        "#,
    );
    let refresh = RefreshConfig::default().workers(7).lock_timeout(secs(8));
    let hotspot = HotspotConfig::default().enabled(false).interval(secs(11)).threshold(12);
    let origin = OriginConfig::default().max_qps(1).max_concurrent(2).error_percent(3);
    let function = FunctionConfig::default()
        .enabled(true)
        .ttl(secs(1))
        .max_stale(secs(2))
        .stale_if_error(secs(3))
        .refresh_every(secs(4))
        .null_ttl(secs(5))
        .error_ttl(secs(6))
        .timeout(secs(7))
        .max_entries(8)
        .max_bytes(9)
        .max_age(secs(10));
    let built = Config::redis("redis://a")
        .backup("redis://b")
        .enabled(false)
        .namespace("shop")
        .ttl(secs(1))
        .max_stale(Duration::MAX)
        .redis_timeout(Duration::from_millis(500))
        .require_redis(false)
        .max_value_bytes(2)
        .invalidate_again_after(secs(63))
        .local(LocalConfig::default().total_bytes(3).max_entries(4).max_bytes(5).max_age(secs(6)))
        .refresh(refresh.takeover_after(secs(9)).max_pinned(10))
        .hotspot(hotspot.top(13).refresh_before(secs(14)))
        .origin("db", origin.min_calls(4).open_for(secs(5)))
        .function("shop::product", function);
    assert_same(&file, &built);
}

#[test]
fn json_yaml_and_the_environment_agree() {
    use config::{Environment, File, FileFormat};

    let expected = Config::redis("redis://a")
        .namespace("2024")
        .ttl(Duration::from_millis(1_500))
        .require_redis(false)
        .local(LocalConfig::default().max_entries(5))
        .origin("db", OriginConfig::default().max_qps(100));

    let json = r#"{ "redis": "redis://a", "backup": null, "namespace": "2024", "ttl": 1.5,
        "require_redis": false, "local": { "max_entries": 5.0 },
        "origins": { "db": { "max_qps": 100, "open_for": null } } }"#;
    assert_same(&serde_json::from_str(json).unwrap(), &expected);

    let yaml = "{ redis: 'redis://a', namespace: 2024, ttl: 1500ms, require_redis: false,
        local: { max_entries: 5 }, origins: { db: { max_qps: 100 } } }";
    let yaml = config::Config::builder().add_source(File::from_str(yaml, FileFormat::Yaml));
    assert_same(&yaml.build().unwrap().try_deserialize().unwrap(), &expected);

    let variables = [
        ("CACHE__REDIS", "redis://a"),
        ("CACHE__NAMESPACE", "2024"),
        ("CACHE__TTL", "1.5"),
        ("CACHE__REQUIRE_REDIS", "False"),
        ("CACHE__LOCAL__MAX_ENTRIES", "5"),
        ("CACHE__ORIGINS__DB__MAX_QPS", "100"),
    ];
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let environment = Environment::with_prefix("CACHE").separator("__").source(Some(variables));
    let environment = config::Config::builder().add_source(environment);
    assert_same(&environment.build().unwrap().try_deserialize().unwrap(), &expected);
}

#[tokio::test]
async fn an_impossible_value_is_named() {
    for line in [
        "ttl = -1",
        "ttl = nan",
        "ttl = 1e30",
        "ttl = 'soon'",
        "ttl = [1]",
        "enabled = 'maybe'",
        "namespace = ''",
        "namespace = '{one-slot}'",
        "redis = 'http://a'",
        "backup = 'redis://127.0.0.1:1'",
        "redis_timeout = 0",
        "redis_timeout = 'forever'",
        "max_value_bytes = 0",
        "invalidate_again_after = 'forever'",
        "local = 5",
        "local.total_bytes = 0",
        "local.max_entries = 0",
        "local.max_entries = 1.5",
        "local.max_bytes = -1",
        "refresh.workers = 0",
        "refresh.lock_timeout = 0",
        "refresh.takeover_after = 0",
        "hotspot.interval = 0",
        "hotspot.threshold = 0",
        "hotspot.top = 1000000",
        "origins.default.max_qps = 0",
        "origins.default.max_qps = 5000000000",
        "origins.default.max_concurrent = 0",
        "origins.default.error_percent = 101",
        "origins.default.min_calls = 0",
        "origins.default.open_for = 0",
        "functions.tunable.timeout = 0",
        "functions.tunable.refresh_every = 0",
        "functions.tunable.max_entries = 0",
        "functions.tunable.ttl = true",
    ] {
        let (setting, error) = (line.split(' ').next().unwrap(), error(line).await);
        assert!(error.contains(&format!("`{setting}`")), "{line}: {error}");
    }
}

#[tokio::test]
async fn an_unknown_name_is_named_with_the_nearest() {
    for (line, unknown, hint) in [
        ("tll = 1", "`tll`", "`ttl`"),
        ("local.max_entrys = 1", "`local.max_entrys`", "did you mean `max_entries`"),
        ("refresh.zzz = 1", "`refresh.zzz`", "`workers`, `lock_timeout`"),
        ("origins.default.qps = 1", "`origins.default.qps`", "`max_qps`"),
        ("origins.defualt.max_qps = 1", "`origins.defualt`", "did you mean `default`"),
        ("functions.tunabel.ttl = 1", "`tunabel`", "did you mean `tunable`"),
    ] {
        let error = error(line).await;
        assert!(error.contains(unknown) && error.contains(hint), "{line}: {error}");
    }
    let twice = serde_json::from_str::<Config>(r#"{ "ttl": 1, "ttl": 2 }"#).unwrap_err();
    assert!(twice.to_string().contains("`ttl`: it is given twice"));
}

#[tokio::test]
async fn no_password_shows() {
    let url = "redis://user:hunter2@127.0.0.1:1";
    let mut shown = format!("{:?}", Config::redis(url).backup(url));
    for setting in ["ttl", "local", "origins", "origins.db", "enabled", "backup"] {
        shown += &error(&format!("{setting} = '{url}'")).await;
    }
    // The loader quotes the line at fault, which must not be the URL's.
    for mistake in ["tll = 1", "ttl = -1", "[local]\nmax_entries = 'x'"] {
        let text = format!("redis = '{url}'\n{mistake}");
        shown += &toml::from_str::<Config>(&text).unwrap_err().to_string();
    }
    assert!(!shown.contains("hunter2"), "{shown}");
}

/// Returns the number of its load, or `None` for id 0.
#[cached(ttl = 100, jitter = 0.0, skip(loads))]
async fn tunable(loads: &AtomicU64, id: u32) -> Option<u64> {
    let number = loads.fetch_add(1, Relaxed) + 1;
    (id > 0).then_some(number)
}

/// The loads that one call a second causes in half a minute.
async fn loads_under(config: &str, id: u32) -> u64 {
    let (rt, loads) = (testing::runtime_with(toml(config)), AtomicU64::new(0));
    for _ in 0..30 {
        rt.scope(tunable(&loads, id)).await;
        sleep(secs(1)).await;
    }
    loads.into_inner()
}

#[tokio::test(start_paused = true)]
async fn an_override_beats_the_attribute_which_beats_the_default() {
    assert_eq!(loads_under("ttl = 4.5", 1).await, 1);
    assert_eq!(loads_under("functions.tunable.ttl = 9.5", 1).await, 3);
    assert_eq!(loads_under("functions.'suites::config::tunable'.ttl = 9.5", 1).await, 3);
    assert_eq!(loads_under("functions.tunable.null_ttl = 4.5", 0).await, 6);
    assert_eq!(loads_under("functions.tunable.ttl = 'forever'", 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn caching_can_be_switched_off_and_on() {
    assert_eq!(loads_under("enabled = false", 1).await, 30);
    assert_eq!(loads_under("functions.tunable.enabled = false", 1).await, 30);
    assert_eq!(loads_under("functions.tunable.ttl = 0", 1).await, 30);
    assert_eq!(loads_under("enabled = false\nfunctions.tunable.enabled = true", 1).await, 1);
}

#[tokio::test]
async fn a_function_has_its_own_local_limit() {
    let rt =
        testing::runtime_with(toml("local.max_entries = 50\nfunctions.tunable.max_entries = 5"));
    for id in 1..100 {
        rt.scope(tunable(&AtomicU64::new(0), id)).await;
    }
    assert_eq!(rt.stats().function("tunable").unwrap().entries, 5);
}

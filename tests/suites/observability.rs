//! Metrics, spans, and what must never show in them.

use std::time::Duration;

use cache_runtime::testing::Fleet;
use cache_runtime::{Config, LocalConfig, OriginConfig, Rejected, Runtime, cached};
use cache_tests::{Child, Logs, Parent, Redis, eventually};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::sleep;
use tracing::Instrument;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
struct Failed(#[expect(dead_code, reason = "it is there to be leaked")] String);

impl From<Rejected> for Failed {
    fn from(why: Rejected) -> Self {
        Self(why.to_string())
    }
}

/// Its arguments, values and errors all hold the word "xyzzy".
#[cached(name = "seen.row", strategy = "logical_expire", ttl = 10, tags(("owner", who)))]
async fn row(who: &str) -> Result<String, Failed> {
    sleep(SECOND / 4).await;
    if who.ends_with('!') { Err(Failed(who.into())) } else { Ok(who.repeat(10)) }
}

#[track_caller]
fn assert_has(page: &str, series: &str, labels: &str, value: &str) {
    let line = format!("{series}{{namespace=\"cache\"{labels}}} {value}");
    assert!(page.lines().any(|it| it == line), "no `{line}` in\n{page}");
}

#[tokio::test(start_paused = true)]
async fn the_metrics_tell_what_happened() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let fleet = Fleet::new();
    let config = Config::default()
        .local(LocalConfig::default().max_entries(1))
        .origin("default", OriginConfig::default().min_calls(4).error_percent(25));
    let [first, rt] = [(); 2].map(|()| fleet.join(config.clone()));
    first.scope(row("xyzzy-a")).await.unwrap();

    let _entered = rt.enter();
    for _ in 0..3 {
        row("xyzzy-a").await.unwrap();
    }
    rt.publish_metrics();
    sleep(11 * SECOND).await;
    row("xyzzy-a").await.unwrap();
    _ = tokio::join!(row("xyzzy-b"), row("xyzzy-b"), row("xyzzy-c"));
    row("xyzzy!").await.unwrap_err();
    row("xyzzy-d").await.unwrap_err();
    fleet.cut_off(&rt);
    rt.invalidate("seen.row", ("xyzzy-a",)).await.unwrap_err();
    rt.publish_metrics();
    rt.publish_metrics();

    let page = recorder.handle().render();
    for (series, label, value) in [
        ("cache_hits_total", ",tier=\"local\"", "2"),
        ("cache_hits_total", ",tier=\"redis\"", "1"),
        ("cache_stale_hits_total", "", "1"),
        ("cache_misses_total", "", "5"),
        ("cache_coalesced_total", "", "1"),
        ("cache_loads_total", "", "4"),
        ("cache_load_failures_total", "", "1"),
        ("cache_refusals_total", ",reason=\"breaker\"", "1"),
        ("cache_refusals_total", ",reason=\"rate\"", "0"),
        ("cache_load_duration_seconds_count", "", "5"),
        ("cache_load_duration_seconds_sum", "", "1.25"),
    ] {
        assert_has(&page, series, &format!(",function=\"seen.row\"{label}"), value);
    }
    assert_has(&page, "cache_redis_up", ",server=\"primary\"", "0");
    assert_has(&page, "cache_pending_invalidations", "", "1");
    assert_has(&page, "cache_breaker_state", ",origin=\"default\",state=\"open\"", "1");
    assert_has(&page, "cache_breaker_state", ",origin=\"default\",state=\"closed\"", "0");
    assert!(!page.contains("xyzzy"));
    let mut of_functions = page.lines().filter(|line| line.contains("function="));
    assert!(of_functions.all(|line| line.contains("seen.row")), "uncalled functions have series");

    let manual = include_str!("../../docs/observability.md");
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}

#[tokio::test]
async fn a_runtime_publishes_by_itself() {
    // The global recorder needs a process of its own.
    let Some(parent) = Parent::connect() else {
        let page: String = Child::spawn().receive().await;
        return assert_has(&page, "cache_misses_total", ",function=\"seen.row\"", "1");
    };
    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    row("xyzzy").await.unwrap();
    eventually("the miss is published", async || recorder.render().contains("misses")).await;
    // Every series of one round is there once its last one is.
    eventually("the round ends", async || recorder.render().contains("cache_refreshes")).await;
    parent.send(&recorder.render());
}

#[tokio::test(start_paused = true)]
async fn loads_and_refreshes_are_spans_inside_the_callers() {
    #[cached(name = "seen.traced", strategy = "logical_expire", ttl = 1)]
    async fn traced() {
        tracing::info!("querying");
    }
    let logs = Logs::capture();
    let _entered = cache_runtime::testing::runtime().enter();
    traced().instrument(tracing::info_span!("first")).await;
    sleep(2 * SECOND).await;
    traced().instrument(tracing::info_span!("second")).await;
    sleep(SECOND).await;

    let [load, refresh] =
        ["load", "refresh"].map(|it| format!("cache.{it}{{function=\"seen.traced\"}}"));
    assert_eq!(logs.containing(&[&format!("first:{load}:"), "querying"]).len(), 1);
    assert_eq!(logs.containing(&[&format!("second:{refresh}:{load}:"), "querying"]).len(), 1);
}

#[tokio::test]
async fn no_password_argument_or_value_shows_anywhere() {
    let (logs, mut redis) = (Logs::capture(), Redis::start());
    redis.run(&["ACL", "SETUSER", "app", "on", ">xyzzy-password", "~*", "&*", "+@all"]);
    let config =
        cache_tests::patient_config(format!("redis://app:xyzzy-password@{}", redis.address()))
            .max_value_bytes(200)
            .hotspot(cache_runtime::HotspotConfig::default().threshold(1))
            .origin("default", OriginConfig::default().min_calls(4).error_percent(1));
    let rt = Runtime::new(config.clone()).await.unwrap();
    let _entered = rt.enter();

    row("xyzzy").await.unwrap();
    row("xyzzy, and too large to be shared").await.unwrap();
    for key in redis.keys() {
        redis.run(&["SET", &key, "xyzzy garbage"]);
    }
    Runtime::new(config.clone()).await.unwrap().scope(row("xyzzy")).await.unwrap();
    redis.kill();
    row("xyzzy in an outage").await.unwrap();
    row("xyzzy!").await.unwrap_err();

    let limiter = rt.rate_limiter("seen", 1, 3_600 * SECOND).unwrap();
    let shown = format!(
        "{:?}",
        (
            (&config, &rt, rt.stats(), rt.health(), rt.hot_keys().await),
            row("xyzzy, refused").await.unwrap_err(),
            (limiter.check("xyzzy").await, limiter.check("xyzzy").await, &limiter),
            rt.invalidate("seen.row", ("xyzzy",)).await.unwrap_err(),
            rt.invalidate("seen.row", ("xyzzy", "xyzzy")).await.unwrap_err(),
            rt.invalidate_tag(("owner", "xyzzy")).await.unwrap_err(),
            Runtime::new(config.clone()).await.unwrap_err(),
        )
    );
    rt.shutdown().await;

    assert!(!shown.contains("xyzzy"), "{shown}");
    assert!(!logs.containing(&["seen.row"]).is_empty());
    assert_eq!(logs.containing(&["xyzzy"]), [""; 0]);
}

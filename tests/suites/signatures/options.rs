//! That each option reaches the runtime, in each form that it can be written in.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use cache_runtime::testing::{self, Fleet};
use cache_runtime::{Config, OriginConfig, Reason, Rejected, cached, runtime};
use futures_util::future::join_all;
use tokio::time::{advance, sleep};

use super::{Fault, Outcome, isolate, load, loads};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
enum Problem {
    NotFound,
    Refused(Reason),
}

impl From<Rejected> for Problem {
    fn from(why: Rejected) -> Self {
        Self::Refused(why.reason())
    }
}

#[tokio::test(start_paused = true)]
async fn every_form_of_duration() {
    static EVALUATIONS: AtomicU32 = AtomicU32::new(0);
    fn computed() -> Duration {
        EVALUATIONS.fetch_add(1, Ordering::Relaxed);
        2 * SECOND
    }
    macro_rules! lasting {
        ($($name:ident: $ttl:expr),*) => {
            $(
                #[cached(ttl = $ttl, jitter = 0)]
                async fn $name() -> u32 {
                    load().await
                }
            )*
            let call_all = async || { $($name().await;)* };
            let _runtime = isolate();
            for (wait, expected) in [(0, 7), (1990, 7), (20, 13)] {
                advance(Duration::from_millis(wait)).await;
                call_all().await;
                assert_eq!(loads(), expected, "after {wait} ms more");
            }
        };
    }
    lasting!(whole: 2, float: 1.995, text: "1s 995ms", constant: 2 * SECOND, call: computed(), seconds: 1 + 1, forever: "forever");
    assert_eq!(EVALUATIONS.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_zero_ttl_turns_caching_off() {
    #[cached(ttl = 0)]
    async fn number() -> u32 {
        load().await
    }
    let _runtime = isolate();
    assert_eq!([number().await, number().await], [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn ttl_from_sees_what_is_inside_ok() {
    fn by_length(text: &str) -> Duration {
        SECOND * u32::try_from(text.len()).unwrap()
    }
    #[cached(ttl_from = by_length, jitter = 0.0)]
    async fn by_path(text: &str) -> Outcome<String> {
        load().await;
        Ok(text.to_owned())
    }
    #[cached(ttl_from = |seconds| u64::from(*seconds), jitter = 0.0)]
    async fn by_closure(seconds: u32) -> u32 {
        load().await;
        seconds
    }
    let _runtime = isolate();
    for expected in [5, 8] {
        for text in ["", "a", "abc"] {
            by_path(text).await.unwrap();
        }
        assert_eq!([by_closure(1).await, by_closure(3).await], [1, 3]);
        assert_eq!(loads(), expected);
        advance(2 * SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_stands_in_for_an_error_that_is_not_send() {
    #[cached(ttl = 1, stale_if_error = 10)]
    async fn number() -> Result<u32, Box<dyn std::error::Error>> {
        Some(load().await).filter(|number| *number == 1).ok_or("down".into())
    }
    let _runtime = isolate();
    assert_eq!(number().await.unwrap(), 1);
    advance(2 * SECOND).await;
    assert_eq!((number().await.unwrap(), loads()), (1, 2));
    advance(20 * SECOND).await;
    assert_eq!(number().await.unwrap_err().to_string(), "down");
}

#[tokio::test(start_paused = true)]
async fn max_stale_and_refresh_every() {
    #[cached(strategy = "logical_expire", ttl = 1, max_stale = 5)]
    async fn bounded() -> u32 {
        load().await
    }
    #[cached(strategy = "never_expire", refresh_every = 10, jitter = 0)]
    async fn pinned() -> u32 {
        load().await
    }
    let _runtime = isolate();
    assert_eq!(bounded().await, 1);
    advance(7 * SECOND).await;
    assert_eq!([bounded().await, pinned().await], [2, 3]);
    sleep(15 * SECOND).await;
    assert_eq!(loads(), 4);
}

#[tokio::test]
async fn waiters_share_an_error_if_it_can_be_cloned() {
    #[cached]
    async fn cloned() -> Result<u32, Problem> {
        load().await;
        Err(Problem::NotFound)
    }
    #[cached(strategy = "logical_expire", clone_error = |fault| Fault(fault.0.clone()))]
    async fn copied() -> Outcome<u32> {
        Err(Fault(load().await.to_string()))
    }
    #[cached]
    async fn unshared() -> Outcome<u32> {
        Err(Fault(load().await.to_string()))
    }
    let _runtime = isolate();
    assert_eq!(join_all((0..3).map(|_| cloned())).await, vec![Err(Problem::NotFound); 3]);
    let copies = join_all((0..3).map(|_| copied())).await;
    assert!(copies.iter().all(|copy| *copy == Err(Fault("2".into()))), "{copies:?}");
    assert!(join_all((0..3).map(|_| unshared())).await.iter().all(Result::is_err));
    assert_eq!(loads(), 5);
}

#[tokio::test(start_paused = true)]
async fn error_ttl_keeps_an_error() {
    #[cached(error_ttl = 2)]
    async fn failing() -> Result<(), u32> {
        Err(load().await)
    }
    let _runtime = isolate();
    assert_eq!([failing().await, failing().await], [Err(1), Err(1)]);
    advance(3 * SECOND).await;
    assert_eq!(failing().await, Err(2));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_gives_the_fallback_or_else_an_error_and_neither_is_cached() {
    async fn hang<T>() -> T {
        load().await;
        std::future::pending().await
    }
    #[cached(timeout = 1)]
    async fn converted() -> Result<u32, Problem> {
        hang().await
    }
    #[cached(strategy = "logical_expire", timeout = "1s", entry = preferred_entry, fallback = |why| {
        sleep(SECOND).await;
        Ok(format!("{:?} {name} {low}", why.reason()))
    })]
    async fn preferred(name: &str, (low, _): (u32, u32)) -> Result<String, Problem> {
        hang().await
    }
    struct Conn {
        queries: u32,
    }
    impl Conn {
        #[cached(timeout = 1, skip(self, other), fallback = |_| self.queries + other.queries)]
        async fn borrowed(&mut self, other: &mut Self) -> u32 {
            (self.queries, other.queries) = (self.queries + 1, other.queries + 10);
            hang().await
        }
    }
    let _runtime = isolate();
    let (mut first, mut second) = (Conn { queries: 0 }, Conn { queries: 0 });
    for round in 1..=2 {
        assert_eq!(converted().await, Err(Problem::Refused(Reason::Timeout)));
        assert_eq!(preferred("a", (1, 2)).await.unwrap(), "Timeout a 1");
        assert_eq!(first.borrowed(&mut second).await, round * 11);
        assert_eq!(loads(), round * 3);
    }
}

#[tokio::test]
async fn failure_if_decides_what_opens_the_named_origins_breaker() {
    const ORIGIN: &str = "signature-origin";
    fn never(_: &Problem) -> bool {
        false
    }
    #[cached(origin = ORIGIN, failure_if = never)]
    async fn harmless() -> Result<u32, Problem> {
        Err(Problem::NotFound)
    }
    #[cached(origin = "signature-origin", failure_if = |problem| *problem == Problem::NotFound)]
    async fn harmful() -> Result<u32, Problem> {
        Err(Problem::NotFound)
    }
    let guard = OriginConfig::default().error_percent(50).min_calls(2);
    let _runtime = testing::runtime_with(Config::default().origin(ORIGIN, guard)).enter();
    for _ in 0..3 {
        assert_eq!(harmless().await, Err(Problem::NotFound));
    }
    for _ in 0..4 {
        harmful().await.unwrap_err();
    }
    assert_eq!(harmless().await, Err(Problem::Refused(Reason::Breaker)));
}

#[tokio::test]
async fn tiers_and_weigh() {
    #[derive(Clone)]
    struct NoSerde(u32);

    #[cached(name = "signature-local", tier = "local", weigh = |value| value.0 as usize * 100)]
    async fn local() -> NoSerde {
        NoSerde(load().await)
    }
    #[cached(name = "signature-remote", tier = "redis")]
    async fn remote() -> u32 {
        load().await
    }
    let _counting = isolate();
    let fleet = Fleet::new();
    for (own_load, shared_load) in [(1, 2), (3, 2)] {
        let _member = fleet.join(Config::default()).enter();
        for _ in 0..2 {
            assert_eq!([local().await.0, remote().await], [own_load, shared_load]);
        }
        let stats = runtime().stats();
        assert_eq!(stats.function("signature-local").unwrap().bytes, own_load as usize * 100);
        assert_eq!(stats.function("signature-remote").unwrap().entries, 0);
    }
}

#[tokio::test]
async fn name_version_and_secret_show_in_redis() {
    #[cached(name = "signature-open", version = 7)]
    async fn open(token: &str) -> u32 {
        load().await
    }
    #[cached(name = "signature-secret", secret, strategy = "logical_expire", key(token))]
    async fn secret(token: &str) -> u32 {
        load().await
    }
    let _counting = isolate();
    let redis = cache_tests::Redis::start();
    let _runtime = cache_runtime::Runtime::new(redis.config()).await.unwrap().enter();
    assert_eq!([open("shown").await, secret("hidden").await, secret("hidden").await], [1, 2, 2]);

    let keys = redis.keys();
    assert!(keys.iter().any(|key| key.contains("signature-secret")), "{keys:?}");
    assert!(!keys.iter().any(|key| key.contains("hidden")), "{keys:?}");
    let key = keys.iter().find(|key| key.contains("signature-open") && key.contains("shown"));
    let fields: Vec<String> = redis.query(&["HKEYS", key.unwrap()]);
    assert!(fields.iter().any(|field| field.contains("7:")), "{fields:?}");
}

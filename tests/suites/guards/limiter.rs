//! `RateLimiter`.

use cache_runtime::RateLimiter;
use cache_runtime::testing::Fleet;
use cache_tests::{Cluster, Redis, patient_config};
use futures_util::future::join_all;

use super::*;

const MINUTE: Duration = Duration::from_mins(1);
/// So long that no turn comes back during a test.
const DAY: Duration = Duration::from_hours(24);

/// How many of `calls` at once, dealt out over `limiters`, are let through.
async fn passed(limiters: &[RateLimiter], key: &str, calls: usize) -> usize {
    let checks = limiters.iter().cycle().take(calls).map(|limiter| limiter.check(key));
    join_all(checks).await.iter().filter(|outcome| outcome.is_ok()).count()
}

async fn limiter(config: Config, limit: u32) -> (Runtime, [RateLimiter; 1]) {
    let rt = Runtime::new(config).await.unwrap();
    let limiter = rt.rate_limiter("api", limit, DAY).unwrap();
    (rt, [limiter])
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_limit_over_the_fleet_and_regains_it_evenly() {
    let fleet = Fleet::new();
    let members = [(); 3].map(|()| fleet.join(Config::default()));
    let limiters = members.each_ref().map(|rt| rt.rate_limiter("api", 100, MINUTE).unwrap());
    assert_eq!(passed(&limiters, "ann", 300).await, 100);
    assert_eq!(passed(&limiters, "bob", 300).await, 100);

    let why = limiters[0].check("ann").await.unwrap_err();
    assert_eq!((why.reason(), why.retry_after()), (Reason::Rate, ms(600)));
    sleep(why.retry_after()).await;
    assert_eq!(passed(&limiters, "ann", 300).await, 1);
    sleep(MINUTE / 2).await;
    assert_eq!(passed(&limiters, "ann", 300).await, 50);
    sleep(10 * MINUTE).await;
    assert_eq!(passed(&limiters, "ann", 300).await, 100);
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_does_not_divide_its_period_is_exact() {
    let rt = testing::runtime();
    for limit in [1, 3, 7, 999] {
        let limiters = [rt.rate_limiter("api", limit, SECOND).unwrap()];
        assert_eq!(passed(&limiters, "ann", 2_000).await, limit as usize);
    }
}

#[tokio::test(start_paused = true)]
async fn names_and_namespaces_are_apart() {
    let fleet = Fleet::new();
    for (namespace, name, key) in [("x", "a", "b c"), ("x", "a b", "c"), ("y", "a", "b c")] {
        let rt = fleet.join(Config::default().namespace(namespace));
        assert_eq!(passed(&[rt.rate_limiter(name, 1, MINUTE).unwrap()], key, 2).await, 1);
    }
}

#[tokio::test]
async fn impossible_limits_are_errors() {
    let rt = testing::runtime();
    let error = |limit, period| rt.rate_limiter("api", limit, period).unwrap_err().to_string();
    assert!(error(0, MINUTE).contains("api.limit"));
    assert!(error(1, Duration::ZERO).contains("api.period"));
    assert!(error(1, Duration::MAX).contains("api.period"));
    assert!(rt.rate_limiter("api", u32::MAX, ms(1)).unwrap().check("").await.is_ok());
}

#[tokio::test]
async fn on_redis_a_key_over_its_limit_costs_no_command() {
    let redis = Redis::start();
    let ((_a, first), (_b, second)) =
        (limiter(redis.config(), 10).await, limiter(redis.config(), 10).await);
    assert_eq!(passed(&first, "ann", 6).await, 6);
    assert_eq!(passed(&second, "ann", 6).await, 4);
    assert_eq!(passed(&first, "ann", 1).await, 0);

    let mut monitor = redis.monitor();
    assert_eq!(passed(&[first, second].concat(), "ann", 1_000).await, 0);
    assert_eq!(monitor.commands(), [""; 0]);
}

#[tokio::test]
async fn any_text_is_a_key_and_none_of_it_reaches_a_cluster() {
    let cluster = Cluster::start().await;
    let (_a, first) = limiter(patient_config(cluster.target()), 2).await;
    let (_b, second) = limiter(patient_config(cluster.target()), 2).await;
    let mut keys: Vec<_> = (0..60).map(|client| format!("{{private}}{client}")).collect();
    keys.extend(["", "{}", "*", "private\r\nPING", "\0"].map(String::from));
    keys.push("private".repeat(100_000));
    for key in &keys {
        assert_eq!((passed(&first, key, 1).await, passed(&second, key, 2).await), (1, 1));
    }

    for node in &cluster.nodes {
        let stored = node.keys();
        assert!(stored.iter().any(|key| key.starts_with("cache:r/")), "the keys spread");
        for key in stored {
            assert!(key.len() < 64 && !key.contains("private"));
            assert_ne!(node.query::<i64>(("PTTL", &key)), -1);
        }
    }
}

#[tokio::test]
async fn garbage_in_a_bucket_heals() {
    let redis = Redis::start();
    assert_eq!(passed(&limiter(redis.config(), 2).await.1, "ann", 1).await, 1);
    let key = redis.keys().into_iter().find(|key| key.starts_with("cache:r/")).unwrap();

    for (command, garbage) in [("SET", "text"), ("SET", "nan"), ("SET", "1e300"), ("LPUSH", "x")] {
        redis.run(&["DEL", &key]);
        redis.run(&[command, &key, garbage]);
        let ((_a, first), (_b, second)) =
            (limiter(redis.config(), 2).await, limiter(redis.config(), 2).await);
        assert_eq!(
            (passed(&first, "ann", 1).await, passed(&second, "ann", 2).await),
            (1, 1),
            "{garbage}"
        );
    }
}

#[tokio::test]
async fn without_redis_a_process_goes_on_counting() {
    let mut redis = Redis::start();
    let (_rt, limiters) = limiter(redis.config(), 10).await;
    assert_eq!(passed(&limiters, "ann", 4).await, 4);
    redis.kill();
    assert_eq!(passed(&limiters, "ann", 20).await, 6);
}

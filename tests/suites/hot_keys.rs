//! Finding hot keys, reloading them early, and reading them ahead.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cache_runtime::testing::{self, Fleet};
use cache_runtime::{Config, FunctionStats, HotspotConfig, Runtime, cached};
use cache_tests::{Cluster, Redis, eventually, patient_config};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(10);

fn hot_at(threshold: u64) -> HotspotConfig {
    HotspotConfig::default().interval(SECOND).threshold(threshold)
}

fn join<const N: usize>(fleet: &Fleet, hotspot: &HotspotConfig) -> [Runtime; N] {
    [(); N].map(|()| fleet.join(Config::default().hotspot(hotspot.clone())))
}

fn stats(rt: &Runtime, function: &str) -> FunctionStats {
    rt.stats().function(function).unwrap().clone()
}

async fn hot(rt: &Runtime) -> Vec<String> {
    rt.hot_keys().await.into_iter().map(|hot| hot.key).collect()
}

#[cached(name = "hot.item", ttl = "1h")]
async fn item(id: u64) -> u64 {
    id
}

/// Every member calls each of `ids` a hundred times a second.
async fn traffic(members: &[Runtime], ids: &[u64], seconds: u32) {
    for _ in 0..seconds * 100 {
        for member in members {
            for &id in ids {
                member.scope(item(id)).await;
            }
        }
        sleep(TICK).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_no_process_calls_enough_is_hot_for_the_fleet_and_cools() {
    let members = join::<5>(&Fleet::new(), &hot_at(300));
    tokio::join!(traffic(&members[..4], &[1], 4), traffic(&members[..1], &[2], 4));

    for member in &members {
        let [hot] = &member.hot_keys().await[..] else { panic!("one hot key") };
        assert_eq!((&*hot.function, &*hot.key), ("hot.item", "1"));
        assert!((390.0..=410.0).contains(&hot.rate), "{hot:?}");
    }
    traffic(&members[..1], &[1], 3).await;
    assert_eq!(hot(&members[0]).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_process_that_sees_enough_does_not_wait_for_the_interval() {
    let rt = testing::runtime_with(Config::default().hotspot(hot_at(100)));
    for _ in 0..99 {
        rt.scope(item(7)).await;
    }
    assert_eq!(hot(&rt).await, [""; 0]);
    rt.scope(item(7)).await;
    assert_eq!(hot(&rt).await, ["7"]);

    sleep(3 * SECOND).await;
    assert_eq!(hot(&rt).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn only_the_top_keys_are_hot_and_none_when_switched_off() {
    for (hotspot, expected) in
        [(hot_at(50).top(2), &["3", "2"][..]), (hot_at(50).enabled(false), &[])]
    {
        let members = join::<2>(&Fleet::new(), &hotspot);
        traffic(&members, &[1, 2, 2, 3, 3, 3], 3).await;
        assert_eq!(hot(&members[0]).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_process_that_is_cut_off_goes_by_its_own_counts() {
    let fleet = Fleet::new();
    let members = join::<2>(&fleet, &hot_at(150));
    fleet.cut_off(&members[0]);
    traffic(&members, &[1, 2, 2], 4).await;
    assert_eq!(hot(&members[0]).await, ["2"]);

    fleet.reconnect(&members[0]);
    traffic(&members, &[1, 2, 2], 3).await;
    assert_eq!(hot(&members[0]).await, ["2", "1"]);
}

#[derive(Clone)]
struct Db {
    latency: Duration,
    loads: Arc<AtomicU64>,
}

impl Db {
    fn taking(millis: u64) -> Self {
        Self { latency: Duration::from_millis(millis), loads: Arc::default() }
    }

    async fn revision(&self) -> u64 {
        sleep(self.latency).await;
        self.loads.fetch_add(1, Relaxed) + 1
    }
}

#[cached(name = "hot.page", strategy = "logical_expire", ttl = 1, skip(db))]
async fn page(db: &Db) -> u64 {
    db.revision().await
}

#[cached(name = "hot.remote", strategy = "logical_expire", ttl = 1, tier = "redis", skip(db))]
async fn remote(db: &Db) -> u64 {
    db.revision().await
}

/// Four processes call one key, none of them enough to find it hot, through twenty reloads.
async fn assert_never_stale(name: &str, db: &Db, call: impl AsyncFn(&Db) -> u64) -> Duration {
    let members = join::<4>(&Fleet::new(), &hot_at(300));
    let stale = || members.iter().map(|member| stats(member, name).stale_hits).sum::<u64>();
    let round = async || {
        let mut revision = 0;
        for member in &members {
            revision = member.scope(call(db)).await;
        }
        sleep(TICK).await;
        revision
    };
    for _ in 0..400 {
        round().await;
    }

    let (start, stale_before, mut revision) = (Instant::now(), stale(), round().await);
    let last = revision + 20;
    while revision < last {
        let began = Instant::now();
        let next = round().await;
        assert_eq!(began.elapsed(), TICK, "a caller waited");
        assert!(next <= revision + 1, "a load that no caller saw");
        revision = next;
    }
    assert_eq!(stale(), stale_before);
    assert_eq!(db.loads.load(Relaxed), last);
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_is_reloaded_once_in_the_fleet_before_each_expiry() {
    let took = assert_never_stale("hot.page", &Db::taking(100), page).await;
    assert!(took > 14 * SECOND, "20 reloads in {took:?}");
}

#[tokio::test(start_paused = true)]
async fn the_reload_starts_early_enough_for_a_slow_load() {
    assert_never_stale("hot.page", &Db::taking(600), page).await;
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_without_a_local_copy_is_reloaded_early_too() {
    assert_never_stale("hot.remote", &Db::taking(100), remote).await;
}

#[tokio::test(start_paused = true)]
async fn a_key_is_reloaded_early_only_if_it_has_turned_hot() {
    for (calls, loads) in [(50, 1), (150, 2)] {
        let hotspot = hot_at(100).interval(10 * SECOND);
        let rt = testing::runtime_with(Config::default().hotspot(hotspot));
        let (_entered, db) = (rt.enter(), Db::taking(0));
        for _ in 0..calls {
            page(&db).await;
        }
        sleep(85 * TICK).await;
        assert_eq!(page(&db).await, 1);
        sleep(TICK).await;
        assert_eq!(db.loads.load(Relaxed), loads);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_process_reads_the_hot_keys_ahead() {
    let fleet = Fleet::new();
    let members = join::<1>(&fleet, &hot_at(50));
    members[0].scope(item(9)).await;
    traffic(&members, &[1, 2, 3], 3).await;

    let [new] = join(&fleet, &hot_at(50));
    new.scope(item(1)).await;
    sleep(TICK).await;
    for id in [2, 3, 9] {
        assert_eq!(new.scope(item(id)).await, id);
    }
    let stats = stats(&new, "hot.item");
    assert_eq!((stats.local_hits, stats.redis_hits, stats.loads), (2, 2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_key_shows_its_parts_unless_it_is_secret_and_never_in_debug() {
    #[cached(name = "hot.open")]
    async fn open(user: &str, page: u32) -> usize {
        user.len() + page as usize
    }
    #[cached(name = "hot.secret", secret)]
    async fn secret(token: &str) -> usize {
        token.len()
    }
    let rt = testing::runtime_with(Config::default().hotspot(hot_at(1)));
    rt.scope(async { (open("ann", 7).await, open("ann", 7).await, secret("hunter2").await) }).await;

    let keys = rt.hot_keys().await;
    assert!(keys[0].key.contains("ann") && keys[0].key.contains('7'));
    assert!(keys[1].function == "hot.secret" && !keys[1].key.contains("hunter2"));
    assert!(!format!("{keys:?}").contains("ann"));
}

#[tokio::test]
async fn the_top_100_of_a_million_zipf_keys_are_found() {
    let mut sum = 0.0;
    let cumulative = (1..=1_000_000).map(|rank| {
        sum += f64::from(rank).powf(-0.99);
        sum
    });
    let cumulative: Vec<f64> = cumulative.collect();
    // Calls are counted whether or not they are cached, and this saves the time of the misses.
    let config = Config::default().enabled(false).hotspot(hot_at(1).interval(3_600 * SECOND));
    let rt = Runtime::new(config).await.unwrap();
    let (_entered, mut random) = (rt.enter(), fastrand::Rng::with_seed(1));
    let mut calls = HashMap::<u64, u32>::new();
    for _ in 0..500_000 {
        let point = random.f64() * sum;
        let id = cumulative.partition_point(|&below| below < point) as u64;
        *calls.entry(item(id).await).or_default() += 1;
    }

    let mut truth: Vec<_> = calls.into_iter().collect();
    truth.sort_by_key(|&(id, calls)| (std::cmp::Reverse(calls), id));
    let found = hot(&rt).await;
    let hits = truth[..100].iter().filter(|(id, _)| found.contains(&id.to_string())).count();
    assert!(found.len() == 100 && hits >= 95, "found {hits}");
}

/// On real servers, with the calls in bursts so that a slow machine makes enough of them.
async fn assert_shared(config: Config) {
    let config = config.hotspot(hot_at(100).interval(SECOND / 2));
    let connect = async || Runtime::new(config.clone()).await.unwrap();
    let caller = connect().await;
    eventually("a new process has read the hot keys ahead", async || {
        for id in [1, 2].repeat(100) {
            caller.scope(item(id)).await;
        }
        let new = connect().await;
        new.scope(item(1)).await;
        let listed = hot(&new).await.len() == 2;
        sleep(5 * TICK).await;
        listed && stats(&new, "hot.item").entries == 2
    })
    .await;
    let idle = connect().await;
    eventually("the keys cool", async || hot(&idle).await.is_empty()).await;
}

#[tokio::test]
async fn hot_keys_pass_through_redis_in_keys_that_expire() {
    let redis = Redis::start();
    assert_shared(redis.config()).await;
    eventually("the rankings expire", async || !redis.keys().iter().any(|key| key.contains(":h/")))
        .await;
}

#[tokio::test]
async fn redis_sums_the_calls_of_processes() {
    let redis = Redis::start();
    let config = redis.config().hotspot(hot_at(100).interval(SECOND / 2));
    let first = Runtime::new(config.clone()).await.unwrap();
    let second = Runtime::new(config).await.unwrap();
    // Two reports can fall either side of a window's end, so each try has a key of its own.
    let (mut id, mut keys) = (0, Vec::new());
    eventually("a key is hot", async || {
        id += 1;
        for member in [&first, &second].repeat(60) {
            member.scope(item(id)).await;
        }
        keys = first.hot_keys().await;
        !keys.is_empty()
    })
    .await;
    assert!(keys.iter().all(|hot| (100..=120).contains(&hot.calls)), "{keys:?}");
}

#[tokio::test]
async fn hot_keys_pass_through_a_cluster() {
    let cluster = Cluster::start().await;
    assert_shared(patient_config(cluster.target())).await;
}

#[tokio::test]
async fn garbage_in_a_ranking_is_ignored() {
    let redis = Redis::start();
    let config = redis.config().hotspot(hot_at(1).interval(3_600 * SECOND));
    let (seconds, _): (u64, u64) = redis.query("TIME");
    let rankings = [0, 1].map(|back| format!("cache:h/3600000:{}", seconds / 3_600 - back));
    let members: [&[u8]; 5] =
        [b"", b"\xff", b"\x01short", b"\x00no such function", b"\x00hot.item"];
    for ranking in &rankings {
        for member in members {
            redis.query::<()>(("ZADD", ranking, 5, member));
        }
    }
    let rt = Runtime::new(config).await.unwrap();
    assert_eq!(hot(&rt).await.len(), 1, "only the last member is well formed");

    for ranking in &rankings {
        redis.run(&["SET", ranking, "text"]);
    }
    assert_eq!(rt.scope(item(1)).await, 1);
    assert_eq!(hot(&rt).await, ["1"]);
}

//! `max_qps`.

use cache_runtime::testing::Fleet;
use cache_tests::{Cluster, Redis, eventually, finishes, patient_config};
use futures_util::future::join_all;

use super::*;

/// Calls for ever-new keys, spread evenly over the members: ten in each millisecond.
async fn flood(members: &[Runtime], db: &Db, seconds: u64) {
    for call in 0..seconds * 10_000 {
        let member = &members[usize::try_from(call).unwrap() % members.len()];
        let id = fastrand::u64(1 << 32..);
        if let Err(fault) = member.scope(refusable(db, id)).await {
            assert_eq!(refusal(Err(fault)).0, Reason::Rate);
        }
        if call % 10 == 9 {
            sleep(ms(1)).await;
        }
    }
}

fn join_four(fleet: &Fleet) -> [Runtime; 4] {
    [(); 4].map(|()| fleet.join(guarded(guards().max_qps(100))))
}

#[track_caller]
fn assert_about_100(db: &Db, from: Instant) {
    let queries = db.queries_in_second(from);
    assert!((90..=110).contains(&queries), "{queries} queries in a second");
}

#[tokio::test(start_paused = true)]
async fn a_flood_from_four_processes_reaches_the_origin_at_max_qps() {
    let (members, db, start) = (join_four(&Fleet::new()), Db::default(), Instant::now());
    flood(&members, &db, 3).await;

    assert!(db.queries_in_second(start) <= 200);
    for tenths in 10..=20 {
        assert_about_100(&db, start + ms(100 * tenths));
    }
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_each_process_keeps_its_share_even_if_it_was_idle() {
    let (fleet, db) = (Fleet::new(), Db::default());
    let members = join_four(&fleet);
    sleep(2 * SECOND).await;
    for member in &members {
        fleet.cut_off(member);
    }

    let start = Instant::now();
    flood(&members, &db, 2).await;
    assert_about_100(&db, start + SECOND);

    let start = Instant::now();
    flood(&members[..1], &db, 1).await;
    assert!((22..=28).contains(&db.queries_in_second(start)));
}

#[tokio::test(start_paused = true)]
async fn an_outage_does_not_begin_with_a_burst() {
    let (fleet, db) = (Fleet::new(), Db::default());
    let members = join_four(&fleet);
    sleep(2 * SECOND).await;
    flood(&members, &db, 2).await;
    for member in &members {
        fleet.cut_off(member);
    }

    let start = Instant::now();
    flood(&members, &db, 1).await;
    assert_about_100(&db, start);
}

#[tokio::test(start_paused = true)]
async fn only_loads_count_and_a_refusal_is_immediate_and_says_when_to_retry() {
    let (_entered, db) = (runtime(guards().max_qps(2)).enter(), Db::default());
    let start = Instant::now();
    for id in [1, 2].repeat(50) {
        assert_eq!(refusable(&db, id).await, Ok(id));
    }
    assert_eq!(refusal(refusable(&db, 3).await), (Reason::Rate, ms(500)));
    assert_eq!(start.elapsed(), Duration::ZERO);

    sleep(ms(499)).await;
    assert_eq!(refusal(refusable(&db, 3).await), (Reason::Rate, ms(1)));
    sleep(ms(1)).await;
    assert_eq!(refusable(&db, 3).await, Ok(3));
}

#[tokio::test(start_paused = true)]
async fn a_fleet_that_wants_one_key_uses_one_turn() {
    let (fleet, db) = (Fleet::new(), Db::taking(ms(100)));
    let members = [(); 4].map(|()| fleet.join(guarded(guards().max_qps(1))));
    let calls = members.iter().cycle().take(100).map(|member| member.scope(refusable(&db, 7)));
    assert_eq!(join_all(calls).await, vec![Ok(7); 100]);
    assert_eq!(db.queries(), 1);
}

#[tokio::test(start_paused = true)]
async fn callers_that_cannot_be_refused_wait_their_turn() {
    let (members, db, start) = (join_four(&Fleet::new()), Db::default(), Instant::now());
    let calls =
        (0..500).zip(members.iter().cycle()).map(|(id, member)| member.scope(patient(&db, id)));
    assert_eq!(join_all(calls).await, (0..500).map(Some).collect::<Vec<_>>());

    assert_eq!(db.queries(), 500);
    for second in 1..4 {
        assert_about_100(&db, start + second * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn callers_that_give_up_leave_no_debt() {
    let rt = runtime(guards().max_qps(10));
    let (_entered, db) = (rt.enter(), Db::default());
    join_all((0..1_000).map(|id| tokio::time::timeout(ms(50), patient(&db, id)))).await;
    assert_eq!(rt.health().origins[0].waiting, 0);

    sleep(ms(200)).await;
    assert_eq!(refusable(&db, 1).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn background_reloads_leave_turns_and_slots_to_callers() {
    let (_entered, db) = (runtime(guards().max_qps(10).max_concurrent(1)).enter(), Db::default());
    make_stale(0..30).await;
    for id in 0..30 {
        assert_eq!(refreshed(&db, id).await, Ok(id));
    }
    sleep(ms(10)).await;
    assert_eq!(db.queries(), 5, "half of the burst");

    assert_eq!(refusable(&db, 100).await, Ok(100));
    join_all((101..120).map(|id| patient(&db, id))).await;
    assert_eq!(db.ids()[5..], (100..120).collect::<Vec<_>>());

    sleep(5 * SECOND).await;
    assert_eq!(db.queries(), 50);
}

#[tokio::test(start_paused = true)]
async fn a_flood_does_not_stop_refreshing() {
    let rt = runtime(guards().max_qps(10));
    let (_entered, db) = (rt.enter(), Db::default());
    make_stale(0..1).await;
    for id in 1..700 {
        _ = refusable(&db, id).await;
        if id == 50 {
            assert_eq!(refreshed(&db, 0).await, Ok(0));
        }
        sleep(ms(10)).await;
    }
    assert!(db.ids().contains(&0));
}

async fn connect(config: Config, max_qps: u32) -> Runtime {
    Runtime::new(config.origin("default", guards().max_qps(max_qps))).await.unwrap()
}

#[tokio::test]
async fn refusals_cost_redis_next_to_nothing() {
    let (redis, db) = (Redis::start(), Db::default());
    let mut members = Vec::new();
    for _ in 0..4 {
        members.push(connect(redis.config(), 100).await);
    }
    let (mut monitor, start) = (redis.monitor(), Instant::now());
    for (id, member) in (0..4_000).zip(members.iter().cycle()) {
        _ = member.scope(refusable(&db, id)).await;
    }
    let twentieths = usize::try_from(start.elapsed().as_millis()).unwrap() / 50 + 1;

    assert!((100..=100 + 5 * twentieths).contains(&db.queries()), "{} queries", db.queries());
    let lines = monitor.lines();
    let charges = lines.iter().filter(|line| line.contains("cache:r/")).count();
    // A process that was refused rests for 50 ms, less the lag of its coarse clock.
    assert!(charges <= db.queries() + 4 * 2 * twentieths, "{charges} charges");
    let leases = lines.iter().filter(|line| line.contains("EVAL") && line.contains("cache:e/"));
    assert!(leases.count() <= 2 * charges + 16);
    for key in redis.keys() {
        assert_ne!(redis.query::<i64>(("PTTL", &key)), -1, "{key} has no expiry");
    }
}

#[tokio::test]
async fn waiting_callers_share_a_rate_on_a_cluster() {
    let (cluster, db) = (Cluster::start().await, Db::default());
    let first = connect(patient_config(cluster.target()), 40).await;
    let second = connect(patient_config(cluster.target()), 40).await;
    let start = Instant::now();
    let calls = (0..80).zip([&first, &second].into_iter().cycle());
    finishes("the calls", join_all(calls.map(|(id, member)| member.scope(patient(&db, id))))).await;

    assert_eq!(db.queries(), 80);
    assert!(start.elapsed() >= ms(950), "40 turns beyond the burst take a second");
}

#[tokio::test]
async fn with_redis_dead_a_process_keeps_its_share() {
    let (mut redis, db) = (Redis::start(), Db::default());
    let _other = connect(redis.config(), 20).await;
    let attending = |redis: &Redis| {
        let key = redis.keys().into_iter().find(|key| key.starts_with("cache:a/"));
        key.map_or(0, |key| redis.query::<u32>(("ZCARD", key)))
    };
    eventually("the first attends", async || attending(&redis) == 1).await;
    let rt = connect(redis.config(), 20).await;
    eventually("both attend", async || attending(&redis) == 2).await;
    // Replies come in order, so this one proves that the count has arrived.
    rt.hot_keys().await;
    redis.kill();

    let start = Instant::now();
    for id in 0..100 {
        _ = rt.scope(refusable(&db, id)).await;
    }
    let tenths = usize::try_from(start.elapsed().as_millis()).unwrap() / 100 + 1;
    assert!((10..=10 + tenths).contains(&db.queries()), "{} queries", db.queries());
}

//! `shutdown` waits for what is owed, up to `shutdown_grace`.

use std::time::Duration;

use cache_runtime::testing::Fleet;
use cache_runtime::{Config, Runtime};
use cache_tests::{PATIENCE, Redis, finishes};
use tokio::task::JoinHandle;

use super::support::{BRIEF_TIMEOUT, IN_REDIS, join, keys, redis_row, redis_rows, spawn_call};
use crate::flow::support::{Db, pass};

fn shut_down(runtime: &Runtime) -> JoinHandle<usize> {
    let runtime = runtime.clone();
    tokio::spawn(async move { runtime.shutdown().await })
}

/// Lets `millis` of paused time pass, in which `shutdown` must end, and gives its result.
async fn ends_within(millis: u64, shutdown: JoinHandle<usize>) -> usize {
    pass(millis).await;
    assert!(shutdown.is_finished(), "it is still waiting");
    shutdown.await.unwrap()
}

#[tokio::test]
async fn a_job_that_invalidates_in_a_stall_delivers_everything_before_it_exits() {
    let (redis, db) = (Redis::start(), Db::new());
    let reader = join(redis.config()).await;
    let job = join(redis.config().redis_timeout(BRIEF_TIMEOUT).shutdown_grace(PATIENCE)).await;
    redis_rows(&reader, &db, 0..100).await;
    db.write(2);
    redis.freeze();
    for key in keys(0..100) {
        job.invalidate(IN_REDIS, key).await.unwrap_err();
    }
    let shutdown = shut_down(&job);
    drop(job);
    pass(400).await;
    redis.thaw();
    let undelivered = finishes("the shutdown", shutdown).await.unwrap();
    assert_eq!((undelivered, redis_rows(&reader, &db, 0..100).await), (0, vec![2; 100]));
}

#[tokio::test]
async fn a_redis_that_stays_frozen_does_not_hold_it_up() {
    let redis = Redis::start();
    let job = join(redis.config().redis_timeout(BRIEF_TIMEOUT).shutdown_grace(BRIEF_TIMEOUT)).await;
    redis.freeze();
    job.invalidate_many(IN_REDIS, keys(0..100)).await.unwrap_err();
    assert_eq!(finishes("the shutdown", job.shutdown()).await, 100);
}

#[tokio::test(start_paused = true)]
async fn it_does_not_wait_when_nothing_is_owed() {
    let fleet = Fleet::new();
    let job = fleet.join(Config::default());
    job.invalidate(IN_REDIS, (0,)).await.unwrap();
    assert_eq!(ends_within(1, shut_down(&job)).await, 0);
}

#[tokio::test(start_paused = true)]
async fn it_gives_up_after_ten_seconds_and_counts_what_is_left() {
    let fleet = Fleet::new();
    let job = fleet.join(Config::default());
    job.invalidate(IN_REDIS, (9,)).await.unwrap();
    fleet.cut_off(&job);
    job.invalidate_many(IN_REDIS, keys(0..3)).await.unwrap_err();
    job.invalidate_tag("any").await.unwrap_err();
    let shutdown = shut_down(&job);
    pass(9_900).await;
    assert!(!shutdown.is_finished());
    assert_eq!(ends_within(200, shutdown).await, 4);
}

#[tokio::test(start_paused = true)]
async fn it_ends_as_soon_as_the_outage_does() {
    let (fleet, db) = (Fleet::new(), Db::new());
    let (job, reader) = (fleet.join(Config::default()), fleet.join(Config::default()));
    redis_rows(&reader, &db, 0..3).await;
    db.write(2);
    fleet.cut_off(&job);
    job.invalidate_many(IN_REDIS, keys(0..3)).await.unwrap_err();
    let shutdown = shut_down(&job);
    pass(5_000).await;
    fleet.reconnect(&job);
    assert_eq!(ends_within(500, shutdown).await, 0);
    assert_eq!(redis_rows(&reader, &db, 0..3).await, [2; 3]);
}

/// Shuts down a job that owes a repeat, which must be sent after `millis` and no sooner.
async fn repeats_after(millis: u64, config: Config) {
    let (fleet, replica) = (Fleet::new(), Db::new());
    let (job, reader) = (fleet.join(config), fleet.join(Config::default()));
    job.invalidate(IN_REDIS, (0,)).await.unwrap();
    let shutdown = shut_down(&job);
    pass(millis - 100).await;
    assert_eq!(redis_rows(&reader, &replica, 0..1).await, [1]);
    replica.write(2);
    assert_eq!(ends_within(200, shutdown).await, 0);
    assert_eq!(redis_rows(&reader, &replica, 0..1).await, [2]);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_is_sent_at_its_proper_time() {
    repeats_after(2_000, Config::default().invalidate_again_after(Duration::from_secs(2))).await;
}

#[tokio::test(start_paused = true)]
async fn a_later_repeat_is_sent_at_the_deadline() {
    let repeating = Config::default().invalidate_again_after(Duration::from_hours(1));
    repeats_after(5_000, repeating.shutdown_grace(Duration::from_secs(5))).await;
}

#[tokio::test(start_paused = true)]
async fn leases_are_freed_before_the_wait() {
    let (fleet, db) = (Fleet::new(), Db::new());
    let job = fleet.join(Config::default().invalidate_again_after(Duration::from_secs(8)));
    let other = fleet.join(Config::default());
    job.invalidate(IN_REDIS, (9,)).await.unwrap();
    db.hold(1);
    let _holder = spawn_call(&job, &db, async |db| redis_row(&db, 0).await).await;
    let waiter = spawn_call(&other, &db, async |db| redis_row(&db, 0).await).await;
    pass(100).await;
    assert_eq!(db.loads(), 1);
    let shutdown = shut_down(&job);
    pass(100).await;
    assert_eq!((waiter.is_finished(), shutdown.is_finished()), (true, false));
}

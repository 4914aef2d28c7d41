//! The process's own runtime. Each test has a process of its own, which it can `init`.

use std::sync::Barrier;

use cache_runtime::{Config, Error, cached, init, runtime, testing};
use cache_tests::{Child, Logs, Parent, Port, Redis};
use tokio::runtime::Builder;

#[cached(name = "global.row", skip(row), ttl = 600, tags("global"))]
async fn first(row: u32) -> u32 {
    row
}

/// Runs `test` in a child process.
async fn in_a_new_process(test: impl AsyncFnOnce()) {
    match Parent::connect() {
        Some(parent) => parent.send(&test().await),
        None => Child::spawn().receive().await,
    }
}

#[tokio::test]
async fn before_init_calls_are_cached_in_the_process_and_log_once() {
    in_a_new_process(async || {
        let logs = Logs::capture();
        assert_eq!((first(1).await, first(2).await), (1, 1));
        runtime().invalidate("global.row", ()).await.unwrap();
        assert_eq!(first(3).await, 3);
        assert_eq!(logs.containing(&["WARN", "in-process only"]).len(), 1);
    })
    .await;
}

#[tokio::test]
async fn init_drops_what_was_cached_and_serves_every_thread() {
    in_a_new_process(async || {
        let redis = Redis::start();
        assert_eq!(first(1).await, 1);
        let own = init(redis.config()).await.unwrap();
        assert_eq!(first(2).await, 2);
        assert!(redis.keys().iter().any(|key| key.starts_with("cache:e/global.row")));

        let tokio = || Builder::new_current_thread().enable_all().build().unwrap();
        assert_eq!(std::thread::spawn(move || tokio().block_on(first(3))).join().unwrap(), 2);
        assert_eq!(own.stats().function("global.row").unwrap().local_hits, 1);
        assert_eq!(testing::runtime().scope(first(4)).await, 4);
    })
    .await;
}

#[tokio::test]
async fn a_failed_init_can_be_tried_again_and_a_second_one_changes_nothing() {
    in_a_new_process(async || {
        assert_eq!(first(1).await, 1);
        init(Config::redis(Port::reserve().url())).await.unwrap_err();
        assert_eq!(first(2).await, 1);
        init(Config::default()).await.unwrap();
        assert_eq!(first(3).await, 3);
        let second = init(Config::default().enabled(false)).await;
        assert!(matches!(second, Err(Error::AlreadyInitialized)));
        assert_eq!(first(4).await, 3);
    })
    .await;
}

#[tokio::test]
async fn of_two_inits_at_once_one_succeeds() {
    in_a_new_process(async || {
        let redis = Redis::start();
        let (a, b) = tokio::join!(init(redis.config()), init(redis.config()));
        assert_ne!(a.is_ok(), b.is_ok());
        assert_eq!((first(1).await, a.or(b).unwrap().scope(first(2)).await), (1, 1));
    })
    .await;
}

#[tokio::test]
async fn a_handle_taken_before_init_follows_it() {
    in_a_new_process(async || {
        let early = runtime();
        init(Config::default()).await.unwrap();
        assert_eq!((first(1).await, early.scope(first(2)).await), (1, 1));
        early.invalidate_tag("global").await.unwrap();
        assert_eq!(first(3).await, 3);
        assert_eq!(early.stats().function("global.row").unwrap().loads, 2);
    })
    .await;
}

#[cached(strategy = "logical_expire", skip(row), ttl = 10, entry = shared_key_entry)]
async fn shared_key(row: u32) -> u32 {
    row
}

#[test]
fn parallel_tests_share_neither_keys_nor_invalidations_nor_time() {
    let rows = [1, 2, 3, 4];
    let step = Barrier::new(rows.len());
    // It asserts nothing itself, so that a failure leaves no thread at the barrier.
    let test = async |row| {
        let _cache = testing::runtime().enter();
        let loaded = shared_key(row).await;
        step.wait();
        match row {
            1 => shared_key_entry(0).invalidate().await.unwrap(),
            2 => tokio::time::advance(std::time::Duration::from_hours(2)).await,
            _ => {}
        }
        step.wait();
        (loaded, tokio::spawn(shared_key(row * 10)).await.unwrap())
    };
    let tokio = || Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let seen = std::thread::scope(|scope| {
        let threads = rows.map(|row| scope.spawn(move || tokio().block_on(test(row))));
        threads.map(|thread| thread.join().unwrap())
    });
    assert_eq!(seen, [(1, 10), (2, 20), (3, 3), (4, 4)]);
}

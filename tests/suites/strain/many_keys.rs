//! `invalidate_many`.

use cache_runtime::{Error, Runtime, transaction};
use cache_tests::{Cluster, Proxy, Redis, Traffic, eventually, patient_config};
use futures_util::future::join_all;
use serde::Serialize;

use super::support::{COPIED, IN_REDIS, copied_row, join, keys, redis_rows};
use crate::flow::support::{Db, World};

on!(alone, memory, redis: [
    the_keys_go_in_every_process_and_no_others,
    a_mistake_invalidates_nothing,
    an_empty_list_invalidates_nothing,
    a_transaction_holds_them_until_it_ends,
]);

async fn rows(runtime: &Runtime, db: &Db, count: u32) -> Vec<u64> {
    let rows = runtime.scope(join_all((0..count).map(|id| copied_row(db, id)))).await;
    rows.into_iter().map(|row| row.unwrap().unwrap()).collect()
}

/// More keys than one script should take, with one of them twice.
async fn every_other_key_goes(a: &Runtime, b: &Runtime) {
    const COUNT: u32 = 1_200;
    let db = Db::new();
    for runtime in [a, b] {
        rows(runtime, &db, COUNT).await;
    }
    db.write(2);
    a.invalidate_many(COPIED, keys(0..COUNT).step_by(2).chain([(0,)])).await.unwrap();
    let expected = [2, 1].repeat(COUNT as usize / 2);
    assert_eq!(rows(a, &db, COUNT).await, expected);
    eventually("the other has them too", async || rows(b, &db, COUNT).await == expected).await;
}

async fn the_keys_go_in_every_process_and_no_others(world: World) {
    let (a, b) = world.pair().await;
    every_other_key_goes(&a, &b).await;
}

#[tokio::test]
async fn the_keys_go_on_every_shard_of_a_cluster() {
    let cluster = Cluster::start().await;
    let config = patient_config(cluster.target());
    every_other_key_goes(&join(config.clone()).await, &join(config).await).await;
}

/// Two processes with copies of three rows, which have changed since.
struct Outdated {
    world: World,
    a: Runtime,
    b: Runtime,
    db: Db,
}

impl Outdated {
    async fn new(world: World) -> Self {
        let ((a, b), db) = (world.pair().await, Db::new());
        for runtime in [&a, &b] {
            rows(runtime, &db, 3).await;
        }
        db.write(2);
        Self { world, a, b, db }
    }

    async fn both_serve(&self, expected: [u64; 3]) {
        self.world.deliver(&self.a, &self.b).await;
        for runtime in [&self.a, &self.b] {
            assert_eq!(rows(runtime, &self.db, 3).await, expected);
        }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Parts {
    One((u32,)),
    Two((u32, u32)),
}

async fn a_mistake_invalidates_nothing(world: World) {
    let fleet = Outdated::new(world).await;
    let error = fleet.a.invalidate_many("strain.copeid", keys(0..3)).await.unwrap_err();
    assert!(matches!(error, Error::UnknownFunction { .. }), "{error}");
    // So late that earlier keys would have been sent, were they not all checked first.
    let last_is_wrong = keys(0..5_000).map(Parts::One).chain([Parts::Two((1, 2))]);
    let error = fleet.a.invalidate_many(COPIED, last_is_wrong).await.unwrap_err();
    assert!(matches!(error, Error::KeyParts { expected: 1, given: 2, .. }), "{error}");
    assert_eq!(fleet.a.health().pending_invalidations, 0);
    fleet.both_serve([1, 1, 1]).await;
}

async fn an_empty_list_invalidates_nothing(world: World) {
    let fleet = Outdated::new(world).await;
    assert_eq!(fleet.a.invalidate_many(COPIED, keys(0..0)).await, Ok(()));
    let error = fleet.a.invalidate_many("strain.copeid", keys(0..0)).await.unwrap_err();
    assert!(matches!(error, Error::UnknownFunction { .. }), "{error}");
    fleet.both_serve([1, 1, 1]).await;
}

async fn a_transaction_holds_them_until_it_ends(world: World) {
    let fleet = Outdated::new(world).await;
    let (commit, committed) = tokio::sync::oneshot::channel();
    let writes = transaction(async {
        fleet.a.invalidate_many(COPIED, keys(0..2)).await.unwrap();
        committed.await.unwrap();
    });
    let meanwhile = async {
        fleet.both_serve([1, 1, 1]).await;
        commit.send(()).unwrap();
    };
    tokio::join!(biased; writes, meanwhile);
    fleet.both_serve([2, 2, 1]).await;
}

#[tokio::test]
async fn a_hundred_keys_take_one_round_trip() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let runtime = join(proxy.config()).await;
    redis_rows(&runtime, &Db::new(), 0..102).await;
    // This sends the script's source.
    runtime.invalidate_many(IN_REDIS, keys(100..102)).await.unwrap();
    let entries = || redis.keys().iter().filter(|key| key.starts_with("cache:e/")).count();
    assert_eq!(entries(), 100);

    proxy.hold_replies(Traffic::Data);
    let meanwhile = async {
        eventually("all to arrive before any reply", async || entries() == 0).await;
        let monitor = redis.monitor();
        proxy.heal();
        monitor
    };
    let (sent, mut monitor) =
        tokio::join!(runtime.invalidate_many(IN_REDIS, keys(0..100)), meanwhile);
    assert_eq!((sent, monitor.commands()), (Ok(()), vec![]));
}

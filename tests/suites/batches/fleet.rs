//! Batches across processes, on one server and on a Cluster.

use cache_runtime::{Config, Runtime};
use cache_tests::{Cluster, PATIENCE, Redis, finishes};
use futures_util::future::join_all;

use super::{Rows, Table, row_entry, rows, spawn_call, unwritten};

async fn join(config: Config) -> Runtime {
    Runtime::new(config.redis_timeout(PATIENCE)).await.unwrap()
}

async fn overlapping_lists_load_each_id_once(config: Config) {
    let (table, mut random) = (Table::default(), fastrand::Rng::with_seed(1));
    let fleet = join_all([(); 4].map(|()| join(config.clone()))).await;
    let lists = [0, 200, 400, 600].map(|first| first..first + 1_000);
    let calls = fleet.iter().zip(lists.clone()).map(|(runtime, ids)| {
        let mut ids = ids.collect::<Vec<_>>();
        random.shuffle(&mut ids);
        spawn_call!(runtime, rows(table, ids))
    });
    for (found, ids) in finishes("the calls", join_all(calls)).await.into_iter().zip(lists) {
        assert_eq!(found.unwrap(), Ok(unwritten(ids)));
    }
    assert_eq!(table.loaded(), (0..1_600).collect::<Vec<_>>());
    assert!(table.queries().len() <= 4, "{} runs", table.queries().len());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn overlapping_lists_on_one_server() {
    let redis = Redis::start();
    overlapping_lists_load_each_id_once(redis.config()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn overlapping_lists_on_a_cluster() {
    let cluster = Cluster::start().await;
    overlapping_lists_load_each_id_once(Config::redis(cluster.target())).await;
}

#[tokio::test]
async fn an_invalidation_during_a_run_keeps_out_its_id_only() {
    let (redis, table) = (Redis::start(), Table::default());
    let [loader, writer] = [join(redis.config()).await, join(redis.config()).await];
    table.hold(1);
    let call = spawn_call!(loader, rows(table, 1..=3));
    table.until_queries(1).await;
    table.write(2, 20);
    writer.scope(row_entry(&table, 2).invalidate()).await.unwrap();
    table.release(1);
    assert_eq!(call.await.unwrap(), Ok(unwritten(1..=3)));
    for runtime in [writer, loader] {
        let found = runtime.scope(rows(&table, &[1, 2, 3])).await;
        assert_eq!(found, Ok(Rows::from([(1, 1), (2, 20), (3, 3)])));
    }
    assert_eq!(table.queries()[1..], [[2]]);
}

#[tokio::test]
async fn a_batch_goes_on_without_redis() {
    let (mut redis, table) = (Redis::start(), Table::default());
    let runtime = Runtime::new(redis.config()).await.unwrap();
    redis.kill();
    assert_eq!(runtime.scope(rows(&table, &[1, 2])).await, Ok(unwritten([1, 2])));
    assert_eq!(table.queries(), [[1, 2]]);
}

//! What counts as a gap in the messages, and so empties `tier = "local"` functions.

use std::time::{Duration, Instant};

use cache_runtime::{Config, RedisState, Runtime};
use cache_tests::{Logs, Proxy, Redis, Traffic, eventually};
use futures_util::future::join_all;

use super::support::{
    BRIEF_TIMEOUT, catch_up, in_own_process, join, process_row, redis_row, until_redis_is,
};
use crate::flow::support::Db;

/// Longer than the time between two pings, and their timeout.
const STALL: Duration = Duration::from_millis(700);

fn gaps_logged(logs: &Logs, namespace: &str) -> usize {
    logs.containing(&["WARN", "invalidations may have been missed", namespace]).len()
}

/// How many loads it takes to call 2,000 keys in each process.
async fn loads_for_all_keys(fleet: &[Runtime]) -> usize {
    let db = Db::new();
    for runtime in fleet {
        for id in 0..2_000 {
            runtime.scope(process_row(&db, id)).await.unwrap();
        }
    }
    db.loads()
}

/// Stalls Redis with a call in flight in each process. False if a busy machine drew the stall out.
async fn stall_briefly(redis: &Redis, fleet: &[Runtime]) -> bool {
    let (db, began) = (Db::new(), Instant::now());
    redis.freeze();
    let calls = join_all(fleet.iter().map(|runtime| runtime.scope(redis_row(&db, 0))));
    let thaw = async {
        tokio::time::sleep(STALL).await;
        redis.thaw();
        began.elapsed() < STALL + Duration::from_millis(200)
    };
    tokio::join!(calls, thaw).1
}

#[tokio::test]
async fn a_short_stall_drops_no_copy() {
    in_own_process(async {
        let redis = Redis::start();
        let config = redis.config().redis_timeout(BRIEF_TIMEOUT);
        let (sender, fleet) =
            (join(redis.config()).await, join_all((0..4).map(|_| join(config.clone()))).await);
        eventually("a stall is short", async || {
            loads_for_all_keys(&fleet).await;
            let logs = Logs::capture();
            let was_short = stall_briefly(&redis, &fleet).await;
            for runtime in &fleet {
                until_redis_is(RedisState::Up, runtime).await;
                catch_up(runtime, &sender).await;
            }
            if was_short {
                assert_eq!(loads_for_all_keys(&fleet).await, 0);
                assert_eq!(gaps_logged(&logs, "cache"), 0);
            }
            was_short
        })
        .await;
    })
    .await;
}

/// A process with one copy, in a namespace of its own.
struct Listener {
    runtime: Runtime,
    namespace: &'static str,
    db: Db,
    logs: Logs,
}

impl Listener {
    async fn join(config: Config, namespace: &'static str) -> Self {
        let (logs, db) = (Logs::capture(), Db::new());
        let runtime = join(config.namespace(namespace)).await;
        let listener = Self { runtime, namespace, db, logs };
        assert!(!listener.has_its_copy().await && listener.has_its_copy().await);
        assert_eq!(listener.gaps_logged(), 0, "the first subscription is no gap");
        listener
    }

    async fn has_its_copy(&self) -> bool {
        let loads = self.db.loads();
        self.runtime.scope(process_row(&self.db, 0)).await.unwrap();
        self.db.loads() == loads
    }

    fn gaps_logged(&self) -> usize {
        gaps_logged(&self.logs, self.namespace)
    }

    async fn notices_a_gap(&self) {
        eventually("the copy is dropped", async || !self.has_its_copy().await).await;
        eventually("the gap is logged", async || self.gaps_logged() > 0).await;
    }

    fn publish(&self, redis: &Redis, message: &[u8]) {
        let heard_by: usize = redis.query(("PUBLISH", format!("{}:m/0", self.namespace), message));
        assert!(heard_by > 0);
    }
}

#[tokio::test]
async fn a_closed_subscription_is_a_gap() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let listener = Listener::join(proxy.config(), "gap-closed").await;
    proxy.close(Traffic::Subscriptions);
    listener.notices_a_gap().await;
    assert_eq!(listener.gaps_logged(), 1);
}

#[tokio::test]
async fn a_subscription_that_stays_silent_is_a_gap() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let config = proxy.config().redis_timeout(Duration::from_secs(1));
    let listener = Listener::join(config, "gap-silent").await;
    proxy.silence(Traffic::Subscriptions);
    listener.notices_a_gap().await;
}

/// A message that names no function and no key.
fn message(format: u8, kind: u8) -> Vec<u8> {
    [&[format, kind][..], &[0; 24]].concat()
}

#[tokio::test]
async fn a_message_that_is_not_understood_is_a_gap() {
    let redis = Redis::start();
    let messages = [
        ("gap-kind", message(1, 0xff)),
        ("gap-format", message(0xff, b'd')),
        ("gap-cut-short", message(1, b'd')[..5].to_vec()),
    ];
    for (namespace, message) in messages {
        let listener = Listener::join(redis.config(), namespace).await;
        listener.publish(&redis, &message);
        listener.notices_a_gap().await;
    }
}

#[tokio::test]
async fn an_empty_message_is_no_gap() {
    let redis = Redis::start();
    let listener = Listener::join(redis.config(), "gap-empty").await;
    listener.publish(&redis, b"");
    let newcomer = join(redis.config().namespace(listener.namespace)).await;
    catch_up(&listener.runtime, &newcomer).await;
    assert!(listener.has_its_copy().await);
    assert_eq!(listener.gaps_logged(), 0);
}

//! A value's `Drop` is the application's code, and must not stop the cache's housekeeping.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};
use std::time::Duration;

use cache_runtime::{RefreshConfig, cached};
use cache_tests::{Redis, eventually};

use super::support::{catch_up, copied_row, in_own_process, join, keys, process_row, spawn_call};
use crate::flow::support::Db;

/// The local tier frees what it has removed in batches.
const VALUES: u32 = 1_000;
const LEASE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Trap {
    /// What a drop does once it is set, except on the test's own thread.
    armed: OnceLock<(fn(), ThreadId)>,
    drops: AtomicUsize,
}

#[derive(Clone)]
struct Trapped(Arc<Trap>);

impl Drop for Trapped {
    fn drop(&mut self) {
        let Some((misbehave, spared)) = self.0.armed.get() else { return };
        self.0.drops.fetch_add(1, SeqCst);
        if thread::current().id() != *spared && !thread::panicking() {
            misbehave();
        }
    }
}

#[cached(name = "strain.trapped", ttl = "1h", tier = "local", skip(trap))]
async fn trapped_value(trap: &Arc<Trap>, _id: u32) -> Trapped {
    Trapped(trap.clone())
}

async fn housekeeping_survives(misbehave: fn()) {
    let (redis, trap, slow, local) = (Redis::start(), Arc::default(), Db::new(), Db::new());
    let config = redis.config().refresh(RefreshConfig::default().lock_timeout(LEASE));
    let (listener, sender) = (join(config.clone()).await, join(config).await);
    for id in 0..VALUES {
        listener.scope(trapped_value(&trap, id)).await;
    }
    listener.scope(process_row(&local, 0)).await.unwrap();
    slow.hold(1);
    let holder = spawn_call(&listener, &slow, async |db| copied_row(&db, 0).await).await;
    slow.until_loads(1).await;
    let waiter = spawn_call(&sender, &slow, async |db| copied_row(&db, 0).await).await;

    trap.armed.set((misbehave, thread::current().id())).unwrap();
    sender.invalidate_many("strain.trapped", keys(0..VALUES)).await.unwrap();
    eventually("a value is dropped", async || trap.drops.load(SeqCst) > 0).await;
    // Longer than a lease lasts, and than a copy is trusted without a ping.
    tokio::time::sleep(LEASE + LEASE / 2).await;
    assert_eq!(slow.loads(), 1, "the lease has lapsed");
    let channel = "cache:m/0";
    let (_, subscribers): (String, usize) = redis.query(("PUBSUB", "NUMSUB", channel));
    assert_eq!(subscribers, 2, "a subscription has ended");
    catch_up(&listener, &sender).await;
    listener.scope(process_row(&local, 0)).await.unwrap();
    assert_eq!(local.loads(), 1, "there was a gap");
    assert_eq!(listener.stats().function("strain.trapped").unwrap().entries, 0);

    slow.release(1);
    assert_eq!([holder.await.unwrap(), waiter.await.unwrap()], [Ok(Some(1)), Ok(Some(1))]);
}

#[tokio::test]
async fn one_that_panics() {
    // Unlike `panic!`, this prints nothing.
    in_own_process(housekeeping_survives(|| std::panic::resume_unwind(Box::new(())))).await;
}

#[tokio::test]
async fn one_that_blocks() {
    in_own_process(housekeeping_survives(|| thread::sleep(cache_tests::PATIENCE))).await;
}

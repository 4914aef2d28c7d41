//! A message costs time for what it touches, not for all that is in flight.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cache_runtime::testing::Fleet;
use cache_runtime::{Config, RefreshConfig, Runtime, cached};
use cache_tests::{PATIENCE, Redis, eventually, finishes};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::support::{COPIED, catch_up, in_own_process, join};
use crate::flow::support::pass;

const SHELVES: usize = 1_000;

/// An origin whose loads last until it is opened.
#[derive(Clone, Default)]
struct Slow {
    is_open: watch::Sender<bool>,
    loads: Arc<AtomicUsize>,
    polls: Arc<AtomicUsize>,
}

#[cached(name = "strain.slow", ttl = "1h", skip(origin), tags(("slow", id)))]
async fn slow_report(origin: &Slow, id: usize) -> usize {
    origin.loads.fetch_add(1, SeqCst);
    origin.is_open.subscribe().wait_for(|&is_open| is_open).await.unwrap();
    id
}

/// Its copies give a tag's invalidation something to do.
#[cached(name = "strain.shelved", ttl = "1h", tier = "local", tags(("shelf", id)))]
async fn shelved_item(id: usize) -> usize {
    id
}

async fn stock_shelves(runtime: &Runtime) {
    runtime.scope(join_all((0..SHELVES).map(shelved_item))).await;
}

impl Slow {
    /// Starts a call for each of `count` keys, and counts how often they are polled.
    fn call(&self, runtime: &Runtime, count: usize, calls: &mut JoinSet<()>) {
        for id in 0..count {
            let origin = self.clone();
            calls.spawn(runtime.scope(async move {
                let mut call = pin!(slow_report(&origin, id));
                let counted = poll_fn(|context| {
                    origin.polls.fetch_add(1, SeqCst);
                    call.as_mut().poll(context)
                });
                assert_eq!(counted.await, id);
            }));
        }
    }

    async fn finish(&self, calls: JoinSet<()>) -> usize {
        self.is_open.send_replace(true);
        finishes("the calls", calls.join_all()).await;
        self.loads.load(SeqCst)
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_wakes_no_call_that_it_does_not_concern() {
    let (fleet, origin, mut calls) = (Fleet::new(), Slow::default(), JoinSet::new());
    let [holder, waiter, sender] = [(); 3].map(|()| fleet.join(Config::default()));
    for runtime in [&holder, &holder, &waiter] {
        stock_shelves(runtime).await;
        origin.call(runtime, 100, &mut calls);
    }
    pass(10).await;
    let polls = origin.polls.load(SeqCst);
    for id in 100..110 {
        sender.invalidate_tag(("shelf", id)).await.unwrap();
        sender.invalidate("strain.slow", (id,)).await.unwrap();
        sender.clear(COPIED).await.unwrap();
        pass(1).await;
    }
    assert_eq!(origin.polls.load(SeqCst) - polls, 0);
    assert_eq!(origin.finish(calls).await, 100);
}

#[tokio::test]
async fn a_flood_of_tag_invalidations_lets_no_lease_lapse() {
    const LOADS: usize = 4_000;
    // Long enough that a loaded machine does not let it lapse by itself.
    const LEASE: Duration = Duration::from_secs(15);
    in_own_process(async {
        let (redis, origin, mut calls) = (Redis::start(), Slow::default(), JoinSet::new());
        let leases = RefreshConfig::default().lock_timeout(LEASE).takeover_after(PATIENCE);
        let config = redis.config().refresh(leases);
        let (holder, other) = (join(config.clone()).await, join(config).await);
        let sender = join(redis.config()).await;
        stock_shelves(&holder).await;
        stock_shelves(&other).await;
        origin.call(&holder, LOADS, &mut calls);
        eventually("all are loading", async || origin.loads.load(SeqCst) == LOADS).await;

        let first_leases_end = Instant::now() + LEASE;
        origin.call(&other, LOADS, &mut calls);
        let tags = stream::iter(0..20_000).map(|id| sender.invalidate_tag(("shelf", id % SHELVES)));
        tags.for_each_concurrent(256, async |sent| sent.await.unwrap()).await;
        catch_up(&holder, &sender).await;
        sleep_until(first_leases_end).await;
        assert_eq!(origin.finish(calls).await, LOADS);
    })
    .await;
}

//! What callers feel when Redis is killed or frozen, and when it comes back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use cache_runtime::Runtime;
use cache_tests::{Redis, eventually};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::sleep;

use crate::contender::{mutex, mutex_entry};
use crate::measure::{interleave, median, millis, most, per_mille, timed};
use crate::stage::{self, Stage};
use crate::table::{Table, figure};

const CALLERS: usize = 32;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Killed,
    Frozen,
}

/// In milliseconds.
struct Felt {
    longest_call: f64,
    later_miss: f64,
    until_shared: f64,
}

pub fn run() {
    let tokio = tokio::runtime::Runtime::new().expect("a tokio runtime");
    let mut stage = Stage::on(tokio, |defaults| defaults);
    let other = stage.tokio.block_on(stage::join(stage.setup().config()));
    let faults = [Fault::Killed, Fault::Frozen];
    let felt = interleave(3, &faults, |&fault| {
        stage.tokio.block_on(strike(&mut stage.redis, fault, &other))
    });

    let table = Table::begin(
        "Redis fails under 32 tasks that call new keys, with an instant origin, in ms. `redis_timeout` is 250.",
        &["", "the longest call of all", "p99 of a miss from then on", "until sharing resumes"],
    );
    for (fault, felt) in faults.iter().zip(felt) {
        let figures = [
            most(felt.iter().map(|it| it.longest_call)),
            median(felt.iter().map(|it| it.later_miss)),
            median(felt.iter().map(|it| it.until_shared)),
        ];
        table.row(&format!("{fault:?}").to_lowercase(), figures.map(figure));
    }
}

async fn strike(redis: &mut Redis, fault: Fault, other: &Runtime) -> Felt {
    let is_over = Arc::new(AtomicBool::new(false));
    let callers: JoinSet<f64> = (0..CALLERS).map(|_| longest_call(is_over.clone())).collect();
    sleep(Duration::from_millis(200)).await;
    match fault {
        Fault::Killed => redis.kill(),
        Fault::Frozen => redis.freeze(),
    }
    sleep(Duration::from_millis(600)).await;
    let mut misses = Vec::new();
    for _ in 0..500 {
        misses.push(millis(timed(mutex(new_id())).await));
        sleep(Duration::from_millis(1)).await;
    }

    match fault {
        Fault::Killed => block_in_place(|| redis.restart()),
        Fault::Frozen => redis.thaw(),
    }
    let is_shared = async || {
        let id = new_id();
        mutex(id).await;
        other.scope(mutex_entry(id).peek()).await.is_some()
    };
    let until_shared = millis(timed(eventually("sharing resumes", is_shared)).await);
    is_over.store(true, Ordering::Relaxed);
    let longest_call = most(callers.join_all().await);
    Felt { longest_call, later_miss: per_mille(misses, 990), until_shared }
}

async fn longest_call(is_over: Arc<AtomicBool>) -> f64 {
    let mut longest = Duration::ZERO;
    while !is_over.load(Ordering::Relaxed) {
        longest = longest.max(timed(mutex(new_id())).await);
        sleep(Duration::from_millis(1)).await;
    }
    millis(longest)
}

fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

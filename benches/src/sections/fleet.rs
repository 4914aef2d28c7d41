//! What a fleet costs Redis, with runtimes in one process standing for its members.

use std::time::Duration;

use cache_runtime::Runtime;
use cache_tests::Redis;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::contender::{LONG_TTL, Setup, mutex, mutex_entry};
use crate::origin::{self, Page};
use crate::stage;
use crate::table::{Table, figure};

const IDLE: Duration = Duration::from_secs(2);
const KEYS: u64 = 100;

pub fn run() {
    let (tokio, redis) = (stage::one_thread(), Redis::start());
    origin::serve(Page::small(), Duration::from_millis(100));
    let [few, many] = [10, 100].map(|size| tokio.block_on(costs(&redis, size)));
    let table = Table::begin(
        "Redis commands, counting those inside scripts.",
        &["processes", "10", "100", "1,000, calculated"],
    );
    let labels = [
        "each second, when idle",
        "for a cold or expired key that every process waits for",
        "for a key that one process has loaded and every other reads",
        "for an invalidation",
    ];
    for (row, label) in labels.into_iter().enumerate() {
        let projected = many[row] + (many[row] - few[row]) * 10.0;
        table.row(label, [few[row], many[row], projected.max(many[row])].map(figure));
    }
}

async fn costs(redis: &Redis, size: usize) -> [f64; 4] {
    redis.run(&["FLUSHALL"]);
    let config = Setup::new(redis.url(), LONG_TTL).config();
    let mut fleet = Vec::new();
    for _ in 0..size {
        fleet.push(stage::join(config.clone()).await);
    }
    let call = async |members: &[Runtime], id| {
        join_all(members.iter().map(|member| member.scope(mutex(id)))).await;
    };
    call(&fleet, u64::MAX).await;

    let idle = commands_during(redis, 0.0, sleep(IDLE)).await / IDLE.as_secs_f64();
    let stampedes = async {
        for id in 0..5 {
            call(&fleet, id).await;
        }
    };
    let stampede = commands_during(redis, idle, stampedes).await / 5.0;
    let ids = 100..100 + KEYS;
    join_all(ids.clone().map(|id| call(&fleet[..1], id))).await;
    let reads = async {
        for id in ids.clone() {
            call(&fleet[1..], id).await;
        }
    };
    let read = commands_during(redis, idle, reads).await / KEYS as f64;
    let invalidations = join_all(ids.map(|id| fleet[0].scope(mutex_entry(id).invalidate())));
    let invalidation = commands_during(redis, idle, invalidations).await / KEYS as f64;
    join_all(fleet.iter().map(Runtime::shutdown)).await;
    [idle, stampede, read, invalidation]
}

/// The commands that `work` causes, where the fleet sends `idle` a second anyway.
async fn commands_during(redis: &Redis, idle: f64, work: impl Future) -> f64 {
    let before = stage::commands(redis);
    let took = crate::measure::timed(work).await;
    stage::commands(redis) - before - idle * took.as_secs_f64()
}

//! Values that are made from other values.

use cache_runtime::{LocalConfig, cached};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};

use super::local::timing::{Entrant, Traffic};
use crate::measure::{medians, rate, timed};
use crate::origin::{self, counted};
use crate::stage::Stage;
use crate::table::{Table, figure, times};

const DEPENDANTS: u64 = 100_000;
const INPUTS: u64 = 100;
const KEYS: u64 = 10_000;

#[cached(ttl = 600, entry = part_entry)]
async fn part(id: u64) -> u64 {
    id
}

#[cached(ttl = 600)]
async fn dependant(id: u64, of: u64) -> u64 {
    counted(id) + part(of).await
}

#[cached(ttl = 600)]
async fn plain(id: u64) -> u64 {
    counted(id)
}

#[cached(ttl = 600)]
async fn composed(id: u64) -> u64 {
    counted(id) + sum(id, INPUTS).await
}

#[cached(ttl = 600, tier = "redis")]
async fn remote(id: u64, inputs: u64) -> u64 {
    counted(id) + sum(0, inputs).await
}

#[cached(ttl = 600, tier = "redis", tags_from = |tags| 0..*tags)]
async fn late(_id: u64, tags: u64) -> u64 {
    counted(tags)
}

async fn sum(from: u64, inputs: u64) -> u64 {
    let mut sum = 0;
    for id in from..from + inputs {
        sum += part(id % 1000).await;
    }
    sum
}

pub fn run() {
    let roomy = LocalConfig::default().total_bytes(1 << 30);
    let stage = Stage::new(|defaults| defaults.local(roomy));
    through_redis(&stage);
    local_hits(&stage);
    invalidating(&stage);
}

fn invalidating(Stage { tokio, redis, .. }: &Stage) {
    let invalidate = |id| {
        tokio.block_on(timed(async { part_entry(id).invalidate().await.expect("Redis is up") }))
    };
    let mut commands = [0.0; 2];
    let micros = medians(5, &[0, 1], |&has_dependants| {
        // Both cases follow the same work, so that neither finds the machine more awake.
        let of = if has_dependants == 1 { 1 } else { 2 };
        invalidate(of);
        origin::expect_loads("dependants", DEPENDANTS, || {
            tokio.block_on(rate(256, 0..DEPENDANTS, move |id| dependant(id, of)))
        });
        tokio.block_on(part(1));
        (0..100).for_each(|_| _ = invalidate(3));
        let before = redis.command_counts();
        let took = invalidate(1);
        let ran = |name| redis.command_counts()[name] - before[name];
        commands[has_dependants] =
            ["evalsha", "del", "publish"].map(ran).iter().sum::<u64>() as f64;
        took.as_secs_f64() * 1e6
    });
    let table = Table::begin(
        "Invalidating one entry.",
        &["", "no dependants", "100,000 dependants", "ratio"],
    );
    for (label, cells) in [("µs", [micros[0], micros[1]]), ("Redis commands", commands)] {
        table.row(label, cells.map(figure).into_iter().chain([times(cells[1] / cells[0])]));
    }
}

fn local_hits(stage: &Stage) {
    let ids: Vec<_> = (0..KEYS).collect();
    // The timed calls only hit, and so need no thread that drives the stage's runtime.
    stage.tokio.block_on(rate(64, 0..KEYS, async |id| (composed(id).await, plain(id).await)));
    let entrants = [
        Entrant::new(stage.tokio.handle(), &ids, async |id| composed(*id).await),
        Entrant::new(stage.tokio.handle(), &ids, async |id| plain(*id).await),
    ];
    let table = Table::begin("A local hit, in ns.", &["", "100 dependencies", "none", "ratio"]);
    for (label, traffic) in [
        ("hot key", Traffic::hot_key(1)),
        ("Zipf", Traffic::zipf(ids.len(), 1)),
        ("Zipf, 2 threads", Traffic::zipf(ids.len(), 2)),
    ] {
        let nanos = traffic.time(&entrants);
        table.row(label, [figure(nanos[0]), figure(nanos[1]), times(nanos[0] / nanos[1])]);
    }
}

fn through_redis(stage: &Stage) {
    const CALLS: u64 = 200;
    const COUNTS: [u64; 4] = [0, 1, 100, 1000];
    let table = Table::begin(
        "A lone call under `tier = \"redis\"`, in µs. Its inputs are local hits.",
        &["", "none", "1", "100", "1,000"],
    );
    let pass = |loads, call: &dyn Fn(u64) -> BoxFuture<'static, u64>| {
        let calls = stream::iter(0..CALLS).then(call).count();
        let took =
            origin::expect_loads("nested calls", loads, || stage.tokio.block_on(timed(calls)));
        figure(took.as_secs_f64() * 1e6 / CALLS as f64)
    };
    for (label, loads) in [("miss", CALLS), ("hit", 0)] {
        let inputs = COUNTS.map(|count| pass(loads, &|id| remote(id, count).boxed()));
        table.row(&format!("{label}, by its inputs"), inputs);
        let tags = COUNTS.map(|count| pass(loads, &|id| late(id, count).boxed()));
        table.row(&format!("{label}, by its tags from `tags_from`"), tags);
    }
}

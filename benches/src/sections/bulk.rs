//! Work on many keys at once: warming, filters, `clear` and tags.

use cache_runtime::{cached, warm};
use cache_tests::Redis;
use futures_util::future::join_all;
use futures_util::stream;
use redis::Script;
use redis::aio::MultiplexedConnection;

use crate::bare;
use crate::contender::{LONG_TTL, mutex_entry};
use crate::measure::{medians, millis, rate, timed};
use crate::origin::{self, counted};
use crate::stage::{self, Stage};
use crate::table::{Table, figure, times, whole};

const PAIRS: u64 = 100_000;
const FILTER_KEYS: u64 = 1_000_000;

pub fn warming() {
    let stage = Stage::new(|defaults| defaults);
    let connection = stage.tokio.block_on(bare::connect(&stage.redis.url()));
    let page = stage.tokio.block_on(origin::load(0));
    let seconds = medians(3, &[true, false], |&is_ours| {
        stage.redis.run(&["FLUSHALL"]);
        let cache = stage.tokio.block_on(stage::join(stage.setup().config()));
        let _entered = cache.enter();
        let pairs = (0..PAIRS).map(|id| (mutex_entry(id), page.clone()));
        let took = stage.tokio.block_on(timed(async {
            if is_ours {
                assert_eq!(warm(pairs).await.stored, PAIRS);
            } else {
                store_by_script(&connection, &page).await;
            }
        }));
        took.as_secs_f64()
    });
    let table = Table::begin(
        "Warming 100,000 pairs, in thousands a second.",
        &["", "`warm`", "bare pipelined scripts", "ratio"],
    );
    let rates = seconds.iter().map(|seconds| figure(PAIRS as f64 / seconds / 1e3));
    table.row("100 B values", rates.chain([times(seconds[1] / seconds[0])]));
}

/// The least script that stores a field with an expiry, in four pipelines of 250 at a time.
async fn store_by_script(connection: &MultiplexedConnection, page: &origin::Page) {
    const PIPELINES: u64 = 4;
    const BATCH: u64 = 250;
    let script = Script::new(
        "redis.call('HSET', KEYS[1], 'v', ARGV[1]) redis.call('EXPIRE', KEYS[1], ARGV[2])",
    );
    script.load_async(&mut connection.clone()).await.expect("Redis answers");
    let pipelines = (0..PIPELINES).map(async |turn| {
        for batch in (0..PAIRS / BATCH).filter(|batch| batch % PIPELINES == turn) {
            let mut pipeline = redis::pipe();
            for id in batch * BATCH..(batch + 1) * BATCH {
                let bytes = rmp_serde::to_vec_named(&page.clone()).expect("a plain value");
                let arguments = (script.get_hash(), 1, format!("bare:{id}"), bytes);
                pipeline.cmd("EVALSHA").arg(arguments).arg(LONG_TTL.as_secs()).ignore();
            }
            pipeline.exec_async(&mut connection.clone()).await.expect("Redis answers");
        }
    });
    join_all(pipelines).await;
}

/// Only the even ids exist.
#[cached(bloom(items = 1_000_000, error = 0.0001))]
async fn filtered(id: u64) -> Option<u64> {
    counted(id).is_multiple_of(2).then_some(id)
}

pub fn filter() {
    let stage = Stage::new(|defaults| defaults);
    let Stage { tokio, cache, redis } = &stage;
    let commands = stage::commands(redis);
    let existing = stream::iter((0..FILTER_KEYS).map(|number| 2 * number));
    let build = async { cache.build_filter("filtered", existing).await.expect("Redis is up") };
    let took = tokio.block_on(timed(build));
    let commands = stage::commands(redis) - commands;
    let mebibytes = stored_bytes(redis) / f64::from(1 << 20);
    let refusals = tokio.block_on(rate(256, 0..FILTER_KEYS, |number| filtered(2 * number + 1)));
    let passed = origin::loads();
    let alone = tokio.block_on(rate(1, 0..2_000, |number| filtered(2 * number + 1)));

    let table = Table::begin("A filter of 1,000,000 keys at 0.0001.", &["", "figure"]);
    let row = |label, figure| table.row(label, [figure]);
    row("MiB in Redis", figure(mebibytes));
    row("ms to build it", figure(millis(took)));
    row("Redis commands to build it", whole(commands));
    row("loads for 1,000,000 absent keys", passed.to_string());
    row("thousands of absent keys a second, 256 tasks", figure(refusals / 1e3));
    row("the same, 1 task", figure(alone / 1e3));
}

fn stored_bytes(redis: &Redis) -> f64 {
    redis.keys().iter().map(|key| redis.query::<f64>(("MEMORY", "USAGE", key, "SAMPLES", 0))).sum()
}

#[cached(tags("few"), entry = few_entry)]
async fn few(id: u64) -> u64 {
    counted(id)
}

#[cached(tags("many"), entry = many_entry)]
async fn many(id: u64) -> u64 {
    counted(id)
}

pub fn dropping() {
    let stage = Stage::new(|defaults| defaults);
    let Stage { tokio, cache, .. } = &stage;
    let table = Table::begin(
        "Dropping all of a function's or a tag's keys, in µs.",
        &["", "1,000 keys", "1,000,000 keys", "ratio"],
    );
    tokio.block_on(warm((0..1_000).map(|id| (few_entry(id), id))));
    tokio.block_on(warm((0..1_000_000).map(|id| (many_entry(id), id))));
    for label in ["`clear`", "`invalidate_tag`"] {
        let micros = medians(21, &["few", "many"], |&name| {
            // The keys stay in Redis until they expire. A call makes the tokens anew.
            tokio.block_on(async { if name == "few" { few(0).await } else { many(0).await } });
            let took = tokio.block_on(timed(async {
                let dropped = match label {
                    "`clear`" => cache.clear(name).await,
                    _ => cache.invalidate_tag(name).await,
                };
                dropped.expect("Redis is up");
            }));
            millis(took) * 1e3
        });
        let ratio = times(micros[1] / micros[0]);
        table.row(label, micros.into_iter().map(figure).chain([ratio]));
    }
}

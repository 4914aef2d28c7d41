//! An application process: one cache runtime under two threads, which obeys the conductor.

use std::collections::HashMap;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use cache_runtime::{Config, RedisState, RedisTarget, Runtime, cached};
use cache_tests::{Parent, eventually};
use fastrand::Rng;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tracing::field::Field;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::origin::Origin;
use crate::record::{Fact, Process, Time};
use crate::subjects::{self, Item};
use crate::workload::{Operation, Rhythm};

const THREADS: u32 = 2;
const TICKS_PER_SECOND: u32 = 100;
/// The share of one thread's ticks that start a write.
const WRITE_CHANCE: f64 = 0.3;
const MOST_IN_FLIGHT: usize = 1000;
/// Enough to reach every shard of a cluster.
const PROBES: u8 = 32;

#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub process: Process,
    pub directory: PathBuf,
    pub target: Target,
    pub redis_timeout: Duration,
    pub reads_per_second: u32,
    pub seed: u64,
    pub began: Time,
    pub duty: Duty,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Duty {
    Everything,
    /// Until [`Order::DoEverything`]. Such a process learns nothing from a refused write.
    OnlyPeek,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Target {
    /// The primary's URL, and perhaps the backup's.
    Servers(Vec<String>),
    Sentinel(Vec<String>),
    Cluster(Vec<String>),
}

/// Each is answered with whether it is done.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Reach every server, and owe none of them anything.
    Recover,
    /// Have an invalidation pending.
    Owe,
    DoEverything,
    /// Finish all operations.
    Stop,
    /// After `Stop`: invalidate every item, answer as to `Owe`, await `shutdown`, answer and exit.
    ShutDown,
}

/// The answer to an order.
#[derive(Serialize, Deserialize)]
pub struct Status {
    pub is_done: bool,
    pub reads: u64,
}

#[derive(Default)]
struct Progress {
    stop: AtomicBool,
    only_peeks: AtomicBool,
    reads: AtomicU64,
}

#[cached(entry = probe_entry)]
#[expect(dead_code, reason = "only its entry is used")]
async fn probe(number: u8) -> u8 {
    number
}

pub fn one_thread() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

pub async fn serve(mut parent: Parent) {
    let setup: Setup = parent.receive().await;
    let mut random = Rng::with_seed(setup.seed.wrapping_add(setup.process.0.into()));
    let origin = Origin::open(&setup.directory, setup.process, random.fork());
    tracing_subscriber::registry().with(OutageLog(origin.clone())).init();
    let runtime = cache_runtime::init(setup.config()).await.unwrap();
    eventually("Redis answers", async || has_recovered(&runtime).await).await;
    tokio::spawn(note_when_drained(runtime.clone(), origin.clone()));

    let progress = Arc::new(Progress::default());
    progress.only_peeks.store(setup.duty == Duty::OnlyPeek, Relaxed);
    let start = |_| {
        let work = work(setup.clone(), origin.clone(), random.fork(), progress.clone());
        thread::spawn(|| one_thread().block_on(work))
    };
    let threads: Vec<_> = (0..THREADS).map(start).collect();
    let status = |is_done| {
        origin.recorder.flush();
        Status { is_done, reads: progress.reads.load(Relaxed) }
    };
    let owes = || runtime.health().pending_invalidations > 0;
    loop {
        let is_done = match parent.receive().await {
            Order::Recover => has_recovered(&runtime).await,
            Order::Owe => owes(),
            Order::DoEverything => {
                progress.only_peeks.store(false, Relaxed);
                true
            }
            Order::Stop => {
                progress.stop.store(true, Relaxed);
                threads.iter().all(thread::JoinHandle::is_finished)
            }
            Order::ShutDown => {
                // Other workers wrote the same items as this one, which would hide a loss.
                join_all(Item::all().map(|it| Operation::Invalidate(it).perform(&origin))).await;
                parent.send(&status(owes()));
                let undelivered = runtime.shutdown().await;
                origin.recorder.fact(&Fact::ShutDown(origin.process, undelivered, Time::now()));
                return parent.send(&status(true));
            }
        };
        parent.send(&status(is_done));
    }
}

impl Setup {
    fn config(&self) -> Config {
        let config = match &self.target {
            Target::Servers(urls) => urls[1..].iter().fold(Config::redis(&urls[0]), Config::backup),
            Target::Sentinel(urls) => Config::redis(RedisTarget::sentinel(urls, "cache")),
            Target::Cluster(urls) => Config::redis(RedisTarget::cluster(urls)),
        };
        subjects::configure(config.redis_timeout(self.redis_timeout).require_redis(false))
    }
}

async fn work(setup: Setup, origin: Arc<Origin>, mut random: Rng, progress: Arc<Progress>) {
    let rhythm = Rhythm { seed: setup.seed, began: setup.began };
    let reads = setup.reads_per_second / THREADS / TICKS_PER_SECOND;
    let mut ticks = tokio::time::interval(Duration::from_secs(1) / TICKS_PER_SECOND);
    let mut running = JoinSet::new();
    while !progress.stop.load(Relaxed) {
        let late = ticks.tick().await.elapsed();
        origin.recorder.if_stalled(Time::now() - late);
        while running.try_join_next().is_some() {}
        if running.len() >= MOST_IN_FLIGHT {
            continue;
        }
        let only_peeks = progress.only_peeks.load(Relaxed);
        let read = if only_peeks { Rhythm::peek } else { Rhythm::read };
        let mut operations: Vec<_> = (0..reads).map(|_| read(rhythm, &mut random)).collect();
        let writes = !only_peeks && random.f64() < WRITE_CHANCE;
        operations.extend(writes.then(|| rhythm.write(&mut random)));
        random.shuffle(&mut operations);
        for operation in operations {
            let origin = origin.clone();
            running.spawn(async move { operation.perform(&origin).await });
        }
        progress.reads.fetch_add(reads.into(), Relaxed);
    }
    running.join_all().await;
}

async fn has_recovered(runtime: &Runtime) -> bool {
    let sent = join_all((0..PROBES).map(|number| probe_entry(number).invalidate())).await;
    let health = runtime.health();
    sent.iter().all(Result::is_ok)
        && health.pending_invalidations == 0
        && ![health.redis, health.backup].contains(&RedisState::Down)
}

async fn note_when_drained(runtime: Runtime, origin: Arc<Origin>) {
    loop {
        let began = Time::now();
        if runtime.health().pending_invalidations == 0 {
            origin.recorder.fact(&Fact::Drained(origin.process, began));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Records the outages that the cache reports, since a loaded machine makes some of its own.
struct OutageLog(Arc<Origin>);

impl<S: tracing::Subscriber> Layer<S> for OutageLog {
    fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.is_event() && *metadata.level() <= tracing::Level::INFO
    }

    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut fields = HashMap::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            fields.insert(field.name(), format!("{value:?}"));
        });
        let (Some(redis), Some(message)) = (fields.remove("redis"), fields.get("message")) else {
            return;
        };
        if message.starts_with("Redis is unavailable") {
            self.0.recorder.fact(&Fact::Lost(self.0.process, redis, Time::now()));
        } else if message.starts_with("Redis is back") {
            self.0.recorder.fact(&Fact::Regained(self.0.process, redis, Time::now()));
        }
    }
}

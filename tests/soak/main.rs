//! Ever-new keys through every strategy, with tags, errors and invalidations: nothing may grow.
//!
//! `SOAK=long` runs for ten minutes. The short run is too brief for memory to level off, so it
//! checks only the counts. This is a binary of its own because it measures its whole process.

use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use cache_runtime::{LocalConfig, RefreshConfig, Runtime, cached, transaction};
use cache_tests::{Redis, eventually, finishes};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

const KEYS_PER_SECOND: u32 = 200;
const KEYS_AT_ONCE: usize = 200;
const SAMPLES: u32 = 30;
/// Tasks that are about to end when a sample is taken, and the reloads of pinned keys.
const PASSING_TASKS: usize = 40;

#[derive(Clone, Debug)]
struct Fault;

async fn load(key: u64) -> Result<Option<String>, Fault> {
    sleep(Duration::from_millis(1)).await;
    Ok((fastrand::u8(..10) > 0).then(|| format!("{key:0100}")))
}

#[cached(ttl = 5, tags("all", ("own", key)), entry = tagged_entry)]
async fn tagged(key: u64) -> Result<Option<String>, Fault> {
    load(key).await
}

#[cached(strategy = "logical_expire", ttl = 1, max_stale = 5, entry = logical_entry)]
async fn logical(key: u64) -> Result<Option<String>, Fault> {
    load(key).await
}

/// A reload that finds no row unpins its key, so new keys keep being pinned.
#[cached(strategy = "never_expire", refresh_every = 5, null_ttl = 5)]
async fn pinned(key: u64) -> Result<Option<String>, Fault> {
    load(key).await
}

#[cached(error_ttl = 5)]
async fn failing(key: u64) -> Result<u64, Fault> {
    load(key).await.and(Err(Fault))
}

/// All that happens to one key, which is never used again.
async fn use_key(key: u64, a: &Runtime, b: &Runtime) {
    for runtime in [a, b] {
        let calls = async { tokio::try_join!(tagged(key), logical(key), pinned(key)) };
        runtime.scope(calls).await.unwrap();
    }
    a.scope(failing(key)).await.unwrap_err();
    let sent = match key % 6 {
        0 => a.invalidate_tag(("own", key)).await,
        1 => a.scope(tagged_entry(key).invalidate()).await,
        2 => a.scope(logical_entry(key).expire()).await,
        3 => a.scope(logical_entry(key).set(Ok(None))).await,
        4 => a.scope(transaction(tagged_entry(key).invalidate())).await,
        _ if key % 1_000 == 5 => a.clear("logical").await,
        _ => a.invalidate("pinned", (key,)).await,
    };
    sent.unwrap();
    a.scope(logical(key)).await.unwrap();
}

/// The runtime of the cache's own thread, which shows itself when something is logged there.
static KEEPER: OnceLock<Handle> = OnceLock::new();

struct FindKeeper;

impl<S: tracing::Subscriber> Layer<S> for FindKeeper {
    fn on_event(&self, _: &tracing::Event<'_>, _: Context<'_, S>) {
        if thread::current().name() == Some("cache-keeper") {
            KEEPER.get_or_init(Handle::current);
        }
    }
}

#[derive(Debug)]
struct Sample {
    resident_kib: usize,
    tasks: usize,
    connections: usize,
}

impl Sample {
    fn take(servers: &[Redis]) -> Self {
        let ps = Command::new("ps").args(["-o", "rss=", "-p", &process::id().to_string()]).output();
        let hosts = [&Handle::current(), KEEPER.get().unwrap()];
        // Less the connection that asks.
        let clients = |redis: &Redis| redis.info::<usize>("connected_clients").unwrap() - 1;
        Self {
            resident_kib: String::from_utf8(ps.unwrap().stdout).unwrap().trim().parse().unwrap(),
            tasks: hosts.iter().map(|host| host.metrics().num_alive_tasks()).sum(),
            connections: servers.iter().map(clients).sum(),
        }
    }
}

/// The medians of the second and the last third of the samples. The first is for warming up.
fn thirds(samples: &[Sample], read: fn(&Sample) -> usize) -> [usize; 2] {
    [1, 2].map(|third| {
        let part = samples.chunks(samples.len() / 3).nth(third).unwrap();
        let mut values: Vec<_> = part.iter().map(read).collect();
        values.sort_unstable();
        values[values.len() / 2]
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ever_new_keys_make_nothing_grow() {
    let is_long = env::var("SOAK").is_ok_and(|length| length == "long");
    let (length, max_entries, max_pinned) = if is_long {
        (Duration::from_mins(10), 10_000, 200)
    } else {
        (Duration::from_secs(6), 20, 5)
    };
    tracing_subscriber::registry().with(FindKeeper).init();
    let servers = [Redis::start(), Redis::start()];
    let config = (servers[0].config().backup(servers[1].url()))
        .max_stale(Duration::from_secs(5))
        .local(LocalConfig::default().max_entries(max_entries))
        .refresh(RefreshConfig::default().max_pinned(max_pinned));
    let (a, b) = (Runtime::new(config.clone()).await.unwrap(), Runtime::new(config).await.unwrap());
    let fleet = Arc::new([a, b]);
    let cut_subscriptions = || servers[0].run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    cut_subscriptions();
    eventually("the cache's thread logs", async || KEEPER.get().is_some()).await;

    let mut ticks = interval(Duration::from_secs(1) / KEYS_PER_SECOND);
    let (began, mut keys, mut samples) = (Instant::now(), 0, Vec::new());
    for number in 1..=SAMPLES {
        let mut running = JoinSet::new();
        // By keys, not by time, so that a busy machine does not move the end of the warming up.
        while keys < (length * KEYS_PER_SECOND * number / SAMPLES).as_secs() {
            ticks.tick().await;
            if running.len() == KEYS_AT_ONCE {
                running.join_next().await.unwrap().unwrap();
            }
            let fleet = fleet.clone();
            running.spawn(async move { use_key(keys, &fleet[0], &fleet[1]).await });
            keys += 1;
        }
        finishes("a key", running.join_all()).await;
        let sample = Sample::take(&servers);
        println!("{:4} s, {keys:6} keys: {sample:?}", began.elapsed().as_secs());
        samples.push(sample);
        if number % 5 == 0 {
            cut_subscriptions();
        }
    }

    let reads: [fn(&Sample) -> usize; 3] =
        [|it| it.resident_kib, |it| it.tasks, |it| it.connections];
    let [memory, tasks, connections] = reads.map(|read| thirds(&samples, read));
    println!("second and last third: {memory:?} KiB, {tasks:?} tasks, {connections:?} connections");
    assert!(!is_long || memory[1] <= memory[0] + memory[0] / 50, "memory grew by over 2%");
    assert!(tasks[1] <= tasks[0] + PASSING_TASKS);
    assert!(connections[1] <= connections[0]);
    for function in fleet.iter().flat_map(|runtime| runtime.stats().functions) {
        assert!(function.entries <= max_entries && function.pinned <= max_pinned, "{function:?}");
    }
    for redis in &servers {
        let keyspace: String = redis.info("db0").unwrap();
        let counts: Vec<_> = keyspace.split(['=', ',']).collect();
        assert_eq!(counts[1], counts[3], "a key has no expiry: {keyspace}");
    }
}

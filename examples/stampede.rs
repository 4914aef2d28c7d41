//! Sends 10,000 calls a second at one expiring key, behind five kinds of cache, and compares what
//! the database and the callers see. Then it lets 10,000 keys expire at once. The protected caches use Redis when `REDIS_URL` is set.

use std::collections::HashMap;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cache_runtime::{Config, HotspotConfig, Runtime, cached};
use sqlx::sqlite::{SqlitePool, SqlitePoolOptions};
use tokio::task::JoinSet;

const CALLS_PER_SECOND: u32 = 10_000;
const SECONDS: u32 = 3;
const TTL: Duration = Duration::from_secs(1);
const CONNECTIONS: u32 = 10;
const QUERY_TIME: Duration = Duration::from_millis(100);
const EXPIRING_KEYS: i64 = 10_000;
const LOOKUP_TIME: Duration = Duration::from_millis(2);

static QUERIES: AtomicU32 = AtomicU32::new(0);

type Failure = Box<dyn std::error::Error>;

async fn slow_query(db: &SqlitePool) -> sqlx::Result<i64> {
    let mut connection = db.acquire().await?;
    QUERIES.fetch_add(1, Relaxed);
    tokio::time::sleep(QUERY_TIME).await;
    sqlx::query_scalar("select price from products where id = 1").fetch_one(&mut *connection).await
}

/// The usual cache: look, and on a miss query and store.
async fn unprotected(db: &SqlitePool) -> sqlx::Result<i64> {
    static STORED: Mutex<Option<(i64, Instant)>> = Mutex::new(None);
    let stored = *STORED.lock().expect("no holder panics");
    if let Some((price, _)) = stored.filter(|(_, at)| at.elapsed() < TTL) {
        return Ok(price);
    }
    let price = slow_query(db).await?;
    *STORED.lock().expect("no holder panics") = Some((price, Instant::now()));
    Ok(price)
}

#[cached(strategy = "mutex", ttl = TTL, skip(db))]
async fn mutex(db: &SqlitePool) -> sqlx::Result<i64> {
    slow_query(db).await
}

#[cached(strategy = "logical_expire", ttl = TTL, skip(db))]
async fn logical_expire(db: &SqlitePool) -> sqlx::Result<i64> {
    slow_query(db).await
}

#[cached(strategy = "never_expire", refresh_every = TTL, skip(db))]
async fn never_expire(db: &SqlitePool) -> sqlx::Result<i64> {
    slow_query(db).await
}

/// A query by primary key, which takes about as long for a thousand ids as for one.
async fn lookup(db: &SqlitePool, ids: &[i64]) -> sqlx::Result<HashMap<i64, i64>> {
    let mut connection = db.acquire().await?;
    QUERIES.fetch_add(1, Relaxed);
    tokio::time::sleep(LOOKUP_TIME).await;
    let query =
        sqlx::query_as("select value, price from json_each($1), products").bind(format!("{ids:?}"));
    Ok(query.fetch_all(&mut *connection).await?.into_iter().collect())
}

#[cached(ttl = TTL, skip(db), batch(ids))]
async fn separate(db: &SqlitePool, ids: &[i64]) -> sqlx::Result<HashMap<i64, i64>> {
    lookup(db, ids).await
}

#[cached(ttl = TTL, skip(db), batch(ids, gather = "1ms"))]
async fn gathered(db: &SqlitePool, ids: &[i64]) -> sqlx::Result<HashMap<i64, i64>> {
    lookup(db, ids).await
}

#[derive(Clone, Copy, PartialEq)]
enum Cache {
    Unprotected,
    Mutex,
    LogicalExpire,
    HotKeyRefresh,
    NeverExpire,
}

impl Cache {
    const ALL: [Self; 5] = [
        Self::Unprotected,
        Self::Mutex,
        Self::LogicalExpire,
        Self::HotKeyRefresh,
        Self::NeverExpire,
    ];

    fn label(self) -> &'static str {
        match self {
            Self::Unprotected => "unprotected",
            Self::Mutex => "mutex",
            Self::LogicalExpire => "logical_expire",
            Self::HotKeyRefresh => "+ hot-key refresh",
            Self::NeverExpire => "never_expire",
        }
    }

    async fn call(self, db: &SqlitePool) -> sqlx::Result<i64> {
        match self {
            Self::Unprotected => unprotected(db).await,
            Self::Mutex => mutex(db).await,
            Self::LogicalExpire | Self::HotKeyRefresh => logical_expire(db).await,
            Self::NeverExpire => never_expire(db).await,
        }
    }

    /// A runtime that has cached nothing, whatever an earlier run left in Redis.
    async fn runtime(self, config: Config) -> Result<Runtime, Failure> {
        // The threshold is lowered so that the key is hot before it first expires.
        let hotspot = HotspotConfig::default().enabled(self == Self::HotKeyRefresh).threshold(1000);
        let runtime = Runtime::new(config.namespace("stampede-demo").hotspot(hotspot)).await?;
        for function in runtime.stats().functions {
            runtime.clear(&function.name).await?;
        }
        Ok(runtime)
    }
}

struct Row {
    cache: Cache,
    queries: u32,
    stale_answers: u64,
    /// Of every call, shortest first.
    latencies: Vec<Duration>,
}

/// Each call is a task that starts on schedule, however long the earlier ones take.
async fn measure(cache: Cache, runtime: &Runtime, db: &SqlitePool) -> Result<Row, Failure> {
    runtime.scope(cache.call(db)).await?;
    QUERIES.store(0, Relaxed);

    let mut calls = JoinSet::new();
    let mut schedule = tokio::time::interval(Duration::from_secs(1) / CALLS_PER_SECOND);
    for _ in 0..CALLS_PER_SECOND * SECONDS {
        schedule.tick().await;
        let (db, sent) = (db.clone(), Instant::now());
        calls.spawn(runtime.scope(async move { cache.call(&db).await.map(|_| sent.elapsed()) }));
    }
    let mut latencies = calls.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;
    latencies.sort_unstable();

    let stale_answers = runtime.stats().functions.iter().map(|it| it.stale_hits).sum();
    Ok(Row { cache, queries: QUERIES.load(Relaxed), stale_answers, latencies })
}

/// Loads every key and lets all expire. Then one task calls for each, all at once.
async fn mass_expiry<F>(
    runtime: &Runtime,
    call: impl Fn(Vec<i64>) -> F,
) -> Result<(u32, Duration), Failure>
where
    F: Future<Output = sqlx::Result<HashMap<i64, i64>>> + Send + 'static,
{
    runtime.scope(call((0..EXPIRING_KEYS).collect())).await?;
    tokio::time::sleep(TTL).await;
    QUERIES.store(0, Relaxed);
    let began = Instant::now();
    let calls: JoinSet<_> = (0..EXPIRING_KEYS).map(|id| runtime.scope(call(vec![id]))).collect();
    calls.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok((QUERIES.load(Relaxed), began.elapsed()))
}

async fn compare_gathering(runtime: &Runtime, db: &SqlitePool) -> Result<(), Failure> {
    println!(
        "\n{EXPIRING_KEYS} keys expire at once, and each has one caller. A query takes {LOOKUP_TIME:?}.\n"
    );
    let without = mass_expiry(runtime, |ids| {
        let db = db.clone();
        async move { separate(&db, &ids).await }
    });
    let with = mass_expiry(runtime, |ids| {
        let db = db.clone();
        async move { gathered(&db, &ids).await }
    });
    let without = with_progress("separate calls", without).await?;
    let with = with_progress("gathered calls", with).await?;
    println!("\nbatch function     queries    worst ms");
    for (label, (queries, took)) in [("without gather", without), ("with gather", with)] {
        println!("{label:<18}{queries:>8}{:>12}", took.as_millis());
    }
    Ok(())
}

async fn with_progress<T>(label: &str, work: impl Future<Output = T>) -> T {
    print!("{label:<18}");
    let mut work = std::pin::pin!(work);
    loop {
        print!(".");
        _ = std::io::stdout().flush();
        if let Ok(output) = tokio::time::timeout(Duration::from_millis(500), &mut work).await {
            println!();
            return output;
        }
    }
}

fn print_table(rows: &[Row]) {
    println!("\ncache              queries      p50 ms      p99 ms    worst ms  stale answers");
    for Row { cache, queries, stale_answers, latencies } in rows {
        let [p50, p99, worst] = [50, 99, 100]
            .map(|percent| latencies[(latencies.len() - 1) * percent / 100].as_secs_f64() * 1e3);
        let label = cache.label();
        println!("{label:<18}{queries:>8}{p50:>12.3}{p99:>12.3}{worst:>12.3}{stale_answers:>15}");
    }
}

async fn run() -> Result<(), Failure> {
    let (config, place) = match std::env::var("REDIS_URL") {
        Ok(url) => (Config::redis(url), "The protected caches use the Redis at REDIS_URL."),
        Err(_) => {
            (Config::default(), "Every cache is in this process; set REDIS_URL to use Redis.")
        }
    };
    let pool = SqlitePoolOptions::new().max_connections(CONNECTIONS);
    let db = pool.acquire_timeout(Duration::from_mins(5)).connect("sqlite::memory:").await?;
    sqlx::query("create table products as select 1 as id, 100 as price").execute(&db).await?;
    println!(
        "{CALLS_PER_SECOND} calls a second for {SECONDS} s, at one warm key that expires after {TTL:?}.\n\
         The database is SQLite behind {CONNECTIONS} connections, with each query slowed to {QUERY_TIME:?}.\n\
         {place}\n"
    );

    let mut rows = Vec::new();
    for cache in Cache::ALL {
        let runtime = cache.runtime(config.clone()).await?;
        rows.push(with_progress(cache.label(), measure(cache, &runtime, &db)).await?);
        runtime.shutdown().await;
    }
    print_table(&rows);

    let runtime = Cache::Mutex.runtime(config).await?;
    compare_gathering(&runtime, &db).await?;
    runtime.shutdown().await;
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run().await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

//! Origin guards, refusals and the public rate limiter.

mod breaker;
mod concurrency;
mod limiter;
mod nesting;
mod rate;
mod refusals;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use cache_runtime::{Config, OriginConfig, Reason, Rejected, Runtime, cached, testing};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[derive(Clone, Debug, PartialEq)]
enum Fault {
    Down,
    NotFound,
    Refused(Rejected),
}

impl From<Rejected> for Fault {
    fn from(why: Rejected) -> Self {
        Self::Refused(why)
    }
}

#[track_caller]
fn refusal(result: Result<u64, Fault>) -> (Reason, Duration) {
    match result {
        Err(Fault::Refused(why)) => (why.reason(), why.retry_after()),
        other => panic!("not a refusal: {other:?}"),
    }
}

/// An origin that records its queries. Each answers with its id.
#[derive(Clone, Default)]
struct Db(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    latency: Duration,
    fault: Option<Fault>,
    started: Vec<(u64, Instant)>,
    running: usize,
    peak: usize,
}

impl Db {
    fn taking(latency: Duration) -> Self {
        Self(Arc::new(Mutex::new(State { latency, ..State::default() })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    async fn query(&self, id: u64) -> Result<u64, Fault> {
        struct Running<'a>(&'a Db);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.state().running -= 1;
            }
        }

        let (latency, fault) = {
            let mut state = self.state();
            state.started.push((id, Instant::now()));
            state.running += 1;
            state.peak = state.peak.max(state.running);
            (state.latency, state.fault.clone())
        };
        let _running = Running(self);
        if !latency.is_zero() {
            sleep(latency).await;
        }
        fault.map_or(Ok(id), Err)
    }

    fn queries(&self) -> usize {
        self.state().started.len()
    }

    fn ids(&self) -> Vec<u64> {
        self.state().started.iter().map(|(id, _)| *id).collect()
    }

    /// The queries that started in the second from `start`.
    fn queries_in_second(&self, start: Instant) -> usize {
        self.state().started.iter().filter(|(_, at)| (start..start + SECOND).contains(at)).count()
    }
}

#[cached(name = "guards.refusable", skip(db), jitter = 0.0, failure_if = |fault| *fault != Fault::NotFound)]
async fn refusable(db: &Db, id: u64) -> Result<u64, Fault> {
    db.query(id).await
}

/// Has no way to be refused.
#[cached(name = "guards.patient", skip(db))]
async fn patient(db: &Db, id: u64) -> Option<u64> {
    db.query(id).await.ok()
}

#[cached(name = "guards.refreshed", strategy = "logical_expire", ttl = 60, jitter = 0.0, skip(db))]
async fn refreshed(db: &Db, id: u64) -> Result<u64, Fault> {
    db.query(id).await
}

fn guards() -> OriginConfig {
    OriginConfig::default()
}

fn guarded(guards: OriginConfig) -> Config {
    Config::default().origin("default", guards)
}

fn runtime(guards: OriginConfig) -> Runtime {
    testing::runtime_with(guarded(guards))
}

/// Leaves stale values for `ids`, so that the next call of each starts a background reload.
async fn make_stale(ids: std::ops::Range<u64>) {
    for id in ids {
        refreshed(&Db::default(), id).await.unwrap();
        sleep(ms(200)).await;
    }
    sleep(61 * SECOND).await;
}

//! A scripted origin, and the stores that a test runs on.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use cache_runtime::testing::{self, Fleet};
use cache_runtime::{Config, FunctionStats, Runtime};
use cache_tests::{Redis, eventually, finishes};
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// An error that cannot be cloned, with the number of the load that made it.
#[derive(Debug, PartialEq, Eq)]
pub struct Fault(pub usize);

pub type Row = Result<Option<u64>, Fault>;

#[derive(Clone, Copy, Debug, Default)]
pub enum Mood {
    #[default]
    Working,
    Failing,
    Panicking,
}

#[derive(Default)]
struct State {
    row: Option<u64>,
    mood: Mood,
    loads: usize,
    held: HashSet<usize>,
}

/// A database of one row, whose loads can be counted, paused and made to fail.
#[derive(Clone)]
pub struct Db(Arc<watch::Sender<State>>);

impl Db {
    /// The row is 1.
    pub fn new() -> Self {
        Self(Arc::new(watch::Sender::new(State { row: Some(1), ..State::default() })))
    }

    /// Reads the row at once, and returns it when its load is not held.
    pub async fn read(&self) -> Row {
        let mut read = (0, None, Mood::Working);
        self.0.send_modify(|state| {
            state.loads += 1;
            read = (state.loads, state.row, state.mood);
        });
        let (load, row, mood) = read;
        self.0.subscribe().wait_for(|state| !state.held.contains(&load)).await.unwrap();
        match mood {
            Mood::Working => Ok(row),
            Mood::Failing => Err(Fault(load)),
            Mood::Panicking => panic!("the origin panics on purpose"),
        }
    }

    pub fn write(&self, row: impl Into<Option<u64>>) {
        self.0.send_modify(|state| state.row = row.into());
    }

    pub fn set(&self, mood: Mood) {
        self.0.send_modify(|state| state.mood = mood);
    }

    pub fn loads(&self) -> usize {
        self.0.borrow().loads
    }

    /// Pauses the load with this number, counted from 1, after it has read the row.
    pub fn hold(&self, load: usize) {
        self.0.send_modify(|state| _ = state.held.insert(load));
    }

    pub fn release(&self, load: usize) {
        self.0.send_modify(|state| _ = state.held.remove(&load));
    }

    pub async fn until_loads(&self, loads: usize) {
        let mut state = self.0.subscribe();
        finishes("a load to begin", state.wait_for(|state| state.loads >= loads)).await.unwrap();
    }
}

/// Where a test's runtimes keep their values.
pub enum World {
    Alone,
    Memory(Fleet),
    Redis(Redis),
}

impl World {
    pub fn alone<F: Future<Output = ()>>(test: impl FnOnce(Self) -> F) {
        run(true, async { test(Self::Alone).await });
    }

    pub fn memory<F: Future<Output = ()>>(test: impl FnOnce(Self) -> F) {
        run(true, async { test(Self::Memory(Fleet::new())).await });
    }

    pub fn redis<F: Future<Output = ()>>(test: impl FnOnce(Self) -> F) {
        run(false, async { finishes("the test", test(Self::Redis(Redis::start()))).await });
    }

    pub async fn join(&self) -> Runtime {
        self.join_with(|config| config).await
    }

    pub async fn join_with(&self, adjust: impl FnOnce(Config) -> Config) -> Runtime {
        match self {
            Self::Alone => testing::runtime_with(adjust(Config::default())),
            Self::Memory(fleet) => fleet.join(adjust(Config::default())),
            Self::Redis(redis) => Runtime::new(adjust(redis.config())).await.unwrap(),
        }
    }

    /// Two runtimes of the fleet; without one, the same runtime twice.
    pub async fn pair(&self) -> (Runtime, Runtime) {
        let first = self.join().await;
        let second = if matches!(self, Self::Alone) { first.clone() } else { self.join().await };
        (first, second)
    }

    /// Waits until `listener` has heard all that `sender` has announced.
    pub async fn deliver(&self, sender: &Runtime, listener: &Runtime) {
        if matches!(self, Self::Redis(_)) {
            listener.scope(beacon()).await;
            sender.scope(beacon_entry().invalidate()).await.unwrap();
            let is_heard = async || listener.scope(beacon_entry().peek()).await.is_none();
            eventually("a message to arrive", is_heard).await;
        }
    }
}

#[cache_runtime::cached(tier = "local", ttl = "forever", entry = beacon_entry)]
async fn beacon() -> bool {
    true
}

fn run(paused: bool, test: impl Future<Output = ()>) {
    let mut tokio = tokio::runtime::Builder::new_current_thread();
    tokio.enable_all().start_paused(paused).build().unwrap().block_on(test);
}

/// Spawns a call on `runtime`, and lets it run until it has to wait.
pub async fn start<T: Send + 'static>(
    runtime: &Runtime,
    db: &Db,
    call: impl FnOnce(Db) -> std::pin::Pin<Box<dyn Future<Output = T> + Send>>,
) -> JoinHandle<T> {
    let task = tokio::spawn(runtime.scope(call(db.clone())));
    tokio::task::yield_now().await;
    task
}

/// [`start`], for a function of the database and a key.
macro_rules! start_call {
    ($runtime:expr, $function:ident($db:expr $(, $argument:expr)*)) => {
        crate::flow::support::start(&$runtime, &$db, move |db| {
            Box::pin(async move { $function(&db $(, $argument)*).await })
        })
        .await
    };
}
pub(crate) use start_call;

/// Lets paused time pass, with all that is due in it.
pub async fn pass(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub fn stats(runtime: &Runtime, function: &str) -> FunctionStats {
    runtime.stats().function(function).unwrap().clone()
}

/// How many processes wait for the lease on the only entry in Redis.
pub fn waiting_processes(redis: &Redis) -> usize {
    let count = "local key = redis.call('KEYS', 'cache:e/*')[1] \
                 for _, field in ipairs(key and redis.call('HKEYS', key) or {}) do \
                 if field:sub(1, 1) == 'w' then return redis.call('HSTRLEN', key, field) / 16 end \
                 end return 0";
    redis.query(("EVAL", count, 0))
}

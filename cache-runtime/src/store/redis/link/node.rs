//! A server for as long as it answers without a break, and the data connections to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use tokio::runtime::{self, Handle};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::connection::{self, Exchange, Job};
use super::request::Request;
use super::server_clock::ServerClock;
use super::wire::Dialer;
use crate::clock::{Clock, ServerTime};
use crate::config::target::Endpoint;
use crate::{RedisFault, keeper};

/// Callers on further runtimes share the keeper's connection.
const MAX_RUNTIMES: usize = 64;
const MAX_LANES: usize = 4;
/// Fewer connections make larger batches, and one keeps up with this many worker threads.
const WORKERS_PER_LANE: usize = 4;
/// Further callers wait for room.
const QUEUED_JOBS: usize = 1024;

pub(super) struct Node {
    pub(super) endpoint: Endpoint,
    pub(super) dialer: Arc<Dialer>,
    pub(super) timeout: Duration,
    pub(super) run_id: Option<String>,
    pub(super) clock: ServerClock,
    /// Cancelled when the server is given up or replaced; its connections then fail their callers.
    pub(super) gone: CancellationToken,
    pub(super) hints: Hints,
    pub(super) pools: Pools,
}

/// What the connections tell the shard's watcher.
#[derive(Default)]
pub(super) struct Hints {
    /// A connection has gone quiet: do not wait for the next heartbeat.
    pub(super) silence: Notify,
    /// A connection was refused, or met a replica or another server: greet the address again.
    pub(super) doubt: Notify,
    /// Replies are arriving, so a late heartbeat is no outage.
    pub(super) flowing: AtomicBool,
}

impl Hints {
    pub(super) fn report_silence(&self) {
        self.flowing.store(false, Ordering::Relaxed);
        self.silence.notify_one();
    }
}

#[derive(Default)]
pub(super) struct Pools(RwLock<Vec<Pool>>);

/// The connections that one tokio runtime drives. They close when it shuts down.
struct Pool {
    runtime: runtime::Id,
    lanes: Vec<Option<mpsc::Sender<Job>>>,
}

impl Pool {
    fn lane(&self) -> usize {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        THREAD.try_with(|thread| thread % self.lanes.len()).unwrap_or(0)
    }

    fn open_lane(&self) -> Option<mpsc::Sender<Job>> {
        self.lanes[self.lane()].clone().filter(|lane| !lane.is_closed())
    }
}

impl Node {
    pub(super) async fn exchange(
        self: &Arc<Self>,
        requests: Vec<Request>,
    ) -> Result<Exchange, RedisFault> {
        let (done, outcome) = oneshot::channel();
        let exchange = Exchange { replies: Vec::with_capacity(requests.len()), requests };
        self.lane()?.send(Job { exchange, done }).await.map_err(|_| RedisFault::Down)?;
        let mut exchange = outcome.await.map_err(|_| RedisFault::Down)??;
        // Ours first, so that a stall between the two readings shortens lifetimes.
        let local = Clock::System.now();
        let time = ServerTime { local, millis: self.clock.millis_at(Instant::now()) };
        for reply in &mut exchange.replies {
            reply.time = time;
        }
        Ok(exchange)
    }

    fn lane(self: &Arc<Self>) -> Result<mpsc::Sender<Job>, RedisFault> {
        let runtime = Handle::try_current().unwrap_or_else(|_| keeper::handle().clone());
        let id = runtime.id();
        let pools = self.pools.0.read();
        if let Some(lane) = pools.iter().find(|pool| pool.runtime == id).and_then(Pool::open_lane) {
            return Ok(lane);
        }
        drop(pools);
        if self.gone.is_cancelled() { Err(RedisFault::Down) } else { Ok(self.connect(&runtime)) }
    }

    #[cold]
    fn connect(self: &Arc<Self>, mut runtime: &Handle) -> mpsc::Sender<Job> {
        let mut pools = self.pools.0.write();
        pools.retain(|pool| pool.lanes.iter().flatten().any(|lane| !lane.is_closed()));
        let find = |id| pools.iter().position(|pool| pool.runtime == id);
        if pools.len() >= MAX_RUNTIMES && find(runtime.id()).is_none() {
            runtime = keeper::handle();
        }
        let index = find(runtime.id()).unwrap_or_else(|| {
            let lanes = runtime.metrics().num_workers().div_ceil(WORKERS_PER_LANE);
            pools
                .push(Pool { runtime: runtime.id(), lanes: vec![None; lanes.clamp(1, MAX_LANES)] });
            pools.len() - 1
        });
        let pool = &mut pools[index];
        pool.open_lane().unwrap_or_else(|| {
            let (lane, jobs) = mpsc::channel(QUEUED_JOBS);
            runtime.spawn(connection::run(self.clone(), jobs));
            let index = pool.lane();
            pool.lanes[index].insert(lane).clone()
        })
    }
}

//! The data connections to one master. Each runs on its callers' tokio runtime, and ends with that.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::RwLock;
use tokio::runtime::{self, Handle};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::gatherer::{self, Traffic};
use super::master::Master;
use super::queue::{Answered, Deadline, Job};
use super::request::Request;
use crate::keeper;

/// Further callers share the housekeeping thread's connection.
const MOST_CONNECTIONS: usize = 64;
const MOST_PER_RUNTIME: usize = 4;
/// Fewer connections make larger batches, and one keeps up with this many worker threads.
const WORKERS_PER_CONNECTION: usize = 4;

pub(super) struct Pool {
    pub(super) master: Arc<Master>,
    gatherers: RwLock<Vec<(Users, UnboundedSender<Job>)>>,
}

/// The threads that share a connection: one group of a tokio runtime's.
#[derive(Clone, Copy)]
struct Users {
    runtime: runtime::Id,
    group: usize,
    groups: usize,
}

impl Pool {
    pub(super) fn new(master: Master) -> Arc<Self> {
        Arc::new(Self { master: Arc::new(master), gatherers: RwLock::default() })
    }

    /// Hands the requests to this thread's gatherer.
    pub(super) fn submit(
        &self,
        requests: Vec<Request>,
        deadline: Deadline,
    ) -> oneshot::Receiver<Answered> {
        let (job, answered) = Job::new(requests, deadline);
        if deadline == Deadline::Upkeep {
            _ = gatherer::spawn(self.master.clone(), Traffic::Upkeep, keeper::handle()).send(job);
            return answered;
        }
        let runtime = Handle::try_current().unwrap_or_else(|_| keeper::handle().clone());
        let unsent = match self.gatherers.read().iter().find(|(it, _)| it.include_me(&runtime)) {
            Some((_, gatherer)) => gatherer.send(job).err().map(|closed| closed.0),
            None => Some(job),
        };
        if let Some(job) = unsent.filter(|_| !self.master.gone.is_cancelled()) {
            _ = self.connect(&runtime).send(job);
        }
        answered
    }

    #[cold]
    fn connect(&self, runtime: &Handle) -> UnboundedSender<Job> {
        let mut gatherers = self.gatherers.write();
        gatherers.retain(|(_, gatherer)| !gatherer.is_closed());
        let runtime = if gatherers.len() < MOST_CONNECTIONS { runtime } else { keeper::handle() };
        if let Some((_, opened_meanwhile)) = gatherers.iter().find(|(it, _)| it.include_me(runtime))
        {
            return opened_meanwhile.clone();
        }
        let groups = runtime.metrics().num_workers().div_ceil(WORKERS_PER_CONNECTION);
        let groups = groups.clamp(1, MOST_PER_RUNTIME);
        let users = Users { runtime: runtime.id(), group: thread_number() % groups, groups };
        let gatherer = gatherer::spawn(self.master.clone(), Traffic::Small, runtime);
        gatherers.push((users, gatherer.clone()));
        gatherer
    }
}

impl Users {
    fn include_me(self, runtime: &Handle) -> bool {
        self.runtime == runtime.id()
            && (self.groups == 1 || thread_number() % self.groups == self.group)
    }
}

fn thread_number() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
    THREAD.try_with(|thread| *thread).unwrap_or(0)
}

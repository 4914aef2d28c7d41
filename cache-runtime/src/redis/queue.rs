//! The jobs that wait for room on a connection, and how long each may wait.

use std::collections::VecDeque;

use tokio::sync::oneshot;

use super::pace::TICKS;
use super::request::{Request, Verb};
use crate::error::RedisFault;

/// A job's own bytes earn it one more timeout for each this many. A slower link counts as none.
pub(super) const BYTES_PER_TIMEOUT: usize = 32 << 10;
/// Beyond this many waiting bytes, further jobs time out at once.
const MOST_BYTES: usize = 64 << 20;
/// A job that has waited this many ticks would hardly be answered in time.
const LATE: u32 = TICKS * 5 / 8;

/// How long a job waits for its turn, and where.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deadline {
    /// About one `redis_timeout`, and then for as long as its own bytes travel.
    Timeout,
    /// For as long as the connection carries anything. For bulk work that no call waits for.
    None,
    /// As `Timeout`, on the heartbeat's connection. For what is too rare to open one for.
    Upkeep,
}

/// The requests of one caller, which are answered together.
pub(super) struct Job {
    pub(super) requests: Vec<Request>,
    deadline: Deadline,
    /// The bytes of its requests.
    pub(super) upload: usize,
    /// The ticks that it has waited for Redis.
    age: u32,
    /// Taken when the job is answered. Dropping it tells the caller that Redis is down.
    caller: Option<oneshot::Sender<Answered>>,
}

/// A job's requests, each with its reply.
pub(super) type Answered = Result<Vec<Request>, RedisFault>;

impl Job {
    pub(super) fn new(
        requests: Vec<Request>,
        deadline: Deadline,
    ) -> (Self, oneshot::Receiver<Answered>) {
        let (caller, answered) = oneshot::channel();
        let upload = requests.iter().map(Request::size).sum();
        (Self { requests, deadline, upload, age: 0, caller: Some(caller) }, answered)
    }

    /// The bytes that it will move, taking `unknown` for a kind of reply that is yet to be seen.
    pub(super) fn expected_bytes(&self, unknown: usize) -> usize {
        let sizes = self.requests.iter().filter_map(|request| request.reply_size.as_ref());
        self.upload + sizes.map(|size| size.get().unwrap_or(unknown)).sum::<usize>()
    }

    /// What it costs the server, in plain commands.
    pub(super) fn work(&self) -> usize {
        1 + usize::from(self.requests.iter().any(|it| matches!(it.verb, Verb::Script(_))))
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| !caller.is_closed())
    }

    /// Counts a tick, with `own_bytes` travelled so far. True if the job has just timed out.
    pub(super) fn tick(&mut self, own_bytes: usize) -> bool {
        self.age += u32::from(self.deadline != Deadline::None);
        self.age > allowed_ticks(own_bytes) && self.fail(RedisFault::Timeout)
    }

    /// False if its caller has been answered already.
    pub(super) fn fail(&mut self, fault: RedisFault) -> bool {
        self.caller.take().map(|caller| caller.send(Err(fault))).is_some()
    }

    pub(super) fn answer(self) {
        if let Some(caller) = self.caller {
            _ = caller.send(Ok(self.requests));
        }
    }
}

/// The ticks that a transfer of this many bytes may take.
pub(super) fn allowed_ticks(bytes: usize) -> u32 {
    u32::try_from(1 + bytes / BYTES_PER_TIMEOUT).map_or(u32::MAX, |n| n.saturating_mul(TICKS))
}

/// First in, first out, except that late jobs give way. Otherwise a link that cannot carry all
/// would carry only replies that come too late.
#[derive(Default)]
pub(super) struct Queue {
    timely: VecDeque<Job>,
    late: Vec<Job>,
    bytes: usize,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.timely.len() + self.late.len()
    }

    /// False if there is no room, and the job has timed out.
    pub(super) fn push(&mut self, mut job: Job) -> bool {
        if self.bytes > MOST_BYTES && job.deadline == Deadline::Timeout {
            job.fail(RedisFault::Timeout);
            return false;
        }
        self.bytes += job.upload;
        self.timely.push_back(job);
        true
    }

    /// The next job whose caller still waits.
    pub(super) fn pop(&mut self) -> Option<Job> {
        loop {
            let job = self.timely.pop_front().or_else(|| self.late.pop())?;
            self.bytes -= job.upload;
            if job.is_awaited() {
                return Some(job);
            }
        }
    }

    /// Ages every job. True if any has timed out.
    pub(super) fn tick(&mut self) -> bool {
        let mut timed_out = false;
        for mut job in std::mem::take(&mut self.late).into_iter().chain(self.timely.split_off(0)) {
            timed_out |= job.tick(0);
            if !job.is_awaited() {
                self.bytes -= job.upload;
            } else if job.age >= LATE {
                self.late.push(job);
            } else {
                self.timely.push_back(job);
            }
        }
        timed_out
    }
}

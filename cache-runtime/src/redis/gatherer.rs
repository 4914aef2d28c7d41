//! The task behind a data connection. It merges what concurrent callers ask for into batches, sends
//! them as fast as the link carries them, and ends each wait that lasts too long.
//!
//! There is no timer on the way out: a batch is whatever has come in since the task last ran.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use redis::aio::MultiplexedConnection;
use redis::{Pipeline, RedisResult, Value};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::unconstrained;
use tokio::time::sleep;

use super::batch::{Packer, ReplyAt, unpack};
use super::dial::Connection;
use super::master::Master;
use super::pace::TICKS;
use super::queue::{BYTES_PER_TIMEOUT, Job, Queue, allowed_ticks};
use crate::error::RedisFault;

/// The server works on one batch while callers prepare the next. This is its [`Job::work`].
const WORK_PER_BATCH: usize = 128;
/// A batch's replies are handed out together, and should still be in the processor's cache then.
const BYTES_PER_BATCH: usize = 96 << 10;
/// The bounds of the window: the bytes that may be under way at once.
const WINDOW: (usize, usize) = (64 << 10, 4 << 20);
/// A reply of unknown size is taken to fill one part in this many of the window.
const UNKNOWN_SHARE: usize = 32;
/// An unused connection is closed before a firewall can silently forget it.
const IDLE: Duration = Duration::from_secs(60);
const LENT_FOR: Duration = Duration::from_secs(1);

/// Which jobs a connection carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Traffic {
    /// It passes large ones on to a second connection, so that small ones never wait behind them.
    Small,
    /// Each travels alone, so that the bytes that arrive are known to be its own.
    Large,
    /// It borrows the heartbeat's connection.
    Upkeep,
}

/// Starts a gatherer on `runtime`. It takes jobs until its connection ends.
pub(super) fn spawn(
    master: Arc<Master>,
    traffic: Traffic,
    runtime: &Handle,
) -> UnboundedSender<Job> {
    let (jobs, inbox) = unbounded_channel();
    let gone = master.gone.clone();
    let gatherer = Gatherer {
        packer: Packer::new(&master.deployment.form),
        master,
        traffic,
        inbox,
        queue: Queue::default(),
        large: None,
        sent: VecDeque::new(),
        window: WINDOW.0,
        received: 0,
        silent_ticks: 0,
    };
    runtime.spawn(gone.run_until_cancelled_owned(gatherer.run()));
    jobs
}

struct Gatherer {
    master: Arc<Master>,
    traffic: Traffic,
    inbox: UnboundedReceiver<Job>,
    queue: Queue,
    large: Option<UnboundedSender<Job>>,
    packer: Packer,
    /// Oldest first.
    sent: VecDeque<Batch>,
    /// What the link carries in a fifth of the timeout. More would only wait where it cannot be
    /// taken back.
    window: usize,
    /// The connection's count of bytes at the last tick.
    received: usize,
    silent_ticks: u32,
}

type PendingValues = BoxFuture<'static, RedisResult<Vec<Value>>>;

struct Batch {
    jobs: Vec<Job>,
    places: Vec<ReplyAt>,
    replies: PendingValues,
    expected_bytes: usize,
    /// With those of the batches that were ahead of it.
    bytes_under_way: usize,
    sent_at: Instant,
    /// The connection's count of bytes when its reply was next.
    reply_from: usize,
}

impl Gatherer {
    async fn run(mut self) {
        let Some(connection) = self.connect().await else { return };
        let fault = self.serve(connection).await;
        // First, so that a caller who tries again gets a new connection.
        self.inbox.close();
        for job in self.sent.iter_mut().flat_map(|batch| &mut batch.jobs) {
            job.fail(fault);
        }
    }

    async fn connect(&mut self) -> Option<Connection> {
        if self.traffic == Traffic::Upkeep {
            return Some(self.master.borrow_connection());
        }
        let master = self.master.clone();
        let mut connecting = pin!(master.connect());
        loop {
            if let Ok(connected) = tokio::time::timeout(master.tick(), &mut connecting).await {
                return connected.inspect_err(|_| master.doubt()).ok();
            }
            master.report_silence();
            self.empty_inbox();
            self.queue.tick();
        }
    }

    /// Ends when the connection is lost, silent, unused or to be given back.
    async fn serve(&mut self, connection: Connection) -> RedisFault {
        let Connection { commands, mut driver, received, is_lent } = connection;
        let lent_until = is_lent.then(|| Instant::now() + LENT_FOR);
        let (mut timer, mut is_idle) = (pin!(sleep(IDLE)), true);
        let mut is_crowded = false;
        loop {
            self.send(&commands, received.get());
            if is_lent && self.sent.is_empty() && self.inbox.is_closed() && self.inbox.is_empty() {
                return RedisFault::Down;
            }
            if is_idle && !self.sent.is_empty() {
                timer.set(sleep(self.master.tick()));
                is_idle = false;
            }
            let oldest = self.sent.front_mut().map(|batch| &mut batch.replies);
            // In this order, so that a tick counts only if Redis has left something unanswered.
            tokio::select! {
                biased;
                () = &mut driver => return RedisFault::Down,
                Some(replies) = OptionFuture::from(oldest) => {
                    let Ok(jobs) = self.deliver_ready(replies, received.get()) else {
                        return RedisFault::Down;
                    };
                    is_crowded = jobs > 1;
                    if is_crowded {
                        // What its callers ask next is sent while those of the next batch run.
                        let_others_run().await;
                    }
                }
                () = &mut timer => {
                    if is_idle || !self.tick(received.get()) {
                        return RedisFault::Timeout;
                    }
                    if lent_until.is_some_and(|end| Instant::now() >= end) {
                        // It answers the jobs that it has, and the next one tries to log in again.
                        self.inbox.close();
                    }
                    is_idle = self.sent.is_empty();
                    timer.set(sleep(if is_idle { IDLE } else { self.master.tick() }));
                }
                Some(job) = self.inbox.recv() => {
                    self.enqueue(job);
                    if (is_crowded || !self.sent.is_empty()) && self.inbox.is_empty() {
                        let_others_run().await;
                    }
                }
            }
        }
    }

    fn empty_inbox(&mut self) {
        while let Ok(job) = self.inbox.try_recv() {
            self.enqueue(job);
        }
    }

    fn enqueue(&mut self, job: Job) {
        if !self.queue.push(job) {
            self.master.report_congestion();
        }
    }

    /// Sends batches until the queue is empty or the window is full.
    fn send(&mut self, commands: &MultiplexedConnection, received: usize) {
        self.empty_inbox();
        if self.queue.len() == 0 {
            return;
        }
        let mut under_way: usize = self.sent.iter().map(|batch| batch.expected_bytes).sum();
        while let Some((jobs, expected_bytes)) = self.gather(self.window.saturating_sub(under_way))
        {
            under_way += expected_bytes;
            let (pipeline, places) = self.packer.pack(jobs.iter().flat_map(|job| &job.requests));
            self.sent.push_back(Batch {
                jobs,
                places,
                replies: hand_over(pipeline, commands.clone()),
                expected_bytes,
                bytes_under_way: under_way,
                sent_at: Instant::now(),
                reply_from: received,
            });
        }
    }

    /// Takes the jobs of one batch, with their bytes. The last one may exceed `room`.
    fn gather(&mut self, room: usize) -> Option<(Vec<Job>, usize)> {
        let most = if self.traffic == Traffic::Small { self.work_per_batch() } else { 1 };
        let (mut jobs, mut bytes) = (Vec::with_capacity(most.min(self.queue.len())), 0);
        let mut work = 0;
        while work < most && bytes < room.min(BYTES_PER_BATCH) {
            let Some(job) = self.queue.pop() else { break };
            if self.traffic == Traffic::Small && job.expected_bytes(0) > BYTES_PER_TIMEOUT {
                self.pass_on(job);
            } else {
                bytes += job.expected_bytes(self.window / UNKNOWN_SHARE);
                work += job.work();
                jobs.push(job);
            }
        }
        (!jobs.is_empty()).then_some((jobs, bytes))
    }

    /// More for a crowd, since eight batches keep both sides busy and each costs system calls.
    fn work_per_batch(&self) -> usize {
        let sent: usize = self.sent.iter().map(|batch| batch.jobs.len()).sum();
        WORK_PER_BATCH.max((sent + self.queue.len()) / 8)
    }

    fn pass_on(&mut self, job: Job) {
        self.large.take_if(|large| large.is_closed());
        let open = || spawn(self.master.clone(), Traffic::Large, &Handle::current());
        _ = self.large.get_or_insert_with(open).send(job);
    }

    /// Hands out the oldest batch's replies, and those of small batches after it, which would
    /// otherwise get ever smaller. Returns how many jobs that has answered.
    fn deliver_ready(
        &mut self,
        oldest: RedisResult<Vec<Value>>,
        received: usize,
    ) -> RedisResult<usize> {
        let enough = self.work_per_batch() / 2;
        let mut jobs = self.deliver(oldest?, received);
        while jobs < enough
            && let Some(next) =
                self.sent.front_mut().and_then(|it| it.replies.as_mut().now_or_never())
        {
            jobs += self.deliver(next?, received);
        }
        Ok(jobs)
    }

    /// Hands out the oldest batch's replies. Returns how many jobs it had.
    fn deliver(&mut self, mut values: Vec<Value>, received: usize) -> usize {
        let Some(batch) = self.sent.pop_front() else { return 0 };
        if let Some(next) = self.sent.front_mut() {
            next.reply_from = received;
        }
        let target = self.master.timeout() / 5;
        self.window =
            next_window(self.window, batch.bytes_under_way, batch.sent_at.elapsed(), target);
        self.master.report_replies();

        let server = (&self.master.endpoint.location, self.master.clock.now());
        let (count, mut places) = (batch.jobs.len(), batch.places.into_iter());
        for mut job in batch.jobs {
            for (request, place) in job.requests.iter_mut().zip(&mut places) {
                unpack(request, place, &mut values, server);
                if request.reply.value == Err(RedisFault::ReadOnly) {
                    self.master.doubt();
                }
            }
            job.answer();
        }
        count
    }

    /// Ages all that waits. False if the connection has been silent for too long.
    fn tick(&mut self, received: usize) -> bool {
        let is_silent = std::mem::replace(&mut self.received, received) == received;
        let Some(oldest) = self.sent.front() else {
            self.silent_ticks = 0;
            return true;
        };
        // An upload shows no progress, so all of it counts from the start.
        let upload = oldest.jobs.iter().map(|job| job.upload).sum();
        let mut own_bytes = match oldest.jobs[..] {
            [_] => upload + received - oldest.reply_from,
            _ => 0,
        };
        let mut timed_out = self.queue.tick();
        for job in self.sent.iter_mut().flat_map(|batch| &mut batch.jobs) {
            timed_out |= job.tick(std::mem::take(&mut own_bytes));
        }

        self.silent_ticks = if is_silent { self.silent_ticks + 1 } else { 0 };
        match self.silent_ticks {
            0 => self.master.report_replies(),
            2 => self.master.report_silence(),
            _ => {}
        }
        if timed_out && self.silent_ticks < TICKS / 2 {
            self.master.report_congestion();
        }
        self.silent_ticks <= allowed_ticks(upload)
    }
}

/// Queues the pipeline for the connection's driver now, rather than when its replies are awaited.
fn hand_over(pipeline: Pipeline, mut commands: MultiplexedConnection) -> PendingValues {
    let mut replies: PendingValues = Box::pin(unconstrained(async move {
        commands.send_packed_commands(&pipeline, 0, pipeline.len()).await
    }));
    match replies.as_mut().now_or_never() {
        Some(failed) => Box::pin(std::future::ready(failed)),
        None => replies,
    }
}

/// The window after `bytes` have taken `took`. A quick reply to few bytes does not shrink it.
fn next_window(window: usize, bytes: usize, took: Duration, target: Duration) -> usize {
    let in_target = bytes as u128 * target.as_micros() / took.as_micros().max(1);
    let in_target = usize::try_from(in_target).unwrap_or(usize::MAX).clamp(WINDOW.0, WINDOW.1);
    if took > target { in_target } else { in_target.max(window) }
}

/// Goes to the back of the run queue. tokio runs a woken task next, which would make a batch for
/// each caller, and its own `yield_now` costs a system call.
async fn let_others_run() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

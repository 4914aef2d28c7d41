//! A data connection: one task that writes its callers' requests in batches and hands out replies.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use redis::{ServerError, Value};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, Sleep, sleep};

use super::failure::{Failure, classify};
use super::greeting::Identity;
use super::node::Node;
use super::outbox::{Expect, Outbox};
use super::pace::{TICKS, patiently};
use super::reader::garbled;
use super::request::{Reply, Request, Retry};
use super::wire::Wire;
use crate::RedisFault;
use crate::config::target::Address;

/// Jobs in one write. The server works on one batch while callers prepare the next.
const BATCH: usize = 64;
const MAX_IN_FLIGHT: usize = 1024;
/// After this many bytes the callers get to run, while their values are still in the CPU's cache.
const READ_BURST: usize = 256 << 10;
/// An upload shows no progress, so it gets one more timeout for each this many bytes.
const BYTES_PER_TIMEOUT: usize = 32 << 10;
/// An unused connection is closed before a firewall can silently forget it.
const IDLE: Duration = Duration::from_mins(1);

/// One caller's requests, and the replies so far.
pub(super) struct Exchange {
    pub(super) requests: Vec<Request>,
    pub(super) replies: Vec<Reply>,
}

pub(super) struct Job {
    pub(super) exchange: Exchange,
    pub(super) done: oneshot::Sender<Result<Exchange, RedisFault>>,
}

/// Ends when the connection does. A job that is dropped tells its caller that Redis is down.
pub(super) async fn run(node: Arc<Node>, jobs: mpsc::Receiver<Job>) {
    let serve = async {
        match open(&node).await {
            Ok(wire) => Connection::new(&node, wire, jobs).serve().await,
            Err(_) => node.hints.doubt.notify_one(),
        }
    };
    node.gone.run_until_cancelled(serve).await;
}

async fn open(node: &Node) -> Result<Wire, Failure> {
    let mut opening = pin!(async {
        let mut wire = node.dialer.dial(&node.endpoint).await?;
        // A restarted or replaced server takes no request until `MasterChanged` is out.
        if node.run_id.is_some() && Identity::of(&mut wire).await?.run_id != node.run_id {
            return Err(Failure::unreachable("another server answers"));
        }
        Ok(wire)
    });
    if let Ok(opened) = tokio::time::timeout(node.timeout / TICKS, &mut opening).await {
        return opened;
    }
    node.hints.report_silence();
    patiently(node.dialer.limit, opening).await
}

struct Connection<'a> {
    node: &'a Node,
    wire: Wire,
    jobs: mpsc::Receiver<Job>,
    batch: Vec<Job>,
    outbox: Outbox,
    in_flight: VecDeque<Job>,
    /// One for each unanswered request of `in_flight`.
    expected: VecDeque<Expect>,
    /// The replies to shared `GET`s, by their number in the batch being answered.
    shared: Vec<Value>,
    /// Several callers are at work, so it pays to let them all queue before the next write.
    crowded: bool,
    /// The ticks since the last byte came. `None` while the timer only watches for idleness.
    silent_ticks: Option<u32>,
}

impl<'a> Connection<'a> {
    fn new(node: &'a Node, wire: Wire, jobs: mpsc::Receiver<Job>) -> Self {
        Self {
            node,
            wire,
            jobs,
            batch: Vec::new(),
            outbox: Outbox::default(),
            in_flight: VecDeque::new(),
            expected: VecDeque::new(),
            shared: Vec::new(),
            crowded: false,
            silent_ticks: None,
        }
    }

    async fn serve(mut self) {
        let mut timer = pin!(sleep(IDLE));
        let ended = poll_fn(|cx| {
            self.read(cx)?;
            self.write(cx)?;
            self.poll_timer(timer.as_mut(), cx).map(io::Result::Ok)
        })
        .await;
        // First, so that a caller who tries again gets a new connection.
        self.jobs.close();
        let fault = if ended.is_ok() { RedisFault::Timeout } else { RedisFault::Down };
        for job in self.in_flight {
            let _ = job.done.send(Err(fault));
        }
    }

    fn read(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let (mut burst, waiting) = (0, self.in_flight.len());
        while let Poll::Ready(count) =
            self.wire.reader.poll_fill(Pin::new(&mut self.wire.stream), cx)?
        {
            while let Some(value) = self.wire.reader.take()? {
                self.accept(value)?;
            }
            burst += count;
            if burst >= READ_BURST {
                cx.waker().wake_by_ref();
                break;
            }
        }
        if burst > 0 {
            self.silent_ticks = self.silent_ticks.and(Some(0));
            self.crowded = waiting > 1;
            // Read first, so that connections on other cores do not fight over the flag.
            if !self.node.hints.flowing.load(Ordering::Relaxed) {
                self.node.hints.flowing.store(true, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    fn accept(&mut self, value: Value) -> io::Result<()> {
        match self.expected.pop_front().ok_or_else(garbled)? {
            Expect::Asking => {
                self.expected.push_front(Expect::Own);
                return Ok(());
            }
            Expect::Share(number) => {
                self.shared.truncate(number);
                self.shared.push(value.clone());
            }
            Expect::Own | Expect::Shared(_) => {}
        }
        self.answer(value);
        while let Some(&Expect::Shared(number)) = self.expected.front() {
            self.expected.pop_front();
            self.answer(self.shared[number].clone());
        }
        Ok(())
    }

    /// Answers the oldest unanswered request.
    fn answer(&mut self, value: Value) {
        let (value, retry) = match value {
            Value::ServerError(error) => (Err(classify(&error)), self.react(&error).map(Box::new)),
            value => (Ok(value), None),
        };
        let Some(Job { exchange, .. }) = self.in_flight.front_mut() else { return };
        exchange.requests[exchange.replies.len()].retry = retry;
        exchange.replies.push(Reply::untimed(value));
        if exchange.replies.len() == exchange.requests.len()
            && let Some(job) = self.in_flight.pop_front()
        {
            let _ = job.done.send(Ok(job.exchange));
        }
    }

    #[cold]
    fn react(&mut self, error: &ServerError) -> Option<Retry> {
        let target = || redirect(error.details()?, &self.node.endpoint.address);
        match error.code() {
            "MOVED" => target().map(Retry::Moved),
            "ASK" => target().map(Retry::Ask),
            "TRYAGAIN" => Some(Retry::Soon),
            "NOSCRIPT" => {
                self.outbox.forget_scripts();
                Some(Retry::Now)
            }
            _ => {
                if classify(error) == RedisFault::ReadOnly {
                    self.node.hints.doubt.notify_one();
                }
                None
            }
        }
    }

    fn write(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while self.outbox.poll_write(Pin::new(&mut self.wire.stream), cx)?.is_ready()
            && self.in_flight.len() < MAX_IN_FLIGHT
        {
            let room = BATCH - self.batch.len();
            // Polled until it is pending or the batch is full, so that a new job wakes this task.
            if let Poll::Ready(1..) = self.jobs.poll_recv_many(cx, &mut self.batch, room)
                && self.batch.len() < BATCH
            {
                continue;
            }
            if self.batch.is_empty() {
                break;
            }
            if self.batch.len() < BATCH && std::mem::take(&mut self.crowded) {
                // tokio runs a woken task next, which would mean one write for each caller.
                cx.waker().wake_by_ref();
                break;
            }
            self.crowded = self.batch.len() + self.in_flight.len() > 1;
            for mut job in self.batch.drain(..) {
                let requests = job.exchange.requests.iter_mut();
                self.expected.extend(requests.map(|request| self.outbox.push(request)));
                self.in_flight.push_back(job);
            }
        }
        Ok(())
    }

    /// Ready when the connection has been silent, or unused, for too long.
    fn poll_timer(&mut self, mut timer: Pin<&mut Sleep>, cx: &mut Context<'_>) -> Poll<()> {
        let tick = self.node.timeout / TICKS;
        if self.silent_ticks.is_none() && !self.in_flight.is_empty() {
            self.silent_ticks = Some(0);
            timer.set(sleep(tick));
        }
        while timer.as_mut().poll(cx).is_ready() {
            let Some(ticks) = self.silent_ticks else { return Poll::Ready(()) };
            let Some(oldest) = self.in_flight.front() else {
                self.silent_ticks = None;
                timer.as_mut().reset(Instant::now() + IDLE);
                continue;
            };
            match ticks {
                1 => self.node.hints.report_silence(),
                _ if ticks >= allowed_ticks(&oldest.exchange) => return Poll::Ready(()),
                _ => {}
            }
            self.silent_ticks = Some(ticks + 1);
            timer.set(sleep(tick));
        }
        Poll::Pending
    }
}

fn allowed_ticks(exchange: &Exchange) -> u32 {
    let upload = exchange.requests[exchange.replies.len()].arguments.bytes().len();
    u32::try_from(1 + upload / BYTES_PER_TIMEOUT).map_or(u32::MAX, |n| n.saturating_mul(TICKS))
}

/// The address in `SLOT HOST:PORT`.
fn redirect(details: &str, from: &Address) -> Option<Address> {
    let (host, port) = details.split(' ').nth(1)?.rsplit_once(':')?;
    from.neighbour(host, port.parse().ok()?)
}

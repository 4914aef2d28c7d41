//! One run: starts the servers and the workers, strikes them, and has the history judged.

use std::time::Duration;

use cache_tests::{Child, eventually};
use fastrand::Rng;
use tempfile::TempDir;
use tokio::time::sleep;

use crate::deployment::{Deployment, Form, WORKERS};
use crate::faults::Fault;
use crate::judge::{Report, Strike, TRUST_FOR, Timeline, judge};
use crate::record::{self, Process, Span, Time};
use crate::worker::{Duty, Order, Setup, Status};

/// How hard a run works.
#[derive(Clone, Copy)]
pub struct Pace {
    /// In each worker.
    pub reads_per_second: u32,
    pub redis_timeout: Duration,
    /// The pause after a fault is up to this long.
    pub longest_pause: Duration,
}

pub struct Conductor {
    pub form: Form,
    pub deployment: Deployment,
    pub random: Rng,
    seed: u64,
    pace: Pace,
    began: Time,
    workers: Vec<Worker>,
    /// Those of workers that have been killed.
    past_reads: u64,
    timeline: Timeline,
    directory: TempDir,
}

struct Worker {
    child: Child,
    process: Process,
    reads: u64,
}

impl Conductor {
    pub async fn new(form: Form, seed: u64, pace: Pace) -> Self {
        Self {
            form,
            deployment: Deployment::start(form).await,
            random: Rng::with_seed(seed ^ form as u64),
            seed,
            pace,
            began: Time::now(),
            workers: Vec::new(),
            past_reads: 0,
            timeline: Timeline::new(form, pace.redis_timeout),
            directory: TempDir::with_prefix("history-").unwrap(),
        }
    }

    /// Starts the workers, and leaves them in peace for a while.
    pub async fn begin(&mut self) {
        self.workers =
            (0..WORKERS).map(|seat| self.start_worker(seat, seat, Duty::Everything)).collect();
        self.await_all("every worker has started", &Order::Recover).await;
        sleep(TRUST_FOR).await;
    }

    /// Strikes once, and waits until the fleet has recovered by itself.
    pub async fn suffer(&mut self, fault: Fault) {
        let began = Time::now();
        let excuse = self.strike(fault).await;
        self.deployment.settle().await;
        self.await_all(&format!("the fleet recovers from {fault:?}"), &Order::Recover).await;
        self.timeline.strikes.push(Strike { fault, excuse, span: Span::until_now(began) });
        sleep(self.pace.longest_pause.mul_f64(self.random.f64())).await;
    }

    /// The reads that the workers had started when they last reported.
    pub fn reads(&self) -> u64 {
        self.past_reads + self.workers.iter().map(|worker| worker.reads).sum::<u64>()
    }

    /// Lets the last fault's bounds pass, stops the workers, and judges what they wrote down.
    pub async fn end(mut self) -> Report {
        sleep(TRUST_FOR + Duration::from_secs(1)).await;
        self.await_all("every worker has finished", &Order::Stop).await;
        self.workers.clear();
        let directory = self.directory.path();
        let mut report = judge(&self.timeline, record::facts(directory), record::calls(directory));
        for index in self.deployment.masters() {
            let keyspace = self.deployment.servers()[index].info::<String>("db0");
            report.check_expiries(&keyspace.unwrap_or_default());
        }
        report
    }

    pub fn process(&self, seat: usize) -> Process {
        self.workers[seat].process
    }

    pub fn worker(&mut self, seat: usize) -> &mut Child {
        &mut self.workers[seat].child
    }

    /// Repeats the order until the worker has carried it out.
    pub async fn await_one(&mut self, seat: usize, what: &str, order: &Order) {
        let worker = &mut self.workers[seat];
        eventually(what, async || {
            let status: Status = worker.child.ask(order).await;
            worker.reads = status.reads;
            status.is_done
        })
        .await;
    }

    pub fn replace_worker(&mut self, seat: usize, duty: Duty) {
        let Worker { child, process, reads } = self.workers.remove(seat);
        child.kill();
        self.past_reads += reads;
        let number = WORKERS + self.timeline.deaths.len();
        self.timeline.deaths.insert(process, Time::now());
        self.workers.insert(seat, self.start_worker(seat, number, duty));
    }

    fn start_worker(&self, seat: usize, number: usize, duty: Duty) -> Worker {
        let (mut child, process) = (Child::spawn(), Process(number.try_into().unwrap()));
        child.send(&Setup {
            process,
            directory: self.directory.path().into(),
            target: self.deployment.target(seat),
            redis_timeout: self.pace.redis_timeout,
            reads_per_second: self.pace.reads_per_second,
            seed: self.seed,
            began: self.began,
            duty,
        });
        Worker { child, process, reads: 0 }
    }

    async fn await_all(&mut self, what: &str, order: &Order) {
        for seat in 0..WORKERS {
            self.await_one(seat, what, order).await;
        }
    }
}

//! The history checker: real processes work against real servers while faults strike, and then
//! every answer is judged by the guarantees. `docs/guarantees.md` says what counts as a violation.
//!
//! `HISTORY=long` asks for the long run. `SEED` picks the faults and the operations; the
//! scheduling of processes is left to the system, so equal seeds give similar runs, not equal ones.

mod conductor;
mod deployment;
mod faults;
mod judge;
mod origin;
mod record;
mod subjects;
mod worker;
mod workload;

use std::time::Duration;
use std::{env, thread};

use cache_tests::{Parent, Proxy, Traffic};

use crate::conductor::{Conductor, Pace};
use crate::deployment::{Form, WORKERS};
use crate::faults::Fault;
use crate::judge::{Kind, Report};
use crate::worker::one_thread;

const FORMS: [Form; 4] = [Form::Single, Form::Backup, Form::Sentinel, Form::Cluster];
const LONG_RUN_CALLS: u64 = 10_000_000;
const LONG_RUN_FAULTS: usize = 200;

const GENTLE: Pace = Pace {
    reads_per_second: 400,
    redis_timeout: Duration::from_secs(1),
    longest_pause: Duration::from_millis(500),
};
const BRISK: Pace = Pace {
    reads_per_second: 4_000,
    redis_timeout: Duration::from_millis(250),
    longest_pause: Duration::from_secs(4),
};

fn seed() -> u64 {
    env::var("SEED").map_or(1, |seed| seed.parse().expect("SEED is a number"))
}

async fn short_run(form: Form) -> Report {
    let faults: &[Fault] = match form {
        Form::Single => &[
            Fault::Restart,
            Fault::SilenceSubscriptions,
            Fault::FlushAll,
            Fault::Partition,
            Fault::Throttle,
            Fault::Demote,
            Fault::ShutDown,
        ],
        Form::Backup => &[
            Fault::RollBack,
            Fault::Evict,
            Fault::Partition,
            Fault::Delay,
            Fault::Stall,
            Fault::Throttle,
            Fault::Demote,
        ],
        Form::Sentinel => &[
            Fault::FailOver,
            Fault::FreezeWorker,
            Fault::KillSubscriptions,
            Fault::Stall,
            Fault::ShutDown,
        ],
        Form::Cluster => &[
            Fault::Migrate,
            Fault::ScriptFlush,
            Fault::Freeze,
            Fault::KillWorker,
            Fault::Stall,
            Fault::ShutDown,
        ],
    };
    let mut conductor = Conductor::new(form, seed(), GENTLE).await;
    conductor.begin().await;
    for &fault in faults {
        conductor.suffer(fault).await;
    }
    conductor.end().await
}

/// One form's share of the long run: every fault in turn, shuffled, until it has done enough.
async fn long_run(form: Form) -> Report {
    // A `peek` that finds nothing and an abandoned call leave nothing to check.
    let reads = (LONG_RUN_CALLS + LONG_RUN_CALLS / 20) / FORMS.len() as u64;
    let mut conductor = Conductor::new(form, seed(), BRISK).await;
    conductor.begin().await;
    let (mut deck, mut struck) = (Vec::new(), 0);
    while struck < LONG_RUN_FAULTS / FORMS.len() || conductor.reads() < reads {
        if deck.is_empty() {
            deck = Fault::all(form);
            conductor.random.shuffle(&mut deck);
            println!("{form:?}: {struck} faults and {} reads so far", conductor.reads());
        }
        conductor.suffer(deck.pop().unwrap()).await;
        struck += 1;
    }
    conductor.end().await
}

#[test]
fn every_answer_keeps_the_guarantees() {
    if let Some(parent) = Parent::connect() {
        return one_thread().block_on(worker::serve(parent));
    }
    let is_long = env::var("HISTORY").is_ok_and(|length| length == "long");
    // A child learns which test to run from the name of the thread that starts it.
    let named = || thread::Builder::new().name(thread::current().name().unwrap().into());
    let start = |&form| {
        let run = async move || {
            if is_long { long_run(form).await } else { short_run(form).await }
        };
        named().spawn(move || one_thread().block_on(run())).unwrap()
    };
    // Unoptimized, one form takes most of a core, and an overloaded machine makes calls look hung.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut reports = Vec::new();
    for forms in FORMS.chunks(if is_long { FORMS.len() } else { cores }) {
        let runs: Vec<_> = forms.iter().map(start).collect();
        reports.extend(runs.into_iter().map(|run| run.join().expect("a whole run")));
    }
    for (form, report) in FORMS.iter().zip(&reports) {
        println!("{form:?}, seed {}: {report}", seed());
    }

    assert!(reports.iter().all(|report| report.violations.is_empty()), "see the reports");
    assert!(reports.iter().all(|report| report.nested > 0 && report.changes > 0));
    let calls: u64 = reports.iter().map(|report| report.calls).sum();
    let faults: usize = reports.iter().flat_map(|report| report.faults.values()).sum();
    println!("{calls} calls through {faults} faults: no violation");
    assert!(!is_long || (calls >= LONG_RUN_CALLS && faults >= LONG_RUN_FAULTS));
}

/// Whether the checker finds a violation of this kind once every proxy has been tampered with.
fn is_caught(kind: Kind, tamper: fn(&Proxy)) -> bool {
    let run = async |seed| {
        let mut conductor = Conductor::new(Form::Single, seed, GENTLE).await;
        (0..WORKERS).flat_map(|seat| conductor.deployment.proxies(seat)).for_each(tamper);
        conductor.begin().await;
        conductor.end().await
    };
    // A few runs are enough, unless the machine is too busy for the workers to race.
    (0..20).any(|attempt| {
        let report = one_thread().block_on(run(seed() + attempt));
        println!("{report}");
        report.violations.contains_key(&kind)
    })
}

/// The proxies rewrite the script that stores a value, so that it no longer compares the fence.
#[test]
fn without_the_fence_it_reports_a_violation() {
    if let Some(parent) = Parent::connect() {
        return one_thread().block_on(worker::serve(parent));
    }
    let tamper = |it: &Proxy| it.rewrite("if current ~= fence then", "if false            then");
    assert!(is_caught(Kind::Invalidated, tamper), "stale fills went unnoticed");
}

/// The script that mints tokens reports no marker, so a value is stored before the messages that
/// outdate its inputs have come.
#[test]
fn without_the_check_of_dependencies_it_reports_a_violation() {
    if let Some(parent) = Parent::connect() {
        return one_thread().block_on(worker::serve(parent));
    }
    let tamper = |proxy: &Proxy| {
        proxy.rewrite("return {token, 1}", "return {token, 0}");
        proxy.delay_replies(Traffic::Subscriptions, Duration::from_millis(200));
    };
    assert!(is_caught(Kind::InvalidatedInput, tamper), "old inputs went unnoticed");
}

//! Cold keys from four processes, far faster than `max_qps` allows.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use cache_runtime::{OriginConfig, Rejected, cached};
use cache_tests::{Parent, Redis};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::contender::{LONG_TTL, Setup};
use crate::measure::{millis, per_mille};
use crate::member::{Fleet, Role, instant_of, shortly};
use crate::stage;
use crate::table::{Table, figure};

const SECONDS: u32 = 4;
const CALLS_A_SECOND: u32 = 2_500;
const MAX_QPS: u32 = 100;

static LOADED_AT: Mutex<Vec<SystemTime>> = Mutex::new(Vec::new());

#[cached]
async fn guarded(process: u32, id: u32) -> Result<(u32, u32), Rejected> {
    LOADED_AT.lock().expect("no panic under the lock").push(SystemTime::now());
    Ok((process, id))
}

pub fn run() {
    let redis = Redis::start();
    let (start, answers) = stage::one_thread().block_on(async {
        let setup = Setup::new(redis.url(), LONG_TTL);
        let mut fleet = Fleet::start(4, &Role::Flooder { setup }).await;
        let start = shortly();
        (start, fleet.ask::<(Vec<SystemTime>, Vec<f64>)>(&start).await)
    });
    let (loads, refusals): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
    let loads_in = |second: u32| {
        let span = |second: u32| start + Duration::from_secs(second.into());
        let count =
            loads.iter().flatten().filter(|it| (span(second)..span(second + 1)).contains(*it));
        count.count().to_string()
    };
    let table = Table::begin(
        "10,000 distinct cold keys a second from 4 processes, under `max_qps = 100`.",
        &["", "loads in second 1", "2", "3", "4", "p99 of a refusal, ms"],
    );
    let refusal = figure(per_mille(refusals.concat(), 990));
    table.row("**ours**", (0..SECONDS).map(loads_in).chain([refusal]));
}

pub async fn take_part(mut parent: Parent, setup: &Setup) {
    stage::init(setup.config().origin("default", OriginConfig::default().max_qps(MAX_QPS))).await;
    parent.send(&());
    let start = instant_of(parent.receive().await);
    let mut calls = JoinSet::new();
    for id in 0..SECONDS * CALLS_A_SECOND {
        sleep_until(start + Duration::from_secs(1) * id / CALLS_A_SECOND).await;
        calls.spawn(async move {
            let began = Instant::now();
            guarded(std::process::id(), id).await.err().map(|_| millis(began.elapsed()))
        });
    }
    let refusals: Vec<f64> = calls.join_all().await.into_iter().flatten().collect();
    parent.send(&(&*LOADED_AT.lock().expect("no panic under the lock"), refusals));
}

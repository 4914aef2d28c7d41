//! Four processes that want one key: when it is cold, and while it expires again and again.

use std::time::Duration;

use cache_tests::Redis;

use crate::chart::{self, Lane};
use crate::contender::{Kind, LONG_TTL, Setup};
use crate::measure::{interleave, least, median, most, per_mille};
use crate::member::{Calls, Fleet, Role, Timings, shortly};
use crate::stage;
use crate::table::{Table, blank, figure, times, whole};

const PROCESSES: usize = 4;
const ORIGIN_DELAY: Duration = Duration::from_millis(100);
/// Between two calls of one process, for 10,000 a second in all.
const SPACING: Duration = Duration::from_micros(400);
/// For 3.6 s, which at a `ttl` of 1 s holds three expiries.
const STEADY_CALLS: u32 = 9_000;
const CALLS_PER_BAR: usize = 25;
const KINDS: [Option<Kind>; 7] = [
    Some(Kind::LogicalExpire),
    Some(Kind::Mutex),
    Some(Kind::Cached),
    Some(Kind::MultiTier),
    Some(Kind::Moka),
    Some(Kind::SetNx),
    None,
];

struct Outcome {
    members: Vec<Timings>,
    commands: f64,
}

impl Outcome {
    /// Starts a fleet of its own, so that only this contender talks to Redis.
    async fn of(redis: &Redis, kind: Option<Kind>, ttl: Duration, traffic: Traffic) -> Self {
        redis.run(&["FLUSHALL"]);
        let setup = Setup::new(redis.url(), ttl);
        let role = Role::Caller { kind, setup, origin_delay: ORIGIN_DELAY };
        let mut fleet = Fleet::start(PROCESSES, &role).await;
        let calls = |id, count, spacing| Calls { id, count, start: shortly(), spacing };
        // A service's memory is not new, so another key's stampede comes first.
        let (before, measured) = match traffic {
            Traffic::Burst => ((0, 2_500), (2_500, Duration::ZERO)),
            Traffic::Steady => ((1, 1), (STEADY_CALLS, SPACING)),
        };
        fleet.ask::<Timings>(&calls(before.0, before.1, Duration::ZERO)).await;
        let commands = stage::commands(redis);
        let members = fleet.ask(&calls(1, measured.0, measured.1)).await;
        Self { members, commands: stage::commands(redis) - commands - 1.0 }
    }

    fn latency(&self, rank: usize) -> f64 {
        per_mille(self.members.iter().flat_map(|member| member.millis.iter().copied()), rank)
    }

    fn loads(&self) -> f64 {
        self.members.iter().map(|member| member.loads as f64).sum()
    }

    /// The slowest call of each short span of the run.
    fn bars(&self) -> Vec<f64> {
        let bar = |first: usize| {
            let spans = self.members.iter().map(|it| &it.millis[first..first + CALLS_PER_BAR]);
            most(spans.flatten().copied())
        };
        (0..STEADY_CALLS as usize).step_by(CALLS_PER_BAR).map(bar).collect()
    }
}

#[derive(Clone, Copy)]
enum Traffic {
    Burst,
    Steady,
}

struct Results {
    kind: Option<Kind>,
    outcomes: Vec<Outcome>,
}

impl Results {
    fn gather(kinds: &[Option<Kind>], rounds: usize, ttl: Duration, traffic: Traffic) -> Vec<Self> {
        let (tokio, redis) = (stage::one_thread(), Redis::start());
        let trial = |&kind: &_| tokio.block_on(Outcome::of(&redis, kind, ttl, traffic));
        let outcomes = interleave(rounds, kinds, trial);
        kinds.iter().zip(outcomes).map(|(&kind, outcomes)| Self { kind, outcomes }).collect()
    }

    fn median(&self, figure: impl Fn(&Outcome) -> f64) -> f64 {
        median(self.outcomes.iter().map(figure))
    }

    fn latency(&self, rank: usize) -> f64 {
        self.median(|outcome| outcome.latency(rank))
    }

    fn is_ours(&self) -> bool {
        self.kind.is_some_and(Kind::is_ours)
    }

    fn label(&self) -> String {
        match self.kind {
            Some(kind) if kind.is_ours() => format!("**ours**, {}", kind.name()),
            Some(kind) => kind.name().into(),
            None => "floor: the harness alone".into(),
        }
    }
}

/// The lowest latency among the peers that share values through Redis.
fn best_peer(all: &[Results], rank: usize) -> f64 {
    let is_peer = |it: &&Results| !it.is_ours() && it.kind.is_some_and(|kind| kind != Kind::Moka);
    least(all.iter().filter(is_peer).map(|results| results.latency(rank)))
}

pub fn cold() {
    let all = Results::gather(&KINDS[..6], 5, LONG_TTL, Traffic::Burst);
    let table = Table::begin(
        "A cold key: 10,000 callers at once in 4 processes, and a 100 ms origin.",
        &["", "loads", "p50, ms", "p99, ms", "Redis commands"],
    );
    for results in &all {
        let (loads, p99) = (results.median(Outcome::loads), results.latency(990));
        let cells = [
            whole(loads),
            format!("{:.1}", results.latency(500)),
            format!("{p99:.1}"),
            whole(results.median(|outcome| outcome.commands)),
        ];
        table.row(&results.label(), cells);
    }
}

pub fn expiring() {
    let all = Results::gather(&KINDS, 3, Duration::from_secs(1), Traffic::Steady);
    let table = Table::begin(
        "10,000 calls a second in 4 processes for 3.6 s, with `ttl = 1` and a 100 ms origin.",
        &["", "loads", "p99.9, ms", "below the best peer", "Redis commands", "below `SET NX`"],
    );
    let commands = |results: &Results| results.median(|outcome| outcome.commands);
    let polling = all.iter().find(|it| it.kind == Some(Kind::SetNx)).map_or(f64::NAN, commands);
    for results in &all {
        let is_compared = results.kind == Some(Kind::LogicalExpire);
        let against = |ratio| if is_compared { times(ratio) } else { blank() };
        let cells = [
            whole(results.median(Outcome::loads)),
            figure(results.latency(999)),
            against(best_peer(&all, 999) / results.latency(999)),
            whole(commands(results)),
            against(polling / commands(results)),
        ];
        table.row(&results.label(), cells);
    }

    let lane = |results: &Results| {
        let mut outcomes: Vec<_> = results.outcomes.iter().collect();
        outcomes.sort_by(|a, b| a.latency(999).total_cmp(&b.latency(999)));
        let middle = outcomes[outcomes.len() / 2];
        Lane {
            label: results.label().replace(['`', '*'], ""),
            note: format!(
                "{} loads, p99.9 {} ms",
                whole(middle.loads()),
                figure(middle.latency(999))
            ),
            is_ours: results.is_ours(),
            bars: middle.bars(),
        }
    };
    let lanes: Vec<_> = all.iter().filter(|results| results.kind.is_some()).map(lane).collect();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/expiry.svg");
    std::fs::write(path, chart::draw(&lanes, SPACING * STEADY_CALLS)).expect("a writable docs/");
}

//! The calls that go to Redis: hits there, misses, `set` and `invalidate`.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use cache_tests::{Cluster, Redis};
use tokio::runtime::Runtime;

use crate::contender::{Contender, Kind, LONG_TTL, Setup};
use crate::measure::{medians, rate};
use crate::origin::{self, Page};
use crate::table::{Table, blank, figure, times, whole};
use crate::{slow_link, stage};

const ROUNDS: usize = 5;
const COLUMNS: [Kind; 7] = [
    Kind::Mutex,
    Kind::RedisTier,
    Kind::Tagged,
    Kind::Bare,
    Kind::BareScripts,
    Kind::Cached,
    Kind::MultiTier,
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Path {
    Hit,
    Miss,
    Set,
    Invalidate,
}

struct Row {
    path: Path,
    tasks: u64,
    calls: u64,
    /// What it is and how large, unless it is one struct of 250 bytes.
    page: Option<(&'static str, Page)>,
}

impl Row {
    fn new(path: Path, tasks: u64, calls: u64) -> Self {
        Self { path, tasks, calls, page: None }
    }

    fn of(self, description: &'static str, page: Page) -> Self {
        Self { page: Some((description, page)), ..self }
    }

    fn label(&self) -> String {
        let path = match self.path {
            Path::Hit => "hit",
            Path::Miss => "miss",
            Path::Set => "`set`",
            Path::Invalidate => "`invalidate`",
        };
        let page = self.page.as_ref().map(|(text, _)| format!(", {text}")).unwrap_or_default();
        format!("{path}, {} task{}{page}", self.tasks, if self.tasks == 1 { "" } else { "s" })
    }

    fn admits(&self, kind: Kind) -> bool {
        let is_read = matches!(self.path, Path::Hit | Path::Miss);
        match kind {
            Kind::RedisTier => is_read,
            Kind::Tagged => is_read && self.page.is_none(),
            Kind::BareScripts => self.path == Path::Miss && self.tasks > 1 && self.page.is_none(),
            _ => true,
        }
    }
}

pub fn hits() {
    let redis = Redis::start();
    let hit = |calls| Row::new(Path::Hit, 256, calls);
    let rows = [
        Row::new(Path::Hit, 1, 2_000),
        hit(100_000),
        hit(30_000).of("100 B", Page::small()),
        Row::new(Path::Hit, 2_560, 100_000),
    ];
    Course::to(&redis, redis.url()).run("Redis hits, in thousands of calls a second.", &rows);
}

pub fn large_hits() {
    let redis = Redis::start();
    let hit = |calls| Row::new(Path::Hit, 256, calls);
    let rows = [
        hit(5_000).of("10 KB of text", Page::of_text(10_000)),
        hit(4_000).of("10 KB of structs", Page::of_rows(10_000)),
        hit(4_000).of("10 KB of like structs", Page::of_like_rows(10_000)),
        // With more tasks, some would wait for longer than `multi-tier-cache`'s fixed timeout.
        Row::new(Path::Hit, 64, 300).of("500 KB of text", Page::of_text(500_000)),
        Row::new(Path::Hit, 64, 256).of("500 KB of structs", Page::of_rows(500_000)),
    ];
    Course::to(&redis, redis.url()).run("Redis hits of larger values, in the same form.", &rows);
}

pub fn writes() {
    let redis = Redis::start();
    let rows = [
        Row::new(Path::Miss, 1, 500),
        Row::new(Path::Miss, 256, 30_000),
        Row::new(Path::Miss, 256, 30_000).of("100 B", Page::small()),
        Row::new(Path::Miss, 256, 1_500).of("10 KB of structs", Page::of_rows(10_000)),
        Row::new(Path::Set, 256, 30_000),
        Row::new(Path::Set, 256, 30_000).of("100 B", Page::small()),
        Row::new(Path::Invalidate, 256, 12_000),
    ];
    Course::to(&redis, redis.url()).run("Misses and writes, in the same form.", &rows);
}

/// What Redis's `used_memory` grows by.
pub fn memory() {
    let redis = Redis::start();
    let course = Course::to(&redis, redis.url());
    let kinds = [Kind::RedisTier, Kind::Cached, Kind::MultiTier];
    let headings = ["", "ours", kinds[1].name(), kinds[2].name(), "against `cached`"];
    let table = Table::begin("Redis's bytes for an entry.", &headings);
    let pages = [
        ("a struct of 100 B", Page::small(), 100_000),
        ("a struct of 250 B", Page::listing(), 100_000),
        ("10 KB of structs", Page::of_rows(10_000), 5_000),
        ("10 KB of like structs", Page::of_like_rows(10_000), 5_000),
        ("10 KB of text", Page::of_text(10_000), 5_000),
    ];
    for (label, page, count) in pages {
        origin::serve(page, Duration::ZERO);
        let bytes = kinds.map(|kind| {
            let used = || redis.info::<f64>("used_memory").expect("Redis is up");
            redis.run(&["FLUSHALL"]);
            let before = used();
            course.trial(kind, Path::Miss, 32, course.new_ids(count));
            (used() - before) / count as f64
        });
        table.row(label, bytes.map(whole).into_iter().chain([times(bytes[0] / bytes[1])]));
    }
}

pub fn distant() {
    let redis = Redis::start();
    let url = slow_link::start(redis.port(), Duration::from_millis(1)).expect("a free port");
    Course::to(&redis, url).run("With 1 ms added to the round trip.", &each_path(30));
}

pub fn cluster() {
    let tokio = stage::one_thread();
    let cluster = tokio.block_on(Cluster::start());
    let setup = Setup { urls: cluster.urls(), ..Setup::new(String::new(), LONG_TTL) };
    let course = Course { tokio, servers: &cluster.nodes, setup, next_id: Cell::new(0) };
    course.run("On a cluster of three masters, which the peers do not support.", &each_path(500));
}

fn each_path(lone_calls: u64) -> [Row; 6] {
    [
        Row::new(Path::Hit, 1, lone_calls),
        Row::new(Path::Hit, 256, 8_000),
        Row::new(Path::Miss, 1, lone_calls / 2),
        Row::new(Path::Miss, 256, 4_000),
        Row::new(Path::Set, 256, 4_000),
        Row::new(Path::Invalidate, 256, 4_000),
    ]
}

struct Course<'a> {
    tokio: Runtime,
    servers: &'a [Redis],
    setup: Setup,
    next_id: Cell<u64>,
}

impl<'a> Course<'a> {
    fn to(redis: &'a Redis, url: String) -> Self {
        let (servers, setup) = (std::slice::from_ref(redis), Setup::new(url, LONG_TTL));
        Self { tokio: stage::one_thread(), servers, setup, next_id: Cell::new(0) }
    }

    fn run(&self, caption: &str, rows: &[Row]) {
        let can_connect =
            |kind: Kind| !self.setup.is_cluster() || kind.is_ours() || kind == Kind::Bare;
        let columns: Vec<Kind> = COLUMNS
            .into_iter()
            .filter(|&kind| can_connect(kind) && rows.iter().any(|row| row.admits(kind)))
            .collect();
        let mut headings = vec!["", "ours"];
        headings.extend(columns[1..].iter().map(|kind| kind.name()));
        let table = Table::begin(caption, &headings);

        for row in rows {
            let kinds: Vec<Kind> = columns.iter().copied().filter(|&it| row.admits(it)).collect();
            let rates = self.rates(row, &kinds);
            let rate_of = |kind| kinds.iter().position(|&it| it == kind).map(|place| rates[place]);
            let best_peer =
                [Kind::Cached, Kind::MultiTier].into_iter().filter_map(rate_of).reduce(f64::max);
            let cell = |&kind: &Kind| match (rate_of(kind), best_peer) {
                (None, _) => blank(),
                (Some(rate), Some(peer)) if matches!(kind, Kind::Mutex | Kind::RedisTier) => {
                    format!("{}: {}", figure(rate / 1e3), times(rate / peer))
                }
                (Some(rate), _) => figure(rate / 1e3),
            };
            table.row(&row.label(), columns.iter().map(cell));
        }
    }

    fn rates(&self, row: &Row, kinds: &[Kind]) -> Vec<f64> {
        self.servers.iter().for_each(|server| server.run(&["FLUSHALL"]));
        let page = row.page.as_ref().map_or_else(Page::listing, |(_, page)| page.clone());
        origin::serve(page, Duration::ZERO);
        let stored = self.new_ids(row.calls);
        if row.path == Path::Hit {
            for &kind in kinds {
                self.trial(kind, Path::Miss, row.tasks.min(32), stored.clone());
            }
        }
        medians(ROUNDS, kinds, |&kind| {
            let ids = if row.path == Path::Hit { stored.clone() } else { self.new_ids(row.calls) };
            if row.path == Path::Invalidate {
                self.trial(kind, Path::Miss, row.tasks, ids.clone());
            }
            self.trial(kind, row.path, row.tasks, ids)
        })
    }

    /// Calls each id once, as a process would that has just connected and so holds no copies.
    fn trial(&self, kind: Kind, path: Path, tasks: u64, ids: Range<u64>) -> f64 {
        let cache = self.tokio.block_on(stage::join(self.setup.config()));
        let _entered = cache.enter();
        let contender = self.tokio.block_on(Contender::connect(kind, &self.setup));
        // They open its connections, and a run of misses has the function expect more.
        for id in self.new_ids(if path == Path::Miss { 24 } else { 6 }) {
            self.tokio.block_on(contender.get(id));
        }
        let loads = if matches!(path, Path::Miss | Path::Set) { ids.end - ids.start } else { 0 };
        let call = move |id| {
            let contender = contender.clone();
            async move {
                match path {
                    Path::Hit | Path::Miss => drop(std::hint::black_box(contender.get(id).await)),
                    Path::Set => contender.set(id).await,
                    Path::Invalidate => contender.invalidate(id).await,
                }
            }
        };
        let rate = origin::expect_loads(kind.name(), loads, || {
            self.tokio.block_on(rate(tasks, ids, call))
        });
        self.tokio.block_on(cache.shutdown());
        rate
    }

    fn new_ids(&self, count: u64) -> Range<u64> {
        let first = self.next_id.replace(self.next_id.get() + count);
        first..first + count
    }
}

//! The local tier by itself: what it keeps, what an entry weighs, and how it scales.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::Arc;

use cache_runtime::{LocalConfig, cached};
use cache_tests::{Parent, Redis};
use cached::macros::concurrent_cached;
use serde::{Deserialize, Serialize};

use super::local::timing::{Entrant, Traffic};
use crate::contender::{self, LOCAL_ENTRIES, LONG_TTL, Setup};
use crate::measure::{medians, timed};
use crate::member::{Fleet, Role};
use crate::origin::{self, Listing, counted};
use crate::stage::{self, Stage};
use crate::table::{Table, figure, whole};
use crate::traces;

const CALLS: usize = 600_000;
/// The least that [`memory`] has measured.
const MOKA_ENTRY_BYTES: usize = 349;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Keeper {
    Ours,
    Moka,
    Cached,
}

const KEEPERS: [Keeper; 3] = [Keeper::Ours, Keeper::Moka, Keeper::Cached];

/// The local tier works the same for every `tier`; this one spares the trips to Redis.
#[cached(tier = "local")]
async fn ours(id: u64) -> u64 {
    counted(id)
}

#[concurrent_cached(max_size = 10_000, ttl_secs = 600)]
async fn bounded(id: u64) -> u64 {
    counted(id)
}

#[concurrent_cached(ttl_secs = 600)]
async fn unbounded(id: u64) -> u64 {
    counted(id)
}

/// Calls each id, and returns the share that hit, and the nanoseconds for a call.
async fn replay(ids: &[u64], call: impl AsyncFn(u64) -> u64) -> (f64, f64) {
    let before = origin::loads();
    let took = timed(async {
        for &id in ids {
            black_box(call(id).await);
        }
    });
    let (took, calls) = (took.await, ids.len() as f64);
    (1.0 - (origin::loads() - before) as f64 / calls, took.as_secs_f64() * 1e9 / calls)
}

pub fn hit_ratios() {
    let stage = Stage::new(|defaults| defaults);
    let zipf = |keys, skew| traces::zipf(keys, skew).take(CALLS).enumerate();
    let scans = |(call, id)| if call % 100_000 < 30_000 { 1_000_000 + call } else { id };
    let traces: [(&str, Vec<usize>); 6] = [
        ("Zipf 0.99 over 1,000,000 keys", zipf(1_000_000, 0.99).map(|(_, id)| id).collect()),
        ("Zipf 0.7 over 100,000 keys", zipf(100_000, 0.7).map(|(_, id)| id).collect()),
        ("Zipf 0.99, with scans of 30,000 keys", zipf(100_000, 0.99).map(scans).collect()),
        (
            "Zipf 0.99 whose keys change every 100,000 calls",
            zipf(100_000, 0.99).map(|(call, id)| id + call / 100_000 * 100_000).collect(),
        ),
        (
            "Zipf 0.99 whose keys drift",
            zipf(100_000, 0.99)
                .map(|(call, id)| (call + id * 7_919) / 200_000 * 100_000 + id)
                .collect(),
        ),
        ("a loop over 12,000 keys", (0..CALLS).map(|call| call % 12_000).collect()),
    ];
    let table = Table::begin(
        "Local hits in 100 calls, with room for 10,000 entries in the peers, and `moka`'s memory for ours.",
        &["", "ours", "`moka`", "`cached`"],
    );
    let as_moka = LocalConfig::default().total_bytes(LOCAL_ENTRIES * MOKA_ENTRY_BYTES);
    let trial = |keeper, ids: &[u64]| {
        let cache =
            stage.tokio.block_on(stage::join(stage.setup().config().local(as_moka.clone())));
        let _entered = cache.enter();
        let moka = contender::moka(LOCAL_ENTRIES as u64, LONG_TTL);
        let in_moka = async |id| moka.get_with(id, async { counted(id) }).await;
        match keeper {
            Keeper::Ours => stage.tokio.block_on(replay(ids, ours)),
            Keeper::Moka => stage.tokio.block_on(replay(ids, in_moka)),
            Keeper::Cached => stage.tokio.block_on(replay(ids, bounded)),
        }
    };
    // `cached` has one store for all trials, so no two use the same ids.
    let trials = Cell::new(0);
    let apart = |trace: &[usize]| -> Vec<u64> {
        let offset = trials.replace(trials.get() + 1) << 32;
        trace.iter().map(|&id| offset + id as u64).collect()
    };
    for (label, trace) in traces {
        let ids = apart(&trace);
        table.row(label, KEEPERS.map(|keeper| figure(100.0 * trial(keeper, &ids).0)));
    }
    let ever_new: Vec<usize> = (0..100_000).collect();
    let nanos = medians(5, &KEEPERS, |&keeper| trial(keeper, &apart(&ever_new)).1);
    table.row("ns for a load that evicts", nanos.into_iter().map(figure));
}

/// An order to fill a cache.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Hoard {
    keeper: Keeper,
    entries: usize,
}

pub fn memory() {
    let (tokio, redis) = (stage::one_thread(), Redis::start());
    let table = Table::begin(
        "Resident bytes for an entry with a `u64` key, beyond its value of 8 bytes.",
        &["entries", "ours", "`moka`", "`cached`, unbounded"],
    );
    for entries in [100_000, 400_000, 1_000_000] {
        let bytes = KEEPERS.map(|keeper| {
            let (setup, hoard) = (Setup::new(redis.url(), LONG_TTL), Hoard { keeper, entries });
            let mut member = tokio.block_on(Fleet::start(1, &Role::Hoarder { setup, hoard }));
            tokio.block_on(member.answers::<f64>())[0]
        });
        table.row(&whole(entries as f64), bytes.map(|it| whole(it - 8.0)));
    }
}

/// A new process, whose allocator has nothing to reuse.
pub async fn take_part(parent: Parent, setup: &Setup, Hoard { keeper, entries }: Hoard) {
    let resident = || memory_stats::memory_stats().expect("a supported system").physical_mem as f64;
    stage::init(setup.config().local(LocalConfig::default().total_bytes(1 << 30))).await;
    let moka = contender::moka(entries as u64, LONG_TTL);
    let call = async |id| match keeper {
        Keeper::Ours => ours(id).await,
        Keeper::Moka => moka.get_with(id, async { counted(id) }).await,
        Keeper::Cached => unbounded(id).await,
    };
    call(0).await;
    parent.send(&());
    let before = resident();
    for id in 1..entries {
        call(id as u64).await;
    }
    moka.run_pending_tasks().await;
    parent.send(&((resident() - before) / entries as f64));
}

#[cached(tier = "local")]
async fn our_listing(id: u64) -> Listing {
    counted(Listing::sample(id))
}

#[concurrent_cached(ttl_secs = 600)]
async fn their_listing(id: u64) -> Listing {
    counted(Listing::sample(id))
}

#[cached(tier = "local")]
async fn our_arc(id: u64) -> Arc<Listing> {
    counted(Listing::sample(id).into())
}

#[concurrent_cached(ttl_secs = 600)]
async fn their_arc(id: u64) -> Arc<Listing> {
    counted(Listing::sample(id).into())
}

pub fn scale() {
    let stage = Stage::new(|it| it.local(LocalConfig::default().total_bytes(4 << 30)));
    let table = Table::begin(
        "A local hit as the keys grow, in ns, under Zipf 0.99: ours / `cached`.",
        &[
            "keys",
            "`u64`",
            "`Arc`",
            "struct",
            "`u64`, 2 threads",
            "`Arc`, 2 threads",
            "struct, 2 threads",
        ],
    );
    for keys in [1_000, 10_000, 100_000, 1_000_000] {
        let (tokio, ids) = (stage.tokio.handle(), (0..keys as u64).collect::<Vec<_>>());
        let pairs = [
            [
                Entrant::new(tokio, &ids, async |&id| ours(id).await),
                Entrant::new(tokio, &ids, async |&id| unbounded(id).await),
            ],
            [
                Entrant::new(tokio, &ids, async |&id| our_arc(id).await),
                Entrant::new(tokio, &ids, async |&id| their_arc(id).await),
            ],
            [
                Entrant::new(tokio, &ids, async |&id| our_listing(id).await),
                Entrant::new(tokio, &ids, async |&id| their_listing(id).await),
            ],
        ];
        let traffic = [1, 2].map(|threads| Traffic::zipf(keys, threads));
        let nanos = traffic.iter().flat_map(|traffic| pairs.iter().map(|pair| traffic.time(pair)));
        table.row(
            &whole(keys as f64),
            nanos.map(|it| format!("{} / {}", figure(it[0]), figure(it[1]))),
        );
    }
}

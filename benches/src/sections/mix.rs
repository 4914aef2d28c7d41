//! A service's traffic: mostly local hits, many Redis hits, and a few invalidations with their loads.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use cache_tests::Redis;

use crate::contender::{Contender, Kind, LONG_TTL, Setup};
use crate::measure::{medians, most, rate};
use crate::origin::{self, Page};
use crate::table::{Table, figure, times, whole};
use crate::{stage, traces};

const TASKS: u64 = 256;
/// The calls that fill the local tiers, before any is timed.
const WARM_UP: usize = 2_000_000;
const CALLS: usize = 200_000;
const ROUNDS: usize = 5;
const CALLS_PER_INVALIDATION: usize = 1_000;
/// As many as `multi-tier-cache` holds in 128 MiB: 350 bytes of `moka`'s, a key and an encoded value.
const ENTRIES_IN_OUR_MEMORY: u64 = (128 << 20) / 700;

pub fn run() {
    let (tokio, redis) = (stage::one_thread(), Redis::start());
    let setup = Setup::new(redis.url(), LONG_TTL);
    let roomy = Setup { local_entries: ENTRIES_IN_OUR_MEMORY, ..setup.clone() };
    let table = Table::begin(
        "A service's mix, in thousands of calls a second.",
        &[
            "",
            "ours",
            Kind::Cached.name(),
            Kind::CachedClientSide.name(),
            Kind::MultiTier.name(),
            "the same, with our 128 MiB",
        ],
    );
    let kinds = [
        (Kind::Mutex, &setup),
        (Kind::Cached, &setup),
        (Kind::CachedClientSide, &setup),
        (Kind::MultiTier, &setup),
        (Kind::MultiTier, &roomy),
    ];
    for (keys, skew) in [(1_000_000, 0.99), (400_000, 0.9), (1_000_000, 0.7)] {
        redis.run(&["FLUSHALL"]);
        let cache = tokio.block_on(stage::join(setup.config()));
        let _entered = cache.enter();
        let trace: Arc<[u64]> =
            traces::zipf(keys, skew).take(WARM_UP + ROUNDS * CALLS).map(|id| id as u64).collect();
        let mut called = trace.to_vec();
        called.sort_unstable();
        called.dedup();
        let called: Arc<[u64]> = called.into();

        origin::serve(Page::listing(), Duration::ZERO);
        let entrants = kinds.map(|(kind, setup)| {
            let contender = tokio.block_on(Contender::connect(kind, setup));
            let is_roomy = kind.is_ours() || setup.local_entries == ENTRIES_IN_OUR_MEMORY;
            // The other two share their Redis keys with the contender before them.
            if kind.is_ours() || kind != Kind::CachedClientSide && !is_roomy {
                tokio.block_on(replay(&contender, &called, 0..called.len(), usize::MAX));
            }
            let first = if is_roomy { 0 } else { WARM_UP - CALLS };
            tokio.block_on(replay(&contender, &trace, first..WARM_UP, usize::MAX));
            (contender, Cell::new(WARM_UP))
        });
        origin::serve(Page::listing(), Duration::from_millis(1));
        let rates = medians(ROUNDS, &entrants, |(contender, place)| {
            let first = place.replace(place.get() + CALLS);
            tokio.block_on(replay(contender, &trace, first..first + CALLS, CALLS_PER_INVALIDATION))
        });
        let mut cells: Vec<_> = rates.iter().map(|rate| figure(rate / 1e3)).collect();
        cells[0] = format!("{}: {}", cells[0], times(rates[0] / most(rates[1..].iter().copied())));
        table.row(&format!("Zipf {skew} over {} keys", whole(keys as f64)), cells);
        tokio.block_on(cache.shutdown());
    }
}

/// Calls the ids at some places of `trace`, but invalidates the last of every `period`.
async fn replay(
    contender: &Arc<Contender>,
    trace: &Arc<[u64]>,
    places: std::ops::Range<usize>,
    period: usize,
) -> f64 {
    let shared = Arc::new((contender.clone(), trace.clone()));
    rate(TASKS, places.start as u64..places.end as u64, move |place| {
        let shared = shared.clone();
        async move {
            let (contender, trace) = &*shared;
            let place = usize::try_from(place).expect("a place in the trace");
            if (place + 1) % period == 0 {
                contender.invalidate(trace[place]).await;
            } else {
                std::hint::black_box(contender.get(trace[place]).await);
            }
        }
    })
    .await
}

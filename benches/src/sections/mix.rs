//! A service's traffic: mostly local hits, many Redis hits, and a few invalidations with their loads.

use std::sync::Arc;
use std::time::Duration;

use crate::contender::{Contender, Kind};
use crate::measure::{medians, most, rate};
use crate::origin::{self, Page};
use crate::stage::Stage;
use crate::table::{Table, at_least, blank, figure};
use crate::traces;

const KEYS: usize = 1_000_000;
const TASKS: u64 = 256;
const CALLS: usize = 150_000;
const ROUNDS: usize = 5;
const CALLS_PER_INVALIDATION: usize = 1_000;
const KINDS: [Kind; 5] =
    [Kind::Mutex, Kind::Cached, Kind::CachedClientSide, Kind::MultiTier, Kind::Bare];

pub fn run() {
    let stage = Stage::new(|defaults| defaults);
    // One more round's worth, to fill the local tiers.
    let trace: Arc<[u64]> =
        traces::zipf(KEYS, 0.99).take((1 + ROUNDS) * CALLS).map(|id| id as u64).collect();
    let mut called = trace.to_vec();
    called.sort_unstable();
    called.dedup();
    let called: Arc<[u64]> = called.into();

    let entrants = KINDS.map(|kind| {
        let contender = stage.tokio.block_on(Contender::connect(kind, &stage.setup()));
        // It shares its Redis keys with `cached`'s plain store.
        if kind != Kind::CachedClientSide {
            stage.tokio.block_on(replay(&contender, &called, 0..called.len(), usize::MAX));
        }
        (contender, std::cell::Cell::new(0))
    });
    origin::serve(Page::of_rows(100), Duration::from_millis(1));
    let mut trial = |(contender, place): &(Arc<Contender>, std::cell::Cell<usize>)| {
        let first = place.replace(place.get() + CALLS);
        let places = first..first + CALLS;
        stage.tokio.block_on(replay(contender, &trace, places, CALLS_PER_INVALIDATION))
    };
    medians(1, &entrants, &mut trial);
    let rates = medians(ROUNDS, &entrants, trial);

    let table = Table::begin(
        "A service's mix: 256 tasks, Zipf 0.99 over 1,000,000 keys that Redis holds, 10,000 local \
         entries, 0.1% invalidations, a 1 ms origin.",
        &["", "thousand calls a second", "against the best peer; the target is 2x"],
    );
    let best_peer = most(rates[1..4].iter().copied());
    table.row("**ours**", [figure(rates[0] / 1e3), at_least(rates[0] / best_peer, 2.0)]);
    for (kind, rate) in KINDS.iter().zip(rates).skip(1) {
        table.row(kind.name(), [figure(rate / 1e3), blank()]);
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

//! A page of 100 ids: one call of a batch function, against the peers' concurrent calls for each id.

use std::cell::Cell;
use std::collections::HashMap;
use std::hint::black_box;
use std::ops::Range;
use std::time::Duration;

use cache_runtime::cached;
use cached::macros::concurrent_cached;
use cached::{AsyncRedisCache, RedisCacheError};
use futures_util::future::join_all;
use multi_tier_cache::{CacheManager, CacheStrategy};
use tokio::sync::Semaphore;

use crate::contender::{
    self, Contender, Kind, LONG_TTL, Moka, Setup, cached_store, multi_tier_key,
};
use crate::measure::{least, medians, timed};
use crate::origin::{self, Listing, counted};
use crate::stage::{self, Stage};
use crate::table::{Table, blank, figure, times};

const IDS: u64 = 100;
const PAGES: u64 = 30;

static CONNECTIONS: Semaphore = Semaphore::const_new(10);

/// It sleeps in a thread, since tokio's timer would take up to twice as long.
async fn query() {
    let _connection = CONNECTIONS.acquire().await;
    let sleep = || std::thread::sleep(Duration::from_millis(1));
    tokio::task::spawn_blocking(sleep).await.expect("no panic");
}

async fn row(id: u64) -> Listing {
    query().await;
    counted(Listing::sample(id))
}

#[cached(batch(ids))]
async fn ours(ids: Vec<u64>) -> HashMap<u64, Listing> {
    query().await;
    ids.into_iter().map(|id| (id, counted(Listing::sample(id)))).collect()
}

#[concurrent_cached(
    ty = "AsyncRedisCache<u64, Listing>",
    create = { cached_store(false).await },
    map_error = |error| error
)]
async fn cached_redis(id: u64) -> Result<Listing, RedisCacheError> {
    Ok(row(id).await)
}

#[concurrent_cached(ttl_secs = 600)]
async fn cached_sharded(id: u64) -> Listing {
    row(id).await
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Ours,
    Cached,
    MultiTier,
    Moka,
    Sharded,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Nowhere,
    InRedis,
    InMemory,
}

/// What one process holds.
struct Process {
    cache: cache_runtime::Runtime,
    multi_tier: CacheManager,
    moka: Moka<u64, Listing>,
}

impl Process {
    async fn one(&self, way: Way, id: u64) -> (u64, Listing) {
        let row = match way {
            Way::Cached => cached_redis(id).await.expect("Redis answers"),
            Way::MultiTier => {
                let (key, ttl) = (multi_tier_key(id), CacheStrategy::Custom(LONG_TTL));
                let row =
                    self.multi_tier.get_or_compute_typed(&key, ttl, async || Ok(row(id).await));
                row.await.expect("Redis answers")
            }
            Way::Moka => self.moka.get_with(id, row(id)).await,
            Way::Sharded => cached_sharded(id).await,
            Way::Ours => unreachable!("it takes the whole list"),
        };
        (id, row)
    }

    /// A peer makes its calls in whichever way is the faster where its rows are `found`.
    async fn page(&self, way: Way, found: Found, ids: Range<u64>) -> HashMap<u64, Listing> {
        if way == Way::Ours {
            return self.cache.scope(ours(ids.collect())).await;
        }
        let mut page = HashMap::with_capacity(ids.clone().count());
        if found == Found::InMemory && way != Way::Cached {
            for id in ids {
                page.extend([self.one(way, id).await]);
            }
        } else {
            page.extend(join_all(ids.map(|id| self.one(way, id))).await);
        }
        page
    }

    async fn pages(&self, way: Way, found: Found, first: u64) {
        for start in (0..PAGES).map(|page| first + page * IDS) {
            black_box(self.page(way, found, start..start + IDS).await);
        }
    }
}

pub fn run() {
    let (stage, trials) = (Stage::new(|defaults| defaults), Cell::new(0));
    // Room for the pages of all trials.
    let (tokio, setup) = (&stage.tokio, Setup { local_entries: 1_000_000, ..stage.setup() });
    tokio.block_on(Contender::connect(Kind::Cached, &setup));
    let [writer, reader] = [(); 2].map(|()| Process {
        cache: tokio.block_on(stage::join(setup.config())),
        multi_tier: tokio.block_on(contender::multi_tier(&setup)),
        moka: contender::moka(setup.local_entries, LONG_TTL),
    });
    let table = Table::begin(
        "A page of 100 ids, in µs. A query takes 1 ms on one of 10 connections.",
        &["", "ours", Kind::Cached.name(), Kind::MultiTier.name(), "`moka`", "`cached`, sharded"],
    );
    let all = [Way::Ours, Way::Cached, Way::MultiTier, Way::Moka, Way::Sharded];
    for (label, found, ways) in [
        ("cold", Found::Nowhere, &all[..]),
        ("in Redis", Found::InRedis, &all[..3]),
        ("in memory", Found::InMemory, &all[..]),
    ] {
        let micros = medians(5, ways, |&way| {
            let first = trials.replace(trials.get() + 1) * PAGES * IDS;
            if found != Found::Nowhere {
                tokio.block_on(writer.pages(way, Found::Nowhere, first));
            }
            let process = if found == Found::InRedis { &reader } else { &writer };
            let loads = if found == Found::Nowhere { PAGES * IDS } else { 0 };
            let trial = || tokio.block_on(timed(process.pages(way, found, first)));
            origin::expect_loads("pages", loads, trial).as_secs_f64() * 1e6 / PAGES as f64
        });
        let mut cells: Vec<_> = micros.iter().copied().map(figure).collect();
        cells[0] =
            format!("{}: {}", cells[0], times(least(micros[1..].iter().copied()) / micros[0]));
        cells.resize_with(all.len(), blank);
        table.row(label, cells);
    }
}

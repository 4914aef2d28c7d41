//! Hits in process memory.

mod functions;
pub mod timing;

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use cache_runtime::HotspotConfig;
use multi_tier_cache::CacheStrategy;
use tokio::runtime::{Handle, Runtime};
use uuid::Uuid;

use self::functions::{OurStore, Query, Repository, Store, TheirStore, Uncached, ours, theirs};
use self::timing::{Entrant, Traffic};
use crate::contender::{self, LONG_TTL};
use crate::origin::{Listing, counted};
use crate::stage::{self, Stage};
use crate::table::{Table, figure, times};

const KEYS: usize = 10_000;
const HEADINGS: [&str; 5] = ["", "hot key", "Zipf", "hot key, 2 threads", "Zipf, 2 threads"];

struct Local {
    stage: Stage,
    ids: Vec<u64>,
    traffic: [Traffic; 4],
}

impl Local {
    fn start() -> Self {
        Self {
            stage: Stage::on(Runtime::new().expect("a tokio runtime"), |defaults| defaults),
            ids: (0..KEYS as u64).map(|number| 1_000_003 * number).collect(),
            traffic: [
                Traffic::hot_key(1),
                Traffic::zipf(KEYS, 1),
                Traffic::hot_key(2),
                Traffic::zipf(KEYS, 2),
            ],
        }
    }

    fn tokio(&self) -> &Handle {
        self.stage.tokio.handle()
    }

    fn by_id<'a, V>(&'a self, call: impl AsyncFn(u64) -> V + Sync + 'a) -> Entrant<'a> {
        Entrant::new(self.tokio(), &self.ids, async move |id| call(*id).await)
    }

    fn moka<'a, K, V>(&'a self, keys: &'a [K], load: fn() -> V) -> Entrant<'a>
    where
        K: Clone + Eq + Hash + Send + Sync + 'static,
        V: Clone + Send + Sync + 'static,
    {
        let cache = contender::moka::<K, V>(KEYS as u64, LONG_TTL);
        Entrant::new(self.tokio(), keys, async move |key| {
            cache.get_with_by_ref(key, async { counted(load()) }).await
        })
    }

    /// A row that sets ours against the faster peer.
    fn race(&self, table: &Table, label: &str, entrants: &[Entrant<'_>; 3]) {
        let cell = |traffic: &Traffic| {
            let nanos = traffic.time(entrants);
            let (ours, peer) = (nanos[0], nanos[1].min(nanos[2]));
            format!("{} / {}: {}", figure(ours), figure(peer), times(peer / ours))
        };
        table.row(label, self.traffic.iter().map(cell));
    }

    fn race_by_id(&self, table: &Table, label: &str, ours: Entrant<'_>) {
        self.race(table, label, &[ours, self.by_id(theirs::integer), self.moka(&self.ids, || 1)]);
    }

    fn race_by_key<K: Clone + Eq + Hash + Send + Sync + 'static>(
        &self,
        (table, label): (&Table, &str),
        key: impl Fn(u64) -> K,
        ours: impl AsyncFn(&K) -> u64 + Sync,
        theirs: impl AsyncFn(&K) -> u64 + Sync,
    ) {
        let keys: Vec<K> = self.ids.iter().copied().map(key).collect();
        let ours = Entrant::new(self.tokio(), &keys, ours);
        let theirs = Entrant::new(self.tokio(), &keys, theirs);
        self.race(table, label, &[ours, theirs, self.moka(&keys, || 1)]);
    }
}

/// Every contender on the simplest function.
pub fn contenders() {
    let local = Local::start();
    let setup = local.stage.setup();
    let multi_tier = local.tokio().block_on(contender::multi_tier(&setup));
    let names: Vec<String> = local.ids.iter().map(u64::to_string).collect();
    let map: HashMap<_, _, ahash::RandomState> = local.ids.iter().map(|&id| (id, id)).collect();
    let quick = quick_cache::sync::Cache::new(2 * KEYS);
    let store: &dyn Store = &Uncached;
    let (labels, entrants): (Vec<_>, Vec<_>) = [
        ("**ours**", local.by_id(ours::integer)),
        ("`cached`, sharded with a ttl", local.by_id(theirs::integer)),
        ("`moka`", local.moka(&local.ids, || 1)),
        (
            "`multi-tier-cache`",
            Entrant::new(local.tokio(), &names, async |name| {
                let (ttl, load) =
                    (CacheStrategy::Custom(LONG_TTL), async || Ok(counted("1".into())));
                multi_tier.get_or_compute_with(name, ttl, load).await
            }),
        ),
        (
            "floor: `quick_cache`, no expiry",
            local.by_id(async |id| quick.get_or_insert_with(&id, || Ok::<_, ()>(counted(id)))),
        ),
        ("floor: a `HashMap`, no lock", local.by_id(async |id| map[&id])),
        (
            "floor: an empty `#[async_trait]` method",
            local.by_id(async |id| std::hint::black_box(store).find(id).await),
        ),
    ]
    .into_iter()
    .unzip();

    let columns = local.traffic.each_ref().map(|traffic| traffic.time(&entrants));
    let caption = "A local hit with a `u64` key and value, in ns. Zipf is 0.99 over 10,000 keys.";
    let table = Table::begin(caption, &HEADINGS);
    for (row, label) in labels.into_iter().enumerate() {
        table.row(label, columns.iter().map(|column| figure(column[row])));
    }
}

/// Each kind of key.
pub fn keys() {
    let local = Local::start();
    let table = Table::begin("By key, in ns: ours / the faster of `cached` and `moka`.", &HEADINGS);
    local.race_by_id(&table, "integer", local.by_id(ours::integer));
    local.race_by_key(
        (&table, "tuple"),
        |id| (7, id),
        async |&(shop, id)| ours::tuple(shop, id).await,
        async |&(shop, id)| theirs::tuple(shop, id).await,
    );
    local.race_by_key(
        (&table, "`&str`"),
        |id| format!("user{id}@example.com"),
        async |mail| ours::text(mail).await,
        async |mail| theirs::text(mail).await,
    );
    local.race_by_key(
        (&table, "UUID"),
        |id| Uuid::from_u128(u128::from(id + 1).wrapping_mul(u128::MAX / 1_000_000_007)),
        async |&id| ours::uuid(id).await,
        async |&id| theirs::uuid(id).await,
    );
    local.race_by_key(
        (&table, "struct"),
        |page| Query { shop: 7, page, locale: "en-GB".into(), in_stock: true },
        async |query| ours::query(query).await,
        async |query| theirs::query(query).await,
    );
}

/// Each kind of function and strategy.
pub fn functions() {
    let local = Local::start();
    let table = Table::begin("By function, with an integer key, in the same form.", &HEADINGS);
    let method = [
        local.by_id(async |id| Repository.ours(id).await),
        local.by_id(async |id| Repository.theirs(id).await),
        local.moka(&local.ids, || 1),
    ];
    local.race(&table, "method", &method);
    let moka = contender::moka(KEYS as u64, LONG_TTL);
    let stores: [&dyn Store; 3] = [&OurStore, &TheirStore, &moka];
    let stores = stores.map(|store| local.by_id(async move |id| store.find(id).await));
    local.race(&table, "`#[async_trait]`", &stores);
    local.race_by_id(&table, "`logical_expire`", local.by_id(functions::logical_expire));
    local.race_by_id(&table, "`never_expire`", local.by_id(functions::never_expire));
    local.race_by_id(&table, "with `entry`", local.by_id(functions::with_entry));
    local.race_by_id(&table, "with two tags", local.by_id(functions::tagged));
    let moka = local.moka(&local.ids, || None::<u64>);
    let absent = [local.by_id(functions::our_absent), local.by_id(functions::their_absent), moka];
    local.race(&table, "`None`", &absent);

    let same = vec![1; KEYS];
    let stale = Entrant::new(local.tokio(), &same, async |&id| functions::stalling(id).await);
    local.tokio().block_on(functions::stalling_entry(1).expire()).expect("Redis is up");
    let fresh = Entrant::new(local.tokio(), &same, async |&id| theirs::integer(id).await);
    let entrants = [stale, fresh, local.moka(&same, || 1)];
    local.race(&table, "one stale key, against a fresh one", &entrants);
}

/// Values whose clone is part of the cost.
pub fn values() {
    let local = Local::start();
    let table = Table::begin("By value, in ns: ours / the faster peer / a bare clone.", &HEADINGS);
    let row = |label, entrants: [Entrant<'_>; 4]| {
        let cell = |traffic: &Traffic| {
            let nanos = traffic.time(&entrants);
            format!(
                "{} / {} / {}",
                figure(nanos[0]),
                figure(nanos[1].min(nanos[2])),
                figure(nanos[3])
            )
        };
        table.row(label, local.traffic.iter().map(cell));
    };
    let products: Vec<_> = local.ids.iter().copied().map(Listing::sample).collect();
    let shared: Vec<_> = products.iter().cloned().map(Arc::new).collect();
    let moka = local.moka(&local.ids, || Arc::new(Listing::sample(1)));
    let clone = Entrant::new(local.tokio(), &shared, async |value| value.clone());
    row("`Arc`", [local.by_id(ours::shared), local.by_id(theirs::shared), moka, clone]);
    let moka = local.moka(&local.ids, || Listing::sample(1));
    let clone = Entrant::new(local.tokio(), &products, async |value| value.clone());
    row("struct", [local.by_id(ours::product), local.by_id(theirs::product), moka, clone]);
}

/// What counting calls for the hot-key detector adds to a hit.
pub fn detector() {
    let local = Local::start();
    let caches = [true, false].map(|is_on| {
        let hotspot = HotspotConfig::default().enabled(is_on);
        local.tokio().block_on(stage::join(local.stage.setup().config().hotspot(hotspot)))
    });
    let entrants = caches.each_ref().map(|cache| {
        let _entered = cache.enter();
        local.by_id(functions::logical_expire).on(cache)
    });
    let table = Table::begin("The hot-key detector, in ns a hit: on / off.", &HEADINGS);
    let cell = |traffic: &Traffic| {
        let nanos = traffic.time(&entrants);
        format!("{} / {}", figure(nanos[0]), figure(nanos[1]))
    };
    table.row("inside `Runtime::enter`", local.traffic.iter().map(cell));
}

//! What the cached functions load: one page, after one delay, for the whole process.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, RwLock};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

/// About 100 bytes of `MessagePack`, and 3 allocations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Product {
    id: u64,
    name: String,
    brand: String,
    sku: String,
    cents: u32,
    listed: bool,
}

impl Product {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            name: format!("Cast iron skillet, size {id:04}"),
            brand: "Hearthware".into(),
            sku: format!("HW-{id:08}"),
            cents: 4_950,
            listed: true,
        }
    }
}

/// About 250 bytes of `MessagePack` without field names, and 8 allocations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    id: u64,
    name: String,
    brand: String,
    sku: String,
    summary: String,
    cents: u32,
    stock: u32,
    rating: f32,
    listed: bool,
    labels: Vec<String>,
}

const WORDS: &str = "cast iron skillet with pouring spout seasoned oak handle steel copper lid for oven \
    grill large small enamel glass bowl knife forged sharp linen cotton towel blue red matte classic \
    heavy light";

impl Listing {
    /// No two have the same text, and their lengths differ by up to a third.
    pub fn new(id: u64) -> Self {
        static VOCABULARY: LazyLock<Vec<&str>> = LazyLock::new(|| WORDS.split(' ').collect());
        let random = &mut SmallRng::seed_from_u64(id);
        let length = random.random_range(16..=28);
        let mut text = |words| {
            VOCABULARY.choose_multiple(random, words).copied().collect::<Vec<_>>().join(" ")
        };
        Self {
            id,
            name: text(5),
            brand: text(2),
            summary: text(length),
            labels: (0..3).map(|_| text(2)).collect(),
            sku: format!("HW-{:08}", random.random_range(0..100_000_000)),
            cents: random.random_range(0..50_000),
            stock: random.random_range(0..500),
            rating: f32::from(random.random_range(10..50_u8)) / 10.0,
            listed: true,
        }
    }

    /// As [`Self::new`], at the cost of a clone.
    pub fn sample(id: u64) -> Self {
        static SAMPLES: LazyLock<[Listing; 256]> =
            LazyLock::new(|| std::array::from_fn(|id| Listing::new(id as u64)));
        Self { id, ..SAMPLES[usize::from(id.to_le_bytes()[0])].clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Page {
    Product(Product),
    /// Each id has its own.
    Listing(Listing),
    /// Structs, which cost time to decode.
    Listings(Vec<Listing>),
    /// Structs that differ only in their numbers.
    Products(Vec<Product>),
    /// One string, which costs time to move.
    Text(String),
}

impl Page {
    pub fn small() -> Self {
        Self::Product(Product::new(0))
    }

    pub fn listing() -> Self {
        Self::Listing(Listing::new(0))
    }

    pub fn of_rows(bytes: u64) -> Self {
        Self::Listings((0..bytes / 250).map(Listing::new).collect())
    }

    pub fn of_like_rows(bytes: u64) -> Self {
        Self::Products((0..bytes / 100).map(Product::new).collect())
    }

    pub fn of_text(bytes: usize) -> Self {
        let items = (0..).map(|id| format!("<li>{}</li>", Listing::new(id).summary));
        Self::Text(items.flat_map(String::into_bytes).take(bytes).map(char::from).collect())
    }
}

static PAGE: LazyLock<RwLock<(Page, Duration)>> =
    LazyLock::new(|| RwLock::new((Page::small(), Duration::ZERO)));
static LOADS: AtomicU64 = AtomicU64::new(0);

/// Sets what each load gives from now on, and how long it takes.
pub fn serve(page: Page, delay: Duration) {
    *PAGE.write().expect("no panic under the lock") = (page, delay);
}

pub async fn load(id: u64) -> Page {
    let (page, delay) = match &*PAGE.read().expect("no panic under the lock") {
        (Page::Listing(_), delay) => (Page::Listing(Listing::sample(id)), *delay),
        same => same.clone(),
    };
    let page = counted(page);
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    page
}

/// Counts a load that gives `value`.
pub fn counted<T>(value: T) -> T {
    LOADS.fetch_add(1, Ordering::Relaxed);
    value
}

pub fn loads() -> u64 {
    LOADS.load(Ordering::Relaxed)
}

/// Runs a trial, and checks that it timed the path that it claims to.
pub fn expect_loads<T>(of: &str, expected: u64, trial: impl FnOnce() -> T) -> T {
    let before = loads();
    let result = trial();
    assert_eq!(loads() - before, expected, "loads during a trial of {of}");
    result
}

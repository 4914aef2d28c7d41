//! What the cached functions load: one page, after one delay, for the whole process.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, RwLock};
use std::time::Duration;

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    id: u64,
    rows: Vec<Product>,
    text: String,
}

impl Page {
    /// Structs, which cost time to decode.
    pub fn of_rows(bytes: u64) -> Self {
        Self { id: 0, rows: (0..bytes / 100).map(Product::new).collect(), text: String::new() }
    }

    /// One string, which costs time to move.
    pub fn of_text(bytes: usize) -> Self {
        Self { id: 0, rows: Vec::new(), text: "<li>a</li>".repeat(bytes / 10) }
    }
}

static PAGE: LazyLock<RwLock<(Page, Duration)>> =
    LazyLock::new(|| RwLock::new((Page::of_rows(100), Duration::ZERO)));
static LOADS: AtomicU64 = AtomicU64::new(0);

/// Sets what each load gives from now on, and how long it takes.
pub fn serve(page: Page, delay: Duration) {
    *PAGE.write().expect("no panic under the lock") = (page, delay);
}

pub async fn load(id: u64) -> Page {
    let (page, delay) = PAGE.read().expect("no panic under the lock").clone();
    let page = counted(Page { id, ..page });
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

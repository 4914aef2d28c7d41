//! The copies of all functions stay within `total_bytes`, and are freed once they are of no use.

use cache_runtime::cached;
use serde_json::{Value, json};

use crate::heap::{Heap, MIB};

/// What a runtime keeps of tables and queues after its copies have gone.
const EMPTY: usize = MIB;

/// Each `F` is a function of its own, with its own copies.
#[cached(tier = "local", ttl = 2)]
async fn text<const F: usize>(id: usize) -> String {
    format!("{id:2000}")
}

macro_rules! hundred_functions {
    ($id:expr) => { hundred_functions!($id; 0 1 2 3 4 5 6 7 8 9) };
    ($id:expr; $($tens:literal)*) => { $(hundred_functions!($id, $tens; 0 1 2 3 4 5 6 7 8 9);)* };
    ($id:expr, $tens:literal; $($ones:literal)*) => { $(Box::pin(text::<{ 10 * $tens + $ones }>($id)).await;)* };
}

#[test]
fn a_hundred_functions_share_the_budget_and_are_freed_when_they_expire() {
    let mut heap = Heap::within(32 * MIB);
    heap.run(async {
        for id in 0..1_000 {
            hundred_functions!(id);
        }
    });
    let stats = heap.runtime.stats();
    assert_eq!(stats.total_bytes, 32 * MIB);
    assert!((31 * MIB..=32 * MIB).contains(&stats.bytes), "{}", stats.bytes);
    assert_eq!(stats.functions.iter().map(|it| it.bytes).sum::<usize>(), stats.bytes);
    assert!((24 * MIB..32 * MIB + EMPTY).contains(&heap.peak()), "{}", heap.peak());

    heap.pass(2 + 5);
    assert_eq!(heap.runtime.stats().bytes, 0);
    assert!(heap.held() < EMPTY, "{}", heap.held());
}

pub fn document(id: usize) -> Value {
    let line =
        |line| json!({ "id": line, "sku": format!("sku-{id}"), "at": { "bin": 3 }, "on": [1, 2] });
    json!({ "id": id, "lines": (0..80).map(line).collect::<Value>() })
}

#[test]
fn json_documents_count_for_the_heap_that_they_take() {
    #[cached(ttl = 600)]
    async fn order(id: usize) -> Value {
        document(id)
    }
    let mut heap = Heap::within(16 * MIB);
    heap.run(async {
        for id in 0..1_000 {
            order(id).await;
        }
    });
    assert!((8 * MIB..32 * MIB).contains(&heap.peak()), "{}", heap.peak());
}

#[test]
fn values_that_stay_in_the_process_count_without_a_weigh() {
    #[cached(tier = "local", ttl = 600)]
    async fn image(id: usize) -> String {
        id.to_string() + &"x".repeat(MIB)
    }
    let mut heap = Heap::within(32 * MIB);
    heap.run(async {
        for id in 0..1_000 {
            image(id).await;
        }
    });
    assert!((16 * MIB..40 * MIB).contains(&heap.peak()), "{}", heap.peak());
}

#[cached(name = "budget.part", tier = "local", ttl = "forever", tags("shelf"), entry = part_entry)]
async fn part(id: usize) -> String {
    format!("{id:20000}")
}

#[cached(tier = "local", ttl = "forever")]
async fn assembly(id: usize) -> String {
    part(id).await
}

/// Fills 40 MB with parts and what depends on them, and has `invalidate` outdate them all.
fn is_freed_after(invalidate: impl AsyncFnOnce(cache_runtime::Runtime)) {
    let mut heap = Heap::within(128 * MIB);
    heap.run(async {
        for id in 0..1_000 {
            assembly(id).await;
        }
    });
    heap.pass(60);
    assert!(heap.held() > 36 * MIB, "{}", heap.held());
    heap.run(invalidate(heap.runtime.clone()));
    heap.pass(5);
    assert_eq!(heap.runtime.stats().bytes, 0);
    assert!(heap.held() < EMPTY, "{}", heap.held());
}

#[test]
fn cleared_values_are_freed() {
    is_freed_after(async |runtime| runtime.clear("budget.part").await.unwrap());
}

#[test]
fn values_of_an_invalidated_tag_are_freed() {
    is_freed_after(async |runtime| runtime.invalidate_tag("shelf").await.unwrap());
}

#[test]
fn invalidated_values_and_their_dependants_are_freed() {
    is_freed_after(async |_| {
        for id in 0..1_000 {
            part_entry(id).invalidate().await.unwrap();
        }
    });
}

#[test]
fn a_value_is_kept_for_as_long_as_it_may_be_served_stale() {
    #[cached(tier = "local", strategy = "logical_expire", ttl = 1, max_stale = 60)]
    async fn report() -> String {
        "x".repeat(10 * MIB)
    }
    let mut heap = Heap::within(128 * MIB);
    heap.run(async { _ = report().await });
    heap.pass(59);
    assert!(heap.held() > 10 * MIB, "{}", heap.held());
    heap.pass(2 + 5);
    assert!(heap.held() < EMPTY, "{}", heap.held());
}

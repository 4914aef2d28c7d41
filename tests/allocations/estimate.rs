//! What `stats()` counts for a copy is within a factor of 2 of the heap that it takes.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use cache_runtime::cached;
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use crate::heap::{Heap, MIB};

#[cached(tier = "local", ttl = 600, key(id))]
async fn made<T: Clone + Serialize + Send + Sync + 'static>(id: usize, make: fn(usize) -> T) -> T {
    make(id)
}

#[track_caller]
fn is_close<T: Clone + Serialize + Send + Sync + 'static>(make: fn(usize) -> T) {
    let mut heap = Heap::within(1024 * MIB);
    heap.run(async { _ = made(0, make).await });
    let before = (heap.runtime.stats().bytes, heap.held());
    heap.run(async {
        for id in 1..=200 {
            made(id, make).await;
        }
    });
    let (counted, held) = (heap.runtime.stats().bytes - before.0, heap.held() - before.1);
    let is_close = counted <= 2 * held && held <= 2 * counted;
    assert!(is_close, "{}: counted {counted}, holds {held}", type_name::<T>());
}

#[derive(Clone, Serialize)]
struct Product {
    id: Uuid,
    name: String,
    price: Decimal,
    added: DateTime<Utc>,
    tags: Vec<String>,
    note: Option<String>,
    stock: Option<u32>,
    state: State,
}

#[derive(Clone, Serialize)]
enum State {
    Draft,
    Listed { since: u64, by: String },
    Replaced(Box<Product>),
}

fn product(id: usize) -> Product {
    let state = match id % 5 {
        0 | 1 => State::Draft,
        2 | 3 => State::Listed { since: 1, by: format!("seller {id}") },
        _ => State::Replaced(Box::new(product(id - 1))),
    };
    Product {
        id: Uuid::from_u128(id as u128),
        name: format!("product number {id}"),
        price: Decimal::new(1999, 2),
        added: DateTime::UNIX_EPOCH,
        tags: (0..id % 4).map(|tag| format!("tag {tag}")).collect(),
        note: id.is_multiple_of(3).then(|| "x".repeat(200)),
        stock: None,
        state,
    }
}

#[derive(Clone, Serialize)]
#[serde(transparent)]
struct Sku(String);

#[derive(Clone, Serialize)]
struct Node {
    label: String,
    children: Vec<Node>,
}

fn tree(depth: usize) -> Node {
    Node {
        label: depth.to_string(),
        children: (0..depth.min(3)).map(|_| tree(depth - 1)).collect(),
    }
}

#[derive(Clone, Serialize)]
struct Flattened {
    id: usize,
    #[serde(flatten)]
    product: Product,
}

fn list<C: FromIterator<T>, T>(length: usize, make: impl Fn(usize) -> T) -> C {
    (0..length).map(make).collect()
}

#[test]
fn scalars_and_text() {
    is_close(|id| id);
    is_close(|id| [id; 32]);
    is_close(|id| Some(id).filter(|_| id % 2 == 0));
    is_close(|id| id.to_string());
    is_close(|_| "x".repeat(10_000));
    is_close(|_| Box::<str>::from("x".repeat(10_000)));
    is_close(|_| Arc::<str>::from("x".repeat(10_000)));
}

#[test]
fn structs() {
    is_close(product);
    is_close(|id| Box::new(product(id)));
    is_close(|id| Flattened { id, product: product(id) });
    is_close(|_| tree(5));
}

#[test]
fn vectors() {
    is_close(|_| vec![0_u8; 5_000]);
    is_close(|_| vec![0_f32; 1_536]);
    is_close(|_| vec![None::<u64>; 500]);
    is_close(|_| vec![(1_u8, 2_u64); 500]);
    is_close(|_| vec![vec![1_u32; 3]; 200]);
    is_close(|_| vec![Uuid::max(); 200]);
    is_close(|_| vec![DateTime::<Utc>::UNIX_EPOCH; 200]);
    is_close(|_| vec![Decimal::new(1999, 2); 200]);
    is_close(|_| list::<Vec<_>, _>(200, |id| id.to_string()));
    is_close(|_| list::<Vec<_>, _>(200, |id| Sku(format!("sku-{id}"))));
    is_close(|_| list::<Vec<_>, _>(50, product));
    is_close(|_| Arc::new(list::<Vec<_>, _>(50, product)));
    is_close(|_| list::<Arc<[_]>, _>(50, product));
    is_close(|_| list::<Vec<_>, _>(50, |id| Arc::new(product(id))));
    is_close(|_| list::<VecDeque<_>, _>(500, |id| id));
}

#[test]
fn maps_and_sets() {
    is_close(|_| list::<HashMap<_, _>, _>(3, |id| (id.to_string(), id.to_string())));
    is_close(|_| list::<HashMap<_, _>, _>(300, |id| (id, id)));
    is_close(|_| list::<HashMap<_, _>, _>(30, |id| (id.to_string(), product(id))));
    is_close(|_| list::<HashSet<_>, _>(300, |id| id));
    is_close(|_| list::<BTreeMap<_, _>, _>(2, |id| (id.to_string(), product(id))));
    is_close(|_| list::<BTreeMap<_, _>, _>(300, |id| (id, id.to_string())));
    is_close(|_| list::<BTreeSet<_>, _>(300, |id| id));
}

#[test]
fn json_documents() {
    is_close(crate::budget::document);
    is_close(|id| json!({ "id": id, "text": "x".repeat(4_000) }));
    is_close(|_| list::<serde_json::Value, _>(500, |id| id));
    is_close(|_| json!(list::<Vec<_>, _>(20, product)));
}

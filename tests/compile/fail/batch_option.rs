use std::collections::{HashMap, HashSet};

use cache_runtime::cached;

type Rows = HashMap<u32, u32>;

fn rows<T>(_: T) -> Rows {
    Rows::new()
}

#[cached(batch(idz))]
async fn misspelt(ids: &[u32]) -> Rows {
    rows(ids)
}

#[cached(batch(max = 10))]
async fn no_list(ids: &[u32]) -> Rows {
    rows(ids)
}

#[cached(batch(ids, max = 0))]
async fn no_room(ids: &[u32]) -> Rows {
    rows(ids)
}

#[cached(batch(ids, gater = "1ms"))]
async fn unknown_setting(ids: &[u32]) -> Rows {
    rows(ids)
}

#[cached(batch(ids))]
async fn not_a_list(ids: HashSet<u32>) -> Rows {
    rows(ids)
}

#[cached(batch(ids), skip(ids))]
async fn skipped(ids: &[u32]) -> Rows {
    rows(ids)
}

#[cached(batch(ids), key(shop))]
async fn one_key_for_all(shop: u32, ids: &[u32]) -> Rows {
    rows((shop, ids))
}

#[cached(batch(ids), tags(ids))]
async fn tagged_by_the_list(ids: &[u32]) -> Rows {
    rows(ids)
}

#[cached(batch(shop in ids))]
async fn name_taken(shop: u32, ids: &[u32]) -> Rows {
    rows((shop, ids))
}

#[cached(batch(id in ids, gather = "1ms"), key(shop + id))]
async fn mixed(shop: u32, ids: &[u32]) -> Rows {
    rows((shop, ids))
}

#[cached(batch(id in ids, gather = "1ms"), key((std::process::id(), id)))]
async fn mixed_with_a_call(ids: &[u32]) -> Rows {
    rows(ids)
}

struct Shop {
    id: u32,
}

#[cached(batch(id in ids), key(shop.id))]
async fn only_a_field_of_that_name(shop: &Shop, ids: &[u32]) -> Rows {
    rows((shop.id, ids))
}

fn main() {}

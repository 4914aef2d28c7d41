use std::collections::HashMap;

use cache_runtime::cached;

#[cached(batch(ids))]
async fn no_collection(ids: &[u32]) -> Option<u32> {
    ids.first().copied()
}

#[cached(batch(ids))]
async fn rows_without_by(ids: &[u32]) -> Vec<u32> {
    ids.to_vec()
}

#[cached(batch(ids, by = |row| row.0))]
async fn map_with_by(ids: &[u32]) -> HashMap<u32, u32> {
    ids.iter().map(|&id| (id, id)).collect()
}

#[cached(batch(ids))]
async fn other_keys(ids: &[u32]) -> HashMap<u64, u32> {
    ids.iter().map(|&id| (id.into(), id)).collect()
}

#[cached(batch(ids, by = |row| *row))]
async fn floats(ids: &[f32]) -> Vec<f32> {
    ids.to_vec()
}

struct Connection;

#[cached(batch(ids), skip(connection))]
async fn used_up(connection: Connection, ids: &[u32]) -> HashMap<u32, u32> {
    let Connection = connection;
    ids.iter().map(|&id| (id, id)).collect()
}

fn main() {}

//! Batch functions: each id is an entry, and one run of the body loads many.

mod entries;
mod failures;
mod fleet;
mod gather;
mod lists;
mod nesting;
mod property;
mod signatures;
mod strategies;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use cache_runtime::cached;
use cache_tests::finishes;
use tokio::sync::watch;

/// An error that cannot be cloned.
#[derive(Debug, PartialEq, Eq)]
struct Down;

type Rows = BTreeMap<u32, u32>;

#[derive(Default)]
struct State {
    /// Every other id has itself as its row.
    written: BTreeMap<u32, Option<u32>>,
    is_down: bool,
    queries: Vec<Vec<u32>>,
    held: HashSet<usize>,
}

/// A table whose queries can be listed, paused and made to fail.
#[derive(Clone, Default)]
struct Table(Arc<watch::Sender<State>>);

impl Table {
    /// Reads at once, and returns when the query is not held.
    async fn query(&self, ids: &[u32]) -> Result<Rows, Down> {
        let rows = if self.0.borrow().is_down { Err(Down) } else { Ok(self.rows(ids)) };
        let mut number = 0;
        self.0.send_modify(|state| {
            state.queries.push(ids.to_vec());
            number = state.queries.len();
        });
        self.0.subscribe().wait_for(|state| !state.held.contains(&number)).await.unwrap();
        rows
    }

    fn rows(&self, ids: &[u32]) -> Rows {
        let written = &self.0.borrow().written;
        ids.iter()
            .filter_map(|&id| Some((id, written.get(&id).map_or(Some(id), |row| *row)?)))
            .collect()
    }

    fn write(&self, id: u32, row: impl Into<Option<u32>>) {
        self.0.send_modify(|state| _ = state.written.insert(id, row.into()));
    }

    fn set_down(&self, is_down: bool) {
        self.0.send_modify(|state| state.is_down = is_down);
    }

    fn queries(&self) -> Vec<Vec<u32>> {
        self.0.borrow().queries.clone()
    }

    /// The ids of all queries, sorted.
    fn loaded(&self) -> Vec<u32> {
        let mut ids = self.queries().concat();
        ids.sort_unstable();
        ids
    }

    /// Pauses the query with this number, counted from 1.
    fn hold(&self, query: usize) {
        self.0.send_modify(|state| _ = state.held.insert(query));
    }

    fn release(&self, query: usize) {
        self.0.send_modify(|state| _ = state.held.remove(&query));
    }

    async fn until_queries(&self, queries: usize) {
        let mut state = self.0.subscribe();
        finishes("a query", state.wait_for(|state| state.queries.len() >= queries)).await.unwrap();
    }
}

#[cached(name = "batch.rows", ttl = "1h", skip(table), batch(id in ids), tags(("row", id)), entry = row_entry)]
async fn rows(table: &Table, ids: &[u32]) -> Result<Rows, Down> {
    table.query(ids).await
}

/// The rows of ids that nothing has written.
fn unwritten(ids: impl IntoIterator<Item = u32>) -> Rows {
    ids.into_iter().map(|id| (id, id)).collect()
}

/// Spawns a call of a function of the table and a list.
macro_rules! spawn_call {
    ($runtime:expr, $function:ident($table:expr, $ids:expr)) => {{
        let (table, ids) = ($table.clone(), Vec::from_iter($ids));
        tokio::spawn($runtime.scope(async move { $function(&table, &ids).await }))
    }};
}
use spawn_call;

//! A table of many rows, and cached functions over it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use cache_runtime::{Error, Runtime, cached};
use futures_util::{StreamExt, stream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// Rows by id, with a count of the queries.
#[derive(Clone, Default)]
pub struct Table(Arc<Mutex<(HashMap<u64, u64>, usize)>>);

impl Table {
    /// Each row's value is its id.
    pub fn of(ids: Range<u64>) -> Self {
        Self(Arc::new(Mutex::new((ids.map(|id| (id, id)).collect(), 0))))
    }

    pub fn read(&self, id: u64) -> Option<u64> {
        let mut state = self.0.lock().unwrap();
        state.1 += 1;
        state.0.get(&id).copied()
    }

    pub fn write(&self, id: u64, value: u64) {
        self.0.lock().unwrap().0.insert(id, value);
    }

    pub fn ids(&self) -> Vec<u64> {
        self.0.lock().unwrap().0.keys().copied().collect()
    }

    pub fn loads(&self) -> usize {
        self.0.lock().unwrap().1
    }
}

pub const ITEM: &str = "filtered_item";
pub const ITEM_FILTER: &str = "cache:f/filtered_item";

#[cached(name = "filtered_item", skip(table), entry = item_entry, ttl = "1h", bloom(items = 10_000))]
pub async fn item(table: &Table, id: u64) -> Option<u64> {
    table.read(id)
}

pub async fn build(runtime: &Runtime, ids: Range<u64>) {
    runtime.build_filter(ITEM, stream::iter(ids)).await.unwrap();
}

/// Whether a call for a key that is not cached is answered without a load.
pub async fn is_denied(runtime: &Runtime, id: u64) -> bool {
    let table = Table::default();
    assert_eq!(runtime.scope(item(&table, id)).await, None);
    table.loads() == 0
}

/// Inserts a row as an application would.
pub async fn insert(runtime: &Runtime, table: &Table, id: u64) -> Result<(), Error> {
    table.write(id, id);
    runtime.scope(item_entry(table, id).invalidate()).await
}

/// A build that has read its keys, and has yet to install them.
pub struct PausedBuild(oneshot::Sender<()>, JoinHandle<Result<u64, Error>>);

impl PausedBuild {
    pub async fn start(runtime: &Runtime, ids: Range<u64>) -> Self {
        let ((reached, has_reached), (resume, resumed)) = (oneshot::channel(), oneshot::channel());
        let pause = stream::once(async {
            reached.send(()).unwrap();
            resumed.await.unwrap();
        });
        let keys = stream::iter(ids).chain(pause.flat_map(|()| stream::empty()));
        let runtime = runtime.clone();
        let task = tokio::spawn(async move { runtime.build_filter(ITEM, keys).await });
        has_reached.await.unwrap();
        Self(resume, task)
    }

    pub async fn finish(self) -> Result<u64, Error> {
        self.0.send(()).unwrap();
        self.1.await.unwrap()
    }
}

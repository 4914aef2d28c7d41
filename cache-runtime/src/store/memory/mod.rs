//! An in-memory stand-in for Redis that several runtimes of one test share.

mod entries;
mod reachable;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use self::entries::MemoryServer;
use self::reachable::Reachable;
use super::hot::MemoryCounts;
use super::replay::Backlog;
use super::{Listener, ProcessId, Stores};
use crate::clock::Clock;
use crate::tasks::Tasks;

/// The in-memory stand-in for one Redis.
pub(crate) struct MemoryFleet {
    clock: Clock,
    /// For each namespace, its server and the other stores that its members share.
    namespaces: Mutex<HashMap<String, (Arc<MemoryServer>, Stores)>>,
}

impl MemoryFleet {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, namespaces: Mutex::default() }
    }

    pub(crate) fn join(&self, namespace: &str, listener: Listener, tasks: &Tasks) -> Stores {
        let mut namespaces = self.namespaces.lock();
        let (server, shared) = namespaces.entry(namespace.to_owned()).or_insert_with(|| {
            let mut shared = Stores::alone(self.clock);
            shared.counts = Some(Arc::new(MemoryCounts::new(self.clock)));
            (MemoryServer::new(self.clock), shared)
        });
        let mut stores = Stores::alone(self.clock);
        let backlog = Backlog::new(self.clock);
        let connection = Arc::new(server.join(stores.process, backlog.listen(listener)));
        stores.rates =
            Arc::new(Reachable { store: shared.rates.clone(), through: connection.clone() });
        let store = shared.filters.store.clone();
        stores.filters.store = Arc::new(Reachable { store, through: connection.clone() });
        if let Some(store) = shared.counts.clone() {
            stores.counts = Some(Arc::new(Reachable { store, through: connection.clone() }));
        }
        stores.entries = Some(stores.add(connection, backlog));
        stores.attended(tasks)
    }

    pub(crate) fn set_connected(&self, process: ProcessId, connected: bool) {
        for (server, _) in self.namespaces.lock().values() {
            server.set_connected(process, connected);
        }
    }
}

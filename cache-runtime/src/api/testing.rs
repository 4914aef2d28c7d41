//! Runtimes for your own tests (feature `test-util`).
//!
//! They share nothing with other tests, use no Redis, and read tokio's clock, so they follow
//! [`tokio::time::pause`] and [`tokio::time::advance`]. Make them inside the test's tokio runtime.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::runtime::Runtime;
use crate::clock::Clock;
use crate::config::Config;
use crate::flow::Wiring;
use crate::store::memory::MemoryServer;

/// A runtime of its own, with the default settings. Use it with [`Runtime::enter`] or
/// [`Runtime::scope`].
///
/// # Panics
///
/// Outside a tokio runtime, or if two cached functions have one name.
#[must_use]
#[track_caller]
pub fn runtime() -> Runtime {
    runtime_with(Config::default())
}

/// As [`runtime`], with these settings. `redis` and `backup` are not used.
///
/// # Panics
///
/// Outside a tokio runtime, or where [`Runtime::new`] would return an error.
#[must_use]
#[track_caller]
pub fn runtime_with(config: Config) -> Runtime {
    simulate(config, tokio_clock(), None)
}

/// Several runtimes that share an in-memory store, as processes share Redis. Values pass between
/// them serialized, and messages arrive at once.
pub struct Fleet {
    clock: Clock,
    /// One for each namespace.
    servers: Mutex<HashMap<String, Arc<MemoryServer>>>,
}

impl Fleet {
    /// A fleet with no members yet.
    #[must_use]
    pub fn new() -> Self {
        Self { clock: tokio_clock(), servers: Mutex::default() }
    }

    /// Adds a runtime. `redis` and `backup` are not used.
    ///
    /// # Panics
    ///
    /// As [`runtime_with`].
    #[must_use]
    #[track_caller]
    pub fn join(&self, config: Config) -> Runtime {
        let new = || MemoryServer::new(self.clock);
        let server =
            self.servers.lock().entry(config.namespace.clone()).or_insert_with(new).clone();
        simulate(config, self.clock, Some(&server))
    }

    /// Cuts a member off from the store and its messages, as an outage of Redis would.
    pub fn cut_off(&self, member: &Runtime) {
        self.set_connected(member, false);
    }

    /// Ends a member's outage.
    pub fn reconnect(&self, member: &Runtime) {
        self.set_connected(member, true);
    }

    fn set_connected(&self, member: &Runtime, connected: bool) {
        let server = self.servers.lock().get(&member.engine.config.namespace).cloned();
        server.inspect(|server| server.set_connected(member.engine.process, connected));
    }
}

impl Default for Fleet {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Fleet").finish_non_exhaustive()
    }
}

fn tokio_clock() -> Clock {
    Clock::Tokio(tokio::time::Instant::now())
}

#[track_caller]
fn simulate(config: Config, clock: Clock, server: Option<&Arc<MemoryServer>>) -> Runtime {
    match Wiring::simulate(config, clock, server) {
        Ok(engine) => Runtime { engine },
        Err(error) => panic!("{error}"),
    }
}

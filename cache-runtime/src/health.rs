//! A runtime's state, for a readiness probe or a status page.

use crate::guard::OriginHealth;
use crate::load::Engine;

/// See [`Runtime::health`](crate::Runtime::health).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The Redis that the fleet shares.
    pub redis: RedisState,
    /// The second Redis.
    pub backup: RedisState,
    /// Invalidations that Redis has yet to take, or that are to be repeated.
    pub pending_invalidations: usize,
    /// Background reloads that run or wait for a worker.
    pub refreshes: usize,
    /// Each configured origin.
    pub origins: Vec<OriginHealth>,
}

/// Whether a Redis answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedisState {
    /// The configuration names none.
    NotConfigured,
    /// It answers.
    Up,
    /// It does not, and calls go on without it.
    Down,
}

impl Health {
    pub(crate) fn of(engine: &Engine) -> Self {
        let mut states =
            engine.stores.servers_up().map(|up| if up { RedisState::Up } else { RedisState::Down });
        Self {
            redis: states.next().unwrap_or(RedisState::NotConfigured),
            backup: states.next().unwrap_or(RedisState::NotConfigured),
            pending_invalidations: engine.pending_invalidations(),
            refreshes: engine.refreshes(),
            origins: engine.origins.values().map(|origin| origin.health()).collect(),
        }
    }
}

//! A runtime's state, for a readiness probe or a status page.

use serde::Serialize;

use crate::guard::OriginHealth;

/// See [`Runtime::health`](crate::Runtime::health).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// The Redis that the fleet shares.
    pub redis: RedisState,
    /// The second Redis.
    pub backup: RedisState,
    /// Whether calls have run out of time in the last 5 s although a Redis was answering: its link
    /// or the server cannot carry all that is asked of it.
    pub congested: bool,
    /// Invalidations that Redis has yet to take, or that are to be repeated.
    pub pending_invalidations: usize,
    /// How many invalidations have found no room to wait, and have been widened into a `clear`.
    pub widened_invalidations: u64,
    /// Background reloads that run or wait for a worker.
    pub refreshes: usize,
    /// Each configured origin.
    pub origins: Vec<OriginHealth>,
}

/// Whether a Redis answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RedisState {
    /// The configuration names none.
    NotConfigured,
    /// It answers.
    Up,
    /// It does not, and calls go on without it.
    Down,
}

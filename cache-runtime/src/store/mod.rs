//! What a fleet shares: envelopes, leases, fences and invalidations, in Redis or in memory.
//!
//! Each operation takes a slice of keys, in as many round trips as one key would take. It has a
//! result for each key, since a cluster's shards fail one by one.

mod change;
mod entry;
mod markers;
#[cfg(feature = "test-util")]
pub(crate) mod memory;
pub(crate) mod message;
pub(crate) mod names;
pub(crate) mod redis;
pub(crate) mod replies;
pub(crate) mod requests;
pub(crate) mod tokens;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use smallvec::SmallVec;

pub use self::change::{Change, Effect};
pub(crate) use self::change::{Subject, any_tag};
pub(crate) use self::entry::{
    Address, Claim, Claimed, Field, Grant, LONGEST_EXPIRY, Made, Mode, Namesake, ProcessId, Query,
    Read, Seen, Server, Settled, Settlement, Variant, View, Write,
};
use crate::envelope::Stamp;
use crate::error::RedisFault;
use crate::key::Key;
use crate::redis::LinkEvent;

pub(crate) type Pending<'a, T> = BoxFuture<'a, Result<T, RedisFault>>;

/// A result for each item of a slice, in its order.
pub(crate) type Each<T> = SmallVec<[Result<T, RedisFault>; 1]>;

pub(crate) type PendingEach<'a, T> = BoxFuture<'a, Each<T>>;

/// Holds, for each key, the values of its variants, their leases, and one fence.
pub(crate) trait Store: Send + Sync {
    /// Reads values. One that a `clear` or a tag has outdated is not returned.
    fn read<'a>(&'a self, keys: &'a [Query<'a>]) -> PendingEach<'a, Read>;

    /// Asks for the right to fill keys, before their load begins.
    fn claim<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, Claimed>;

    /// Ends loads: writes each result unless it is fenced or outrun, and frees its lease.
    fn settle<'a>(&'a self, loads: &'a [Settlement<'a>]) -> PendingEach<'a, Settled>;

    /// Lets each claim's lease run for `claim.lease` from now, if it still has it. Zero frees it.
    fn renew<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, ()>;

    /// Applies invalidations, and announces them to every process but `sender`.
    fn invalidate<'a>(&'a self, changes: &'a [Change], sender: ProcessId) -> PendingEach<'a, ()>;

    /// The stamp of the subjects' tokens, after making those that are missing and having all last
    /// for `keep_for`. By its return this process has heard each invalidation that came before them,
    /// or has been told of a gap.
    fn mint<'a>(
        &'a self,
        on: Server,
        subjects: &'a [Subject],
        keep_for: Duration,
    ) -> Pending<'a, Stamp>;

    /// The stamp of the subjects' tokens, unless one is missing.
    fn stamp<'a>(&'a self, on: Server, subjects: &'a [Subject]) -> Pending<'a, Option<Stamp>>;

    /// Says that stored values are final, so that they can be copied elsewhere.
    fn stored(&self, _keys: &[(&Address, View)]) {}

    /// Waits until this process has heard all that was announced before now.
    fn catch_up(&self) -> Pending<'_, ()>;

    fn is_up(&self) -> bool;
}

/// One server. Each feature runs its own commands on it.
#[derive(Clone)]
pub(crate) enum Backend {
    Redis(Arc<redis::RedisStore>),
    #[cfg(feature = "test-util")]
    Memory(Arc<memory::MemoryStore>),
}

impl Backend {
    pub(crate) fn store(&self) -> Arc<dyn Store> {
        match self {
            Self::Redis(store) => store.clone(),
            #[cfg(feature = "test-util")]
            Self::Memory(store) => store.clone(),
        }
    }

    #[cfg_attr(not(feature = "test-util"), expect(clippy::unnecessary_wraps))]
    pub(crate) fn link(&self) -> Option<&crate::redis::Link> {
        match self {
            Self::Redis(store) => Some(&store.link),
            #[cfg(feature = "test-util")]
            Self::Memory(_) => None,
        }
    }
}

/// What a feature keeps in memory in place of Redis: for one process, or for an in-memory fleet.
pub(crate) struct InMemory<T> {
    state: Arc<T>,
    /// A member of a fleet reaches the state only while this is up.
    through: Option<Arc<dyn Store>>,
}

impl<T: Send + Sync> InMemory<T> {
    pub(crate) fn alone(state: T) -> Self {
        Self { state: Arc::new(state), through: None }
    }

    pub(crate) fn ask<'a, R>(&'a self, ask: impl FnOnce(&T) -> R + Send + 'a) -> Pending<'a, R> {
        Box::pin(async move {
            let is_reachable = self.through.as_ref().is_none_or(|store| store.is_up());
            is_reachable.then(|| ask(&self.state)).ok_or(RedisFault::Down)
        })
    }
}

/// What a store tells its process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Changed(Change),
    /// A lease that this process waits for has ended.
    Wake {
        function: Arc<str>,
        key: Key,
    },
    /// `cachectl` asks the process to check in.
    RollCall,
    Link(LinkEvent),
}

pub(crate) type Listener = Arc<dyn Fn(Event) + Send + Sync>;

/// The items that `is_picked`, and their places in the slice.
pub(crate) fn pick<T: Clone>(
    items: &[T],
    mut is_picked: impl FnMut(usize, &T) -> bool,
) -> (Vec<usize>, Vec<T>) {
    items.iter().cloned().enumerate().filter(|(place, item)| is_picked(*place, item)).unzip()
}

/// A word that no other process draws. The standard hasher is seeded by the system, whereas
/// `fastrand` can be seeded alike in every process by the application.
pub(crate) fn random_word() -> u64 {
    RandomState::new().hash_one(())
}

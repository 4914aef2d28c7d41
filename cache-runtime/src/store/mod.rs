//! What a fleet shares: values, leases, invalidations and rates, in Redis or in memory.

mod backup;
mod change;
mod entries;
pub(crate) mod filter;
pub(crate) mod hot;
#[cfg(feature = "test-util")]
mod memory;
pub(crate) mod rate;
pub(crate) mod redis;
mod replay;
mod stores;

use std::hash::{BuildHasher, RandomState};

pub(crate) use self::change::{Change, Effect, QUEUE_LIMIT, any_tag};
pub(crate) use self::entries::{
    Address, Claim, Claimed, Entries, Event, Grant, LONGEST_EXPIRY, Lane, Listener, Mode, Offer,
    Offered, ProcessId, Read, Reply, Seen, Server, Settled, Variant, View, Write,
};
#[cfg(feature = "test-util")]
pub(crate) use self::memory::MemoryFleet;
pub(crate) use self::stores::Stores;

/// A word that no other process draws. The standard hasher is seeded by the system, whereas
/// `fastrand` can be seeded alike in every process by the application.
pub(crate) fn random_word() -> u64 {
    RandomState::new().hash_one(())
}

//! Making sure that an invalidation wins.
//!
//! In a process, [`order`] says whether a value predates one, and [`floors`] reach the values that
//! carry its tag or depend on its subject. The [`Invalidator`] applies each here
//! and sends it, now or at the end of a [`Transaction`]; [`Replaying`] sends it again when a server
//! did not take it, or may have lost it.

mod backlog;
mod dependencies;
mod floors;
mod invalidator;
mod order;
mod queue;
mod replay;
mod sending;
mod transaction;

pub(crate) use self::backlog::Backlog;
pub(crate) use self::dependencies::{Dependencies, Dependency, DependencySet, MOST_DEPENDENCIES};
pub(crate) use self::floors::{CheckedAt, Floors, TagFloors, Watch};
pub(crate) use self::invalidator::{Invalidator, Reach};
pub(crate) use self::order::{Floor, Tick, Ticker, any_above};
pub(crate) use self::queue::Overflow;
pub(crate) use self::replay::{Follower, Replaying};
pub(crate) use self::transaction::Transaction;

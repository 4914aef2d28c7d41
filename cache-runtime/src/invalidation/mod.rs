//! Making sure that an invalidation wins.
//!
//! In a process, [`order`] says whether a value predates one. The [`Invalidator`] applies each here
//! and sends it, now or at the end of a [`Transaction`]; [`Replaying`] sends it again when a server
//! did not take it, or may have lost it.

mod backlog;
mod invalidator;
mod order;
mod queue;
mod replay;
mod tags;
mod transaction;
mod watch;

pub(crate) use self::backlog::Backlog;
pub(crate) use self::invalidator::{Invalidator, Reach};
pub(crate) use self::order::{Floor, Tick, Ticker, any_above};
pub(crate) use self::queue::Overflow;
pub(crate) use self::replay::{Follower, Replaying};
pub(crate) use self::tags::{TagFloors, Tags};
pub(crate) use self::transaction::Transaction;
pub(crate) use self::watch::{Watch, Watches};

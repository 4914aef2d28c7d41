//! The interface of a store of shared values: Redis, the in-memory fleet, and their wrappers.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::redis::layout::Names;
use super::{Change, Effect};
use crate::clock::{Moment, ServerTime};
use crate::envelope::{Envelope, Revision, Stamp};
use crate::error::RedisFault;
use crate::key::Key;

/// The longest expiry of any key. What is meant to last has it renewed while it is in use.
pub(crate) const LONGEST_EXPIRY: Duration = Duration::from_hours(30 * 24);

pub(crate) type Reply<'a, T> = BoxFuture<'a, Result<T, RedisFault>>;

/// Holds, for each key, the values of its variants, their leases, and one fence.
pub(crate) trait Entries: Send + Sync {
    /// Reads a value. One that a `clear` or a tag has outdated is not returned.
    fn read<'a>(&'a self, at: &'a Address, lane: Lane) -> Reply<'a, Read>;

    /// Asks for the right to fill a key, before its load begins.
    fn claim<'a>(&'a self, at: &'a Address, claim: Claim) -> Reply<'a, Claimed>;

    /// Ends a load: writes its result unless it is fenced or outrun, and frees its lease.
    fn settle<'a>(&'a self, at: &'a Address, grant: &'a Grant, write: Write) -> Reply<'a, Settled>;

    /// Lets a claim's lease run for `claim.lease` from now, if it still has it. Zero frees it.
    fn renew<'a>(&'a self, at: &'a Address, claim: Claim) -> Reply<'a, ()>;

    /// Stores values that no load made, each unless its key is fresh or leased. Nothing fences them.
    fn offer(&self, offers: Vec<Offer>) -> Reply<'_, Vec<Offered>>;

    /// Applies an invalidation, and announces it to every process but `sender`.
    fn apply<'a>(&'a self, change: &'a Change, sender: ProcessId) -> Reply<'a, ()>;

    /// Says that a stored value is final, so that it can be copied elsewhere.
    fn stored(&self, _at: &Address, _view: View) {}

    fn is_up(&self) -> bool;
}

/// One version and instantiation of a function.
pub(crate) struct Variant {
    pub(crate) function: Arc<str>,
    /// Tells it from the function's other variants.
    pub(crate) id: String,
    /// Whether each read renews the key's expiry.
    pub(crate) lasting: bool,
    /// The longest that any of its values is of use past its freshness.
    pub(crate) grace: Duration,
    /// Made at its first use in Redis. A runtime has one namespace, also with a backup.
    pub(crate) names: OnceLock<Names>,
}

#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) variant: Arc<Variant>,
    pub(crate) key: Key,
    pub(crate) tags: Vec<Key>,
}

impl Address {
    /// The changes that drop this value among others. Each has a token.
    pub(crate) fn wide_changes(&self) -> impl Iterator<Item = Change> {
        let tags = self.tags.iter().cloned().map(Change::Tag);
        tags.chain([Change::Clear(self.variant.function.clone())])
    }

    /// Every change that invalidates this value and keeps none.
    pub(crate) fn covering_changes(&self) -> impl Iterator<Item = Change> {
        let function = || self.variant.function.clone();
        let own = |effect| Change::Key { function: function(), key: self.key.clone(), effect };
        [own(Effect::Drop), own(Effect::Expire), Change::Overflow(function())]
            .into_iter()
            .chain(self.wide_changes())
    }
}

#[derive(Clone)]
pub(crate) struct Offer {
    pub(crate) at: Address,
    pub(crate) envelope: Envelope,
    pub(crate) keep_for: Duration,
}

/// Whether an offer was stored.
pub(crate) type Offered = Result<bool, RedisFault>;

/// Builds that disagree about a type's fields share a variant. One that cannot decode the fresh
/// value in the main lane uses the spare one, so that neither keeps overwriting the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    #[default]
    Main,
    Spare,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Server {
    #[default]
    Primary,
    Backup,
}

/// A random name for one runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ProcessId(pub(crate) u64);

impl ProcessId {
    /// The sender of an announcement that everyone must hear, its author too.
    pub(crate) const NOBODY: Self = Self(0);
}

pub(crate) struct Read {
    pub(crate) envelope: Option<Envelope>,
    pub(crate) view: View,
}

/// What a read saw, for the claim that follows it. The default has seen nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct View {
    pub(crate) server: Server,
    pub(crate) lane: Lane,
    pub(crate) seen: Seen,
    /// `None` while a token is missing.
    pub(crate) stamp: Option<Stamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Seen {
    #[default]
    Nothing,
    Revision(Revision),
    Garbage,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub(crate) view: View,
    pub(crate) process: ProcessId,
    /// Tells the process's claims apart.
    pub(crate) number: u64,
    pub(crate) mode: Mode,
    pub(crate) lease: Duration,
    /// How long the fence must last without a renewal.
    pub(crate) fence_for: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Take the lease, unless another process has it or the value has changed since the read.
    Exclusive,
    /// Always granted, without the lease.
    Beside,
}

pub(crate) enum Claimed {
    Granted(Grant),
    /// Another process is loading. It wakes this one, or its lease runs out in this time.
    Held(Duration),
    /// A value has been stored since the read.
    Changed,
}

/// The right to fill a key, until an invalidation moves its fence.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    pub(crate) claim: Claim,
    pub(crate) fence: u64,
    pub(crate) revision: Revision,
    pub(crate) stamp: Stamp,
    pub(crate) time: ServerTime,
}

pub(crate) enum Write {
    Fill {
        envelope: Envelope,
        keep_for: Duration,
    },
    /// The load gave a value that is not to be shared, so the old one must go.
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Settled {
    /// Nothing has invalidated the load, and the write is done.
    Accepted,
    /// Nothing has invalidated the load, but a later one has stored its value.
    Outrun,
    Fenced,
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
    /// Announcements may have been missed.
    Gap,
    /// Everything announced before this moment has been delivered.
    HeardUpTo(Moment),
    Down,
    Up,
    /// Acknowledged writes may have been lost.
    MasterChanged,
    /// The server may have gone back to a snapshot of any age. `MasterChanged` follows.
    Restarted,
}

pub(crate) type Listener = Arc<dyn Fn(Event) + Send + Sync>;

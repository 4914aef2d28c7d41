//! What is said to a store about one entry, and what it answers.

use std::sync::Arc;
use std::time::Duration;

use super::change::{Change, Effect};
use crate::clock::ServerTime;
use crate::envelope::{Envelope, Revision, Stamp};
use crate::key::Key;

/// The longest expiry of any key. What is meant to last has it renewed while it is in use.
pub(crate) const LONGEST_EXPIRY: Duration = Duration::from_hours(30 * 24);

/// One version and instantiation of a function.
pub(crate) struct Variant {
    pub(crate) function: Arc<str>,
    /// The function's place in the registry.
    pub(crate) index: usize,
    /// Tells it from the function's other variants.
    pub(crate) id: String,
    /// Whether each read renews the key's expiry.
    pub(crate) lasting: bool,
    /// The longest that any of its values is of use past its freshness.
    pub(crate) grace: Duration,
}

#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) variant: Arc<Variant>,
    pub(crate) key: Key,
    pub(crate) tags: Vec<Key>,
}

impl Address {
    /// An invalidation of this key.
    pub(crate) fn change(&self, effect: Effect) -> Change {
        Change::Key { function: self.variant.function.clone(), key: self.key.clone(), effect }
    }

    /// The changes that drop this value among others. Each has a token.
    pub(crate) fn wide_changes(&self) -> impl Iterator<Item = Change> {
        let tags = self.tags.iter().cloned().map(Change::Tag);
        tags.chain([Change::Clear(self.variant.function.clone())])
    }

    /// Every change that invalidates this value and keeps none.
    pub(crate) fn covering_changes(&self) -> impl Iterator<Item = Change> {
        let overflow = Change::Overflow(self.variant.function.clone());
        [self.change(Effect::Drop), self.change(Effect::Expire), overflow]
            .into_iter()
            .chain(self.wide_changes())
    }
}

/// Builds that disagree about a type's fields share a variant. One that cannot decode the fresh
/// value in the main field uses the spare one, so that neither keeps overwriting the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Field {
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
    pub(crate) field: Field,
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
    /// Take the lease, unless another process has it or the value has changed since the read. A
    /// key whose last value could not be shared has no lease: waiting for it would gain nothing.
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

/// The end of one key's load.
#[derive(Clone, Copy)]
pub(crate) struct Settlement<'a> {
    pub(crate) at: &'a Address,
    pub(crate) grant: &'a Grant,
    pub(crate) write: &'a Write,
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

//! What is said to a store about one entry, and what it answers.

use std::sync::Arc;
use std::time::Duration;

use super::change::{Change, Effect, Subject};
use crate::clock::ServerTime;
use crate::envelope::{Envelope, Revision, Stamp, StampInputs};
use crate::key::Key;

/// The longest expiry of any key. What is meant to last has it renewed while it is in use.
pub(crate) const LONGEST_EXPIRY: Duration = Duration::from_secs(30 * 24 * 60 * 60);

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
    pub(crate) namesake: Option<Namesake>,
}

impl Address {
    /// An invalidation of this key.
    pub(crate) fn change(&self, effect: Effect) -> Change {
        Change::Key { function: self.variant.function.clone(), key: self.key.clone(), effect }
    }

    /// Those whose tokens make up its stamp.
    pub(crate) fn wide_subjects(&self) -> impl Iterator<Item = Subject> {
        let tags = self.tags.iter().cloned().map(Subject::Tag);
        tags.chain([Subject::Function(self.variant.function.clone())])
    }

    /// The entry and its function.
    pub(crate) fn untagged_subjects(&self) -> [Subject; 2] {
        let function = || self.variant.function.clone();
        [
            Subject::Entry { function: function(), key: self.key.clone() },
            Subject::Function(function()),
        ]
    }

    /// All through which its value can be invalidated, but for the value's dependencies.
    pub(crate) fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.tags.iter().cloned().map(Subject::Tag).chain(self.untagged_subjects())
    }

    pub(crate) fn is(&self, subject: &Subject) -> bool {
        matches!(subject, Subject::Entry { function, key } if *key == self.key && *function == self.variant.function)
    }

    /// Its stamp, given that of its tokens. A namesake's value is then a miss, like an outdated one.
    pub(crate) fn stamp(&self, tokens: Stamp) -> Stamp {
        Stamp(tokens.0.wrapping_add(self.stamp_inputs().addend))
    }

    pub(crate) fn stamp_inputs(&self) -> StampInputs<'_> {
        StampInputs { tags: &self.tags, addend: self.namesake.map_or(0, |it| it.digest) }
    }
}

/// Tells apart arguments that have one written key.
#[derive(Clone, Copy)]
pub(crate) struct Namesake {
    /// Picks the hash field. There are few, so that no flood of namesakes can swell one hash.
    pub(crate) slot: u8,
    digest: u64,
}

impl Namesake {
    /// The function's name and the written key salt the digest.
    pub(crate) fn new(function: &str, identity: &Key) -> Self {
        let mut bytes = function.as_bytes().to_vec();
        identity.write_wire(&mut bytes);
        let [slot, digest @ ..] =
            *blake3::hash(&bytes).as_bytes().first_chunk::<9>().expect("32 bytes");
        Self { slot, digest: u64::from_le_bytes(digest) }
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

/// What a read asks about one key.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub(crate) at: &'a Address,
    pub(crate) field: Field,
    /// A store may grant this at once if it has nothing under the key. Its stamp is a guess.
    pub(crate) claim: Option<&'a Claim>,
}

impl<'a> Query<'a> {
    pub(crate) fn new(at: &'a Address, field: Field) -> Self {
        Self { at, field, claim: None }
    }
}

pub(crate) struct Read {
    pub(crate) envelope: Option<Envelope>,
    pub(crate) view: View,
    /// For the query's claim.
    pub(crate) grant: Option<Grant>,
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
    /// Random. It tells the claim from all others.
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
    pub(crate) fence: u64,
    pub(crate) made: Made,
    pub(crate) revision: Revision,
    pub(crate) stamp: Stamp,
    pub(crate) time: ServerTime,
}

/// What a claim has made. If nothing else comes to rely on its fence, that goes with its load.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Made {
    Nothing,
    Fence,
    /// The key, with its fence.
    Key,
}

/// The end of one key's load.
#[derive(Clone, Copy)]
pub(crate) struct Settlement<'a> {
    pub(crate) at: &'a Address,
    pub(crate) claim: &'a Claim,
    pub(crate) grant: &'a Grant,
    pub(crate) write: &'a Write,
    /// If [`Effect::KeepOnly`] is to follow, a store may apply and announce that in the same step.
    pub(crate) replaces: bool,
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
    /// As `Accepted`, and the store has taken the [`Effect::KeepOnly`] too.
    Replaced,
    /// Nothing has invalidated the load, but a later one has stored its value.
    Outrun,
    Fenced,
}

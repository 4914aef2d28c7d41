//! The ways in which cached values are invalidated.

use std::sync::Arc;

use crate::envelope::Revision;
use crate::key::Key;

/// One invalidation. Applying it twice is harmless.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub enum Change {
    /// Concerns one key of a function, in every version and instantiation.
    Key { function: Arc<str>, key: Key, effect: Effect },
    /// Drops every value that carries the tag.
    Tag(Key),
    /// Drops every value of the function.
    Clear(Arc<str>),
    /// Stands for keys that a full queue has forgotten: a `Clear` that also drops the filter.
    Overflow(Arc<str>),
}

/// What becomes of a key's values. Its loads in flight are fenced in every case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub enum Effect {
    Drop,
    Expire,
    /// `set` and `refresh` have stored this revision: drop every other.
    KeepOnly(Revision),
}

/// What an invalidation names, and so what a value can depend on. Each has a token in the store.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Entry { function: Arc<str>, key: Key },
    Tag(Key),
    Function(Arc<str>),
}

impl Subject {
    /// Every change that names it and keeps no value.
    pub(crate) fn changes(self) -> Vec<Change> {
        match self {
            Self::Entry { function, key } => {
                let change =
                    |effect| Change::Key { function: function.clone(), key: key.clone(), effect };
                vec![change(Effect::Drop), change(Effect::Expire)]
            }
            Self::Tag(tag) => vec![Change::Tag(tag)],
            Self::Function(name) => vec![Change::Clear(name.clone()), Change::Overflow(name)],
        }
    }
}

/// The tag that every tagged value carries too.
pub(crate) fn any_tag() -> Key {
    Key::from_words(&[])
}

impl Change {
    pub(crate) fn subject(&self) -> Subject {
        match self {
            Self::Key { function, key, .. } => {
                Subject::Entry { function: function.clone(), key: key.clone() }
            }
            Self::Tag(tag) => Subject::Tag(tag.clone()),
            Self::Clear(function) | Self::Overflow(function) => Subject::Function(function.clone()),
        }
    }

    /// A change that covers this one, out of a set that grows only with the number of functions.
    pub(crate) fn widened(&self) -> Self {
        match self {
            Self::Key { function, .. } => Self::Overflow(function.clone()),
            Self::Clear(_) | Self::Overflow(_) => self.clone(),
            Self::Tag(_) => Self::Tag(any_tag()),
        }
    }

    /// Whether it stands for changes that a full queue has forgotten.
    pub(crate) fn is_widened(&self) -> bool {
        matches!(self, Self::Overflow(_)) || matches!(self, Self::Tag(tag) if *tag == any_tag())
    }

    /// This change, keeping no value: for when that value may itself be out of date.
    pub(crate) fn keeping_nothing(mut self) -> Self {
        if let Self::Key { effect: effect @ Effect::KeepOnly(_), .. } = &mut self {
            *effect = Effect::Drop;
        }
        self
    }
}

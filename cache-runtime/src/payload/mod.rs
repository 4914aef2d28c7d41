//! A value as it is stored: `MessagePack` with field names, and a checksum of its shape.
//!
//! Serde forgives much: it skips unknown fields, fills in missing ones and narrows numbers. So a
//! decoded value counts only if serializing it again gives the checksum that was stored with it.

mod codec;
mod compare;
mod debug_text;
mod packing;
mod reader;
mod shape;
mod survey;
#[cfg(test)]
mod tests;

use std::fmt;

pub use self::codec::{Codec, Holds};
pub use self::compare::Checks;
pub(crate) use self::packing::{Packing, Sizes};
use self::survey::MAX_DEPTH;
use crate::invalidation::MOST_DEPENDENCIES;

/// An encoded value.
#[derive(Clone)]
pub(crate) struct Payload {
    pub(crate) bytes: Vec<u8>,
    pub(crate) shape: u64,
    pub(crate) packing: Packing,
}

impl fmt::Debug for Payload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Payload").field("len", &self.bytes.len()).finish_non_exhaustive()
    }
}

/// Why a value has to stay in its process. It may name a field, but never quotes a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unshareable {
    #[error("it cannot be serialized")]
    Unserializable,
    #[error("it is larger than `max_value_bytes`")]
    TooLarge,
    #[error("it is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("serde does not return it unchanged{}", .0.as_ref().map(|field| format!(", at `{field}`")).unwrap_or_default())]
    ChangedBySerde(Option<String>),
    #[error("serde leaves out `{0}`, and no `PartialEq` says that it does not matter")]
    LeftOut(String),
    #[error("it depends on more than {MOST_DEPENDENCIES} entries and tags")]
    TooManyDependencies,
}

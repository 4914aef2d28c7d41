//! A value as it is stored: `MessagePack` with field names, and a checksum of its shape.
//!
//! Serde forgives much: it skips unknown fields, fills in missing ones and narrows numbers. So a
//! decoded value counts only if serializing it again gives the checksum that was stored with it.

mod compare;
mod limit;
mod shape;
#[cfg(test)]
mod tests;

use std::fmt;
use std::panic::catch_unwind;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use compare::{same_by_debug, same_by_eq};

/// An encoded value.
#[derive(Clone)]
pub struct Payload {
    pub(crate) bytes: Vec<u8>,
    pub(crate) shape: u64,
}

impl fmt::Debug for Payload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Payload").field("len", &self.bytes.len()).finish_non_exhaustive()
    }
}

/// Why a value has to stay in its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unshareable {
    /// Its `Serialize` failed. The message is dropped, since it may quote the value.
    #[error("the value could not be serialized")]
    Unserializable,
    /// It does not come back from serde as it went in.
    #[error("serde does not return the value unchanged")]
    ChangedBySerde,
}

/// Encodes a value for other processes.
///
/// # Errors
/// When the value's `Serialize` fails.
pub fn encode<V: Serialize>(value: &V) -> Result<Payload, Unshareable> {
    let mut bytes = Vec::with_capacity(128);
    // `flatten` and `untagged` always read the human-readable forms, so those are written.
    let mut serializer =
        rmp_serde::Serializer::new(&mut bytes).with_struct_map().with_human_readable();
    value.serialize(&mut serializer).map_err(|_| Unshareable::Unserializable)?;
    let shape = shape::of(value, bytes.len()).ok_or(Unshareable::Unserializable)?;
    Ok(Payload { bytes, shape })
}

/// The value, if this build's `V` reads all that was written and adds nothing.
///
/// Damaged bytes are for the envelope's checksum to find; here they only must do no harm.
#[must_use]
pub fn decode<V: Serialize + DeserializeOwned>(bytes: &[u8], shape: u64) -> Option<V> {
    // A hand-written `Deserialize` may panic on what another build wrote.
    catch_unwind(|| {
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
        let value = V::deserialize(limit::Limited::new(&mut deserializer, bytes.len())).ok()?;
        (shape::of(&value, bytes.len())? == shape).then_some(value)
    })
    .ok()?
}

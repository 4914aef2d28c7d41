//! Turns values of one type into payloads and back, exactly or not at all.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::compare::Checks;
use super::packing::{Packing, Sizes, compress};
use super::reader::Reader;
use super::survey::{MAX_DEPTH, SHALLOW, Survey};
use super::{Payload, Unshareable, shape};
use crate::function::{AnyValue, Value, typed};

/// Room for [`MAX_DEPTH`] levels of large structs. Only what is used becomes memory.
const DEEP_STACK: usize = 64 << 20;

/// A value that holds a `T`, unless it is `None`. Only the `T` is serialized.
pub trait Holds<T>: From<T> {
    fn null() -> Option<Self>;
    fn content(&self) -> Option<&T>;
}

impl<T> Holds<T> for Option<T> {
    fn null() -> Option<Self> {
        Some(None)
    }

    fn content(&self) -> Option<&T> {
        self.as_ref()
    }
}

impl<T> Holds<T> for T {
    fn null() -> Option<Self> {
        None
    }

    fn content(&self) -> Option<&T> {
        Some(self)
    }
}

/// The functions that depend on the type, and the checks on what they do.
#[derive(Clone, Copy)]
pub struct Codec {
    encode: fn(&AnyValue, &mut Vec<u8>) -> Option<()>,
    shape: fn(&AnyValue, usize) -> Option<u64>,
    decode: fn(&mut Reader<'_>) -> Option<Value>,
    checks: Checks,
}

impl Codec {
    pub(crate) fn of<V, T>() -> Self
    where
        V: Holds<T> + Send + Sync + 'static,
        T: Serialize + DeserializeOwned,
    {
        Self {
            encode: |value, bytes| {
                // `flatten` and `untagged` always read the human-readable forms, so those are written.
                let serializer = rmp_serde::Serializer::new(bytes);
                let mut serializer = serializer.with_struct_map().with_human_readable();
                typed::<V>(value).content()?.serialize(&mut serializer).ok()
            },
            shape: |value, length| shape::of(typed::<V>(value).content()?, length),
            decode: |reader| Some(Arc::new(V::from(T::deserialize(reader).ok()?))),
            checks: Checks::NONE,
        }
    }

    pub(crate) fn checked_by(self, checks: Checks) -> Self {
        Self { checks, ..self }
    }

    /// The payload for a value, if that gives the value back.
    pub(crate) fn seal(&self, value: &AnyValue, sizes: Sizes) -> Result<Payload, Unshareable> {
        let mut bytes = Vec::with_capacity(512);
        // The error's own message is dropped, since it may quote the value.
        (self.encode)(value, &mut bytes).ok_or(Unshareable::Unserializable)?;
        let compressed = compress(&bytes, sizes)?;
        let (decoded, shape, survey) = self.decode(&bytes)?;
        self.checks.compare(value, &*decoded)?;
        if (self.shape)(value, bytes.len()) != Some(shape) {
            return Err(Unshareable::ChangedBySerde(None));
        }
        let shape = self.with_layout(shape, &*decoded, &survey);
        Ok(match compressed {
            Some(bytes) => Payload { bytes, shape, packing: Packing::Lz4 },
            None => Payload { bytes, shape, packing: Packing::Plain },
        })
    }

    /// The value, if this build's type reads all that was written and adds nothing.
    ///
    /// Damaged bytes are for the envelope's checksum to find; here they only must do no harm.
    pub(crate) fn open(&self, payload: &Payload) -> Option<Value> {
        let (value, shape, survey) = payload.unpack(|bytes| self.decode(bytes).ok())?;
        // Format 1 has the shape alone.
        let is_exact =
            payload.shape == shape || payload.shape == self.with_layout(shape, &*value, &survey);
        is_exact.then_some(value)
    }

    /// The value and its shape. One that is too deep for the caller's stack gets a thread for this.
    fn decode(&self, bytes: &[u8]) -> Result<(Value, u64, Survey), Unshareable> {
        match self.decode_within(bytes, SHALLOW) {
            Err(Unshareable::TooDeep) => std::thread::scope(|scope| {
                let thread = std::thread::Builder::new().stack_size(DEEP_STACK);
                let deep = thread.spawn_scoped(scope, || self.decode_within(bytes, MAX_DEPTH));
                deep.ok().and_then(|it| it.join().ok()).unwrap_or(Err(Unshareable::TooDeep))
            }),
            decoded => decoded,
        }
    }

    fn decode_within(
        &self,
        bytes: &[u8],
        levels: u32,
    ) -> Result<(Value, u64, Survey), Unshareable> {
        let survey = Survey::default();
        let decode = || {
            let value = (self.decode)(&mut Reader::new(bytes, levels, &survey))?;
            (self.shape)(&*value, bytes.len()).map(|shape| (value, shape))
        };
        // A hand-written `Deserialize` may panic on what another build wrote.
        match catch_unwind(AssertUnwindSafe(decode)) {
            Ok(Some((value, shape))) => Ok((value, shape, survey)),
            _ if survey.is_too_deep() => Err(Unshareable::TooDeep),
            _ => Err(Unshareable::ChangedBySerde(None)),
        }
    }

    /// Adds what shows a new field that serde does not mention: one that it skips, or one that is
    /// omitted beside a `flatten`.
    fn with_layout(&self, shape: u64, value: &AnyValue, survey: &Survey) -> u64 {
        let fields = if survey.has_flatten() { self.checks.field_digest(value) } else { 0 };
        shape::pair(shape, survey.struct_sizes().wrapping_add(fields))
    }
}

//! A stored value as JSON.

use rmpv::Value;
use serde::{Serialize, Serializer};

/// Twice the levels that a shared value can have, since the reader counts two for each.
const MOST_DEPTH: usize = 1_100;

/// It serializes with its fields in their order.
pub struct Decoded(Value);

impl Decoded {
    /// `None` unless `bytes` are one value of `MessagePack`.
    pub fn new(mut bytes: &[u8]) -> Option<Self> {
        let value = rmpv::decode::read_value_with_max_depth(&mut bytes, MOST_DEPTH).ok()?;
        bytes.is_empty().then_some(Self(value))
    }

    pub const NULL: Self = Self(Value::Nil);
}

impl Serialize for Decoded {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        AsJson(&self.0).serialize(to)
    }
}

struct AsJson<'a>(&'a Value);

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Nil => to.serialize_unit(),
            Value::Boolean(truth) => truth.serialize(to),
            Value::Integer(it) => {
                it.as_i64().map(i128::from).or(it.as_u64().map(i128::from)).serialize(to)
            }
            Value::F32(number) if number.is_finite() => number.serialize(to),
            Value::F64(number) if number.is_finite() => number.serialize(to),
            Value::F32(_) | Value::F64(_) => to.collect_str(self.0),
            Value::String(text) => String::from_utf8_lossy(text.as_bytes()).serialize(to),
            Value::Binary(bytes) | Value::Ext(_, bytes) => bytes.serialize(to),
            Value::Array(members) => to.collect_seq(members.iter().map(AsJson)),
            Value::Map(entries) => {
                to.collect_map(entries.iter().map(|(name, value)| (AsName(name), AsJson(value))))
            }
        }
    }
}

/// JSON's names are text.
struct AsName<'a>(&'a Value);

impl Serialize for AsName<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(_) => AsJson(self.0).serialize(to),
            other => to.collect_str(other),
        }
    }
}

//! Reads what `rmp-serde` has written, within bounds, and notes the structs that it meets.
//!
//! `rmp-serde`'s own depth limit does not count enums, options or newtypes, and it passes on any
//! length that a collection claims. It also checks each field's name as text, which is slow;
//! here a name is only compared with the one that is expected.

use std::fmt::Display;

use rmp::Marker::{
    self, Array16, Array32, Bin8, Bin16, Bin32, Ext8, Ext16, Ext32, FixArray, FixExt1, FixExt2,
    FixExt4, FixExt8, FixExt16, FixMap, FixStr, Map16, Map32, Str8, Str16, Str32,
};
use rmp_serde::MSGPACK_EXT_STRUCT_NAME;
use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer};
use serde::de::{
    self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor,
};
use serde::forward_to_deserialize_any;

use super::survey::Survey;

/// It has no message, since that may quote the value.
#[derive(Debug, thiserror::Error)]
#[error("the bytes are not a value of this type")]
pub(super) struct Unreadable;

impl de::Error for Unreadable {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

type Read<T> = Result<T, Unreadable>;
type Names = &'static [&'static str];

pub(super) struct Reader<'de> {
    rest: &'de [u8],
    levels_left: u32,
    survey: &'de Survey,
}

impl<'de> Reader<'de> {
    pub(super) fn new(bytes: &'de [u8], levels: u32, survey: &'de Survey) -> Self {
        Self { rest: bytes, levels_left: levels, survey }
    }

    #[inline]
    fn peek(&self) -> Read<Marker> {
        self.rest.first().map(|&byte| Marker::from_u8(byte)).ok_or(Unreadable)
    }

    #[inline]
    fn take(&mut self, length: usize) -> Read<&'de [u8]> {
        self.rest.split_off(..length).ok_or(Unreadable)
    }

    /// Takes a marker, and the `N` bytes after it.
    #[inline]
    fn header<const N: usize>(&mut self) -> Read<[u8; N]> {
        self.take(1 + N)?.last_chunk().copied().ok_or(Unreadable)
    }

    /// Takes the header of a string, a collection or another value that has a length.
    #[inline]
    fn length(&mut self, marker: Marker) -> Read<usize> {
        Ok(match marker {
            FixStr(length) | FixArray(length) | FixMap(length) => {
                self.take(1).and(Ok(length))?.into()
            }
            Str8 | Bin8 | Ext8 => u8::from_be_bytes(self.header()?).into(),
            Str16 | Bin16 | Ext16 | Array16 | Map16 => u16::from_be_bytes(self.header()?).into(),
            Str32 | Bin32 | Ext32 | Array32 | Map32 => u32::from_be_bytes(self.header()?) as usize,
            _ => return Err(Unreadable),
        })
    }

    /// Takes a string or bytes.
    #[inline]
    fn bytes(&mut self, marker: Marker) -> Read<&'de [u8]> {
        let length = self.length(marker)?;
        self.take(length)
    }

    /// Takes an extension, and leaves it to `rmp-serde`, whose own convention that is.
    #[cold]
    fn extension<V: Visitor<'de>>(&mut self, marker: Marker, visitor: V) -> Read<V::Value> {
        let start = self.rest;
        let length = match marker.to_u8().checked_sub(FixExt1.to_u8()) {
            Some(power @ 0..=4) => 2 + (1 << power),
            _ => self.length(marker)?.saturating_add(1),
        };
        self.take(length)?;
        let mut leaf = rmp_serde::Deserializer::from_read_ref(start);
        leaf.deserialize_newtype_struct(MSGPACK_EXT_STRUCT_NAME, visitor).map_err(|_| Unreadable)
    }

    #[inline]
    fn deeper<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        let Some(left) = self.levels_left.checked_sub(1) else {
            self.survey.note_too_deep();
            return Err(Unreadable);
        };
        self.levels_left = left;
        let value = read(self);
        self.levels_left = left + 1;
        value
    }

    #[inline]
    fn members<T>(
        &mut self,
        marker: Marker,
        names: Names,
        visit: impl FnOnce(&mut Members<'_, 'de>) -> Read<T>,
    ) -> Read<T> {
        let left = self.length(marker)?;
        self.deeper(|reader| {
            let mut members = Members { reader, left, names };
            let value = visit(&mut members)?;
            if members.left == 0 { Ok(value) } else { Err(Unreadable) }
        })
    }

    #[inline]
    fn text<V: Visitor<'de>>(&mut self, marker: Marker, visitor: V) -> Read<V::Value> {
        visitor.visit_borrowed_str(str::from_utf8(self.bytes(marker)?).map_err(|_| Unreadable)?)
    }

    #[inline]
    fn scalar<V: Visitor<'de>>(&mut self, visitor: V) -> Read<V::Value> {
        match self.peek()? {
            Marker::Null => self.take(1).and_then(|_| visitor.visit_unit()),
            truth @ (Marker::True | Marker::False) => {
                self.take(1).and_then(|_| visitor.visit_bool(truth == Marker::True))
            }
            Marker::FixPos(number) => self.take(1).and_then(|_| visitor.visit_u8(number)),
            Marker::FixNeg(number) => self.take(1).and_then(|_| visitor.visit_i8(number)),
            Marker::U8 => visitor.visit_u8(u8::from_be_bytes(self.header()?)),
            Marker::U16 => visitor.visit_u16(u16::from_be_bytes(self.header()?)),
            Marker::U32 => visitor.visit_u32(u32::from_be_bytes(self.header()?)),
            Marker::U64 => visitor.visit_u64(u64::from_be_bytes(self.header()?)),
            Marker::I8 => visitor.visit_i8(i8::from_be_bytes(self.header()?)),
            Marker::I16 => visitor.visit_i16(i16::from_be_bytes(self.header()?)),
            Marker::I32 => visitor.visit_i32(i32::from_be_bytes(self.header()?)),
            Marker::I64 => visitor.visit_i64(i64::from_be_bytes(self.header()?)),
            Marker::F32 => visitor.visit_f32(f32::from_be_bytes(self.header()?)),
            Marker::F64 => visitor.visit_f64(f64::from_be_bytes(self.header()?)),
            _ => Err(Unreadable),
        }
    }

    /// Takes a 128-bit integer, unless a smaller one is next.
    fn wide(&mut self) -> Option<[u8; 16]> {
        let (bytes, rest) = self.rest.strip_prefix(&[Bin8.to_u8(), 16])?.split_first_chunk()?;
        self.rest = rest;
        Some(*bytes)
    }
}

macro_rules! scalars {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            self.scalar(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = Unreadable;

    forward_to_deserialize_any! { char bytes byte_buf unit identifier ignored_any }

    scalars! {
        deserialize_bool deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.peek()? {
            it @ (FixStr(_) | Str8 | Str16 | Str32) => self.text(it, visitor),
            it @ (FixArray(_) | Array16 | Array32) => {
                self.members(it, &[], |it| visitor.visit_seq(it))
            }
            it @ (FixMap(_) | Map16 | Map32) => self.members(it, &[], |it| visitor.visit_map(it)),
            it @ (Bin8 | Bin16 | Bin32) => visitor.visit_borrowed_bytes(self.bytes(it)?),
            it @ (FixExt1 | FixExt2 | FixExt4 | FixExt8 | FixExt16 | Ext8 | Ext16 | Ext32) => {
                self.extension(it, visitor)
            }
            _ => self.scalar(visitor),
        }
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.wide() {
            Some(bytes) => visitor.visit_i128(i128::from_be_bytes(bytes)),
            None => self.scalar(visitor),
        }
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.wide() {
            Some(bytes) => visitor.visit_u128(u128::from_be_bytes(bytes)),
            None => self.scalar(visitor),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.peek()? {
            it @ (FixStr(_) | Str8) => self.text(it, visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.deserialize_str(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        if self.peek()? == Marker::Null {
            self.take(1).and_then(|_| visitor.visit_none())
        } else {
            self.deeper(|reader| visitor.visit_some(reader))
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Read<V::Value> {
        match self.peek()? {
            FixArray(0) => self.take(1).and_then(|_| visitor.visit_unit()),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Read<V::Value> {
        if name == MSGPACK_EXT_STRUCT_NAME {
            return self.deserialize_any(visitor);
        }
        self.deeper(|reader| visitor.visit_newtype_struct(reader))
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.peek()? {
            it @ (Bin8 | Bin16 | Bin32) => {
                visitor.visit_seq(SeqDeserializer::new(self.bytes(it)?.iter().copied()))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Read<V::Value> {
        self.deserialize_seq(visitor)
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Read<V::Value> {
        self.deserialize_seq(visitor)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        // A derived visitor asks for a map only if its struct has a `flatten`.
        if std::any::type_name::<V>().contains("::deserialize::__Visitor") {
            self.survey.add_flattening::<V::Value>();
        }
        self.deserialize_any(visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: Names,
        visitor: V,
    ) -> Read<V::Value> {
        self.survey.add_struct::<V::Value>();
        self.struct_variant(fields, visitor)
    }

    /// A variant is its name, or a map from that to its content.
    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: Names,
        visitor: V,
    ) -> Read<V::Value> {
        match self.peek()? {
            FixMap(1) => {
                self.take(1).and_then(|_| self.deeper(|reader| visitor.visit_enum(reader)))
            }
            it @ (FixStr(_) | Str8 | Str16 | Str32) => {
                let name = str::from_utf8(self.bytes(it)?).map_err(|_| Unreadable)?;
                self.deeper(|_| visitor.visit_enum(BorrowedStrDeserializer::new(name)))
            }
            _ => Err(Unreadable),
        }
    }
}

impl<'de> EnumAccess<'de> for &mut Reader<'de> {
    type Error = Unreadable;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Read<(S::Value, Self)> {
        Ok((seed.deserialize(&mut *self)?, self))
    }
}

impl<'de> VariantAccess<'de> for &mut Reader<'de> {
    type Error = Unreadable;

    fn unit_variant(self) -> Read<()> {
        de::Deserialize::deserialize(self)
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Read<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Read<V::Value> {
        self.deserialize_seq(visitor)
    }

    #[inline]
    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Read<V::Value> {
        match self.peek()? {
            it @ (FixMap(_) | Map16 | Map32) => {
                self.members(it, fields, |it| visitor.visit_map(it))
            }
            _ => self.deserialize_any(visitor),
        }
    }
}

/// What is left of a collection or a struct.
struct Members<'a, 'de> {
    reader: &'a mut Reader<'de>,
    left: usize,
    /// The fields that are yet to come, if the struct is as it was written.
    names: Names,
}

impl Members<'_, '_> {
    /// Takes the next key if it is one of the names that are left. Omitted fields are passed over.
    #[inline]
    fn expected_name(&mut self) -> Option<&'static str> {
        let (&marker, rest) = self.reader.rest.split_first()?;
        let FixStr(length) = Marker::from_u8(marker) else { return None };
        let (written, rest) = rest.split_at_checked(length.into())?;
        let place = self.names.iter().position(|name| is_same(name.as_bytes(), written))?;
        let (name, names) = self.names[place..].split_first()?;
        (self.reader.rest, self.names, self.left) = (rest, names, self.left - 1);
        Some(name)
    }
}

/// For a few bytes this beats the call to `memcmp` that slice equality makes.
#[inline]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    let ends = |it: &[u8]| it.first_chunk::<4>().copied().zip(it.last_chunk::<4>().copied());
    a.len() == b.len()
        && match a.len() {
            4..=8 => ends(a) == ends(b),
            _ => a.iter().zip(b).all(|(a, b)| a == b),
        }
}

impl<'de> SeqAccess<'de> for Members<'_, 'de> {
    type Error = Unreadable;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }

    /// A member takes at least a byte.
    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left.min(self.reader.rest.len()))
    }
}

impl<'de> MapAccess<'de> for Members<'_, 'de> {
    type Error = Unreadable;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        match (self.left > 0).then(|| self.expected_name()).flatten() {
            Some(name) => seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some),
            None => self.next_element_seed(seed),
        }
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value> {
        seed.deserialize(&mut *self.reader)
    }

    fn size_hint(&self) -> Option<usize> {
        SeqAccess::size_hint(self)
    }
}

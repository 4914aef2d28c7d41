//! A checksum of what `Serialize` writes, in one pass that stores and allocates nothing.
//!
//! The members of sequences, maps and structs are summed, since hash maps and sets come back in
//! another order. What `MessagePack` does not record (`Some`, newtypes, integer width) is left out.

use std::any::type_name;
use std::cell::RefCell;
use std::fmt::{self, Display};

use foldhash::HashSet;
use serde::ser::{self, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

/// A string longer than twice this counts by its length and this many bytes at each end. Types that
/// parse and rewrite text (dates, decimals, addresses) are far shorter.
const STRING_END: usize = 128;

type Sum = Result<u64, fmt::Error>;

/// `None` if `Serialize` fails. The encoded length is mixed in to expose trailing bytes.
pub(super) fn of<V: Serialize>(value: &V, encoded_length: usize) -> Option<u64> {
    value.serialize(Shape(())).ok().map(|sum| pair(sum, encoded_length as u64))
}

/// Each struct and variant that has been written, with its fields. Those of a tuple are empty, and
/// so is the name of a struct that has a `flatten`.
pub(super) type Written = HashSet<(&'static str, Vec<String>)>;

pub(super) fn structs<V: Serialize>(value: &V) -> Written {
    let written = RefCell::default();
    _ = value.serialize(Shape(&written));
    written.into_inner()
}

/// Is told of each struct. For the checksum alone it is `()`, which costs nothing.
trait Observer: Copy {
    type Fields: Default;

    #[inline]
    fn see_field(_: &mut Self::Fields, _name: impl FnOnce() -> Option<String>) {}

    #[inline]
    fn see(self, _name: &'static str, _: Self::Fields) {}
}

impl Observer for () {
    type Fields = ();
}

impl Observer for &RefCell<Written> {
    type Fields = Vec<String>;

    fn see_field(fields: &mut Vec<String>, name: impl FnOnce() -> Option<String>) {
        fields.extend(name());
    }

    fn see(self, name: &'static str, fields: Vec<String>) {
        self.borrow_mut().insert((name, fields));
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Nil = 1,
    Bool,
    Natural,
    Negative,
    Float,
    Text,
    Bytes,
    List,
    Map,
    Omitted,
}

impl Kind {
    #[inline]
    fn of(self, bits: u64) -> u64 {
        scramble(bits ^ (self as u64).wrapping_mul(0xd6e8_feb8_6659_fd93))
    }

    #[inline]
    fn of_string(self, bytes: &[u8]) -> u64 {
        let length = bytes.len();
        let content = match (bytes.first_chunk(), bytes.last_chunk()) {
            _ if length > 16 => long_string(bytes),
            (Some(first), Some(last)) => {
                pair(u64::from_le_bytes(*first), u64::from_le_bytes(*last))
            }
            _ => scramble(short_string(bytes)),
        };
        self.of(content.wrapping_add(length as u64))
    }
}

/// Fewer than eight bytes as a number, from loads that may overlap.
#[inline]
fn short_string(bytes: &[u8]) -> u64 {
    match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(first), Some(last)) => {
            u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last))
        }
        _ => bytes.iter().fold(0, |packed, &byte| packed << 8 | u64::from(byte)),
    }
}

fn long_string(bytes: &[u8]) -> u64 {
    if bytes.len() <= 2 * STRING_END {
        return xxh3_64(bytes);
    }
    pair(xxh3_64(&bytes[..STRING_END]), xxh3_64(&bytes[bytes.len() - STRING_END..]))
}

/// One multiplication, with the product's halves folded together.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "both halves are used")]
fn scramble(bits: u64) -> u64 {
    let product = u128::from(bits) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Depends on the order of the two.
#[inline]
pub(super) fn pair(first: u64, second: u64) -> u64 {
    scramble(scramble(first) ^ second)
}

#[inline]
fn name(name: &str) -> u64 {
    Kind::Text.of_string(name.as_bytes())
}

#[inline]
#[expect(clippy::cast_possible_truncation, reason = "both halves are used")]
fn wide(kind: Kind, bits: u128) -> u64 {
    kind.of(bits as u64 ^ scramble((bits >> 64) as u64))
}

#[derive(Clone, Copy)]
struct Shape<O>(O);

macro_rules! widened {
    ($($method:ident($type:ty) => $wider:ident,)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Sum {
            self.$wider(value.into())
        }
    )*};
}

impl<O: Observer> Serializer for Shape<O> {
    type Ok = u64;
    type Error = fmt::Error;
    type SerializeSeq = Members<O>;
    type SerializeTuple = Members<O>;
    type SerializeTupleStruct = Members<O>;
    type SerializeTupleVariant = Members<O>;
    type SerializeMap = Members<O>;
    type SerializeStruct = Members<O>;
    type SerializeStructVariant = Members<O>;

    widened! {
        serialize_i8(i8) => serialize_i128,
        serialize_i16(i16) => serialize_i128,
        serialize_i32(i32) => serialize_i128,
        serialize_i64(i64) => serialize_i128,
        serialize_u8(u8) => serialize_u128,
        serialize_u16(u16) => serialize_u128,
        serialize_u32(u32) => serialize_u128,
        serialize_u64(u64) => serialize_u128,
        serialize_f32(f32) => serialize_f64,
    }

    #[inline]
    fn serialize_i128(self, value: i128) -> Sum {
        Ok(wide(if value < 0 { Kind::Negative } else { Kind::Natural }, value.unsigned_abs()))
    }

    #[inline]
    fn serialize_u128(self, value: u128) -> Sum {
        Ok(wide(Kind::Natural, value))
    }

    #[inline]
    fn serialize_f64(self, value: f64) -> Sum {
        Ok(Kind::Float.of(if value.is_nan() { u64::MAX } else { value.to_bits() }))
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Sum {
        Ok(Kind::Bool.of(value.into()))
    }

    #[inline]
    fn serialize_char(self, value: char) -> Sum {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Sum {
        Ok(Kind::Text.of_string(value.as_bytes()))
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Sum {
        crate::display::with_text(value, name)
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Sum {
        Ok(Kind::Bytes.of_string(value))
    }

    #[inline]
    fn serialize_none(self) -> Sum {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Sum {
        value.serialize(self)
    }

    #[inline]
    fn serialize_unit(self) -> Sum {
        Ok(Kind::Nil.of(0))
    }

    #[inline]
    fn serialize_unit_struct(self, _: &'static str) -> Sum {
        Ok(Kind::List.of(0))
    }

    #[inline]
    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Sum {
        Ok(name(variant))
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Sum {
        value.serialize(self)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Sum {
        Ok(pair(name(variant), value.serialize(self)?))
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Members<O>, fmt::Error> {
        Ok(Members::new(self, None, 0))
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Members<O>, fmt::Error> {
        Ok(Members::new(self, None, 0))
    }

    #[inline]
    fn serialize_tuple_struct(
        self,
        name: &'static str,
        _: usize,
    ) -> Result<Members<O>, fmt::Error> {
        Ok(Members::new(self, Some(name), 0))
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Members<O>, fmt::Error> {
        Ok(Members::new(self, Some(variant), name(variant)))
    }

    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Result<Members<O>, fmt::Error> {
        Ok(Members::new(self, length.is_none().then_some(""), 0))
    }

    #[inline]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Members<O>, fmt::Error> {
        Ok(Members::new(self, Some(name), 0))
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Members<O>, fmt::Error> {
        Ok(Members::new(self, Some(variant), name(variant)))
    }
}

/// The running sum of a compound value.
struct Members<O: Observer> {
    shape: Shape<O>,
    sum: u64,
    /// The map key whose value comes next.
    name: u64,
    /// Absent unless it is a struct or a variant.
    own_name: Option<&'static str>,
    fields: O::Fields,
}

impl<O: Observer> Members<O> {
    #[inline]
    fn new(shape: Shape<O>, own_name: Option<&'static str>, sum: u64) -> Self {
        Self { shape, sum, name: 0, own_name, fields: O::Fields::default() }
    }

    #[inline]
    fn finish(self, kind: Kind) -> u64 {
        if let Some(name) = self.own_name {
            self.shape.0.see(name, self.fields);
        }
        kind.of(self.sum)
    }

    #[inline]
    fn add(&mut self, member: u64) {
        self.sum = self.sum.wrapping_add(member);
    }
}

macro_rules! lists {
    ($($list:ident::$method:ident,)*) => {$(
        impl<O: Observer> ser::$list for Members<O> {
            type Ok = u64;
            type Error = fmt::Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
                O::see_field(&mut self.fields, || self.own_name.map(|_| String::new()));
                value.serialize(self.shape).map(|member| self.add(member))
            }

            #[inline]
            fn end(self) -> Sum {
                Ok(self.finish(Kind::List))
            }
        }
    )*};
}

lists! {
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field,
    SerializeTupleVariant::serialize_field,
}

macro_rules! structs {
    ($($struct:ident,)*) => {$(
        impl<O: Observer> ser::$struct for Members<O> {
            type Ok = u64;
            type Error = fmt::Error;

            // Inlined so that the name's hash is a constant.
            #[inline(always)]
            fn serialize_field<T: Serialize + ?Sized>(
                &mut self,
                field: &'static str,
                value: &T,
            ) -> fmt::Result {
                // Only a `tag` is a bare `str`.
                O::see_field(&mut self.fields, || (type_name::<T>() != "str").then(|| field.into()));
                self.add(pair(name(field), value.serialize(self.shape)?));
                Ok(())
            }

            // A field that this build knows and the writer did not must show, even when omitted.
            #[inline]
            fn skip_field(&mut self, field: &'static str) -> fmt::Result {
                O::see_field(&mut self.fields, || Some(field.into()));
                self.add(Kind::Omitted.of(name(field)));
                Ok(())
            }

            #[inline]
            fn end(self) -> Sum {
                Ok(self.finish(Kind::Map))
            }
        }
    )*};
}

structs! {
    SerializeStruct,
    SerializeStructVariant,
}

impl<O: Observer> ser::SerializeMap for Members<O> {
    type Ok = u64;
    type Error = fmt::Error;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> fmt::Result {
        let text = || rmp_serde::from_slice(&rmp_serde::to_vec(key).ok()?).ok();
        O::see_field(&mut self.fields, || self.own_name.and_then(|_| text()));
        key.serialize(self.shape).map(|name| self.name = name)
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        value.serialize(self.shape).map(|value| self.add(pair(self.name, value)))
    }

    #[inline]
    fn end(self) -> Sum {
        Ok(self.finish(Kind::Map))
    }
}

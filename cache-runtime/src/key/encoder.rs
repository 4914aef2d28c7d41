//! The serde `Serializer` that turns a key's parts into tokens.

use std::any::type_name;
use std::fmt::Display;

use serde::ser::{self, Serialize, Serializer};

use super::collection::{self, SortedMap};
use super::word::{Label, Mark};
use super::{KeyBuffer, KeyError, uuid};

type Written = Result<(), KeyError>;

/// Writes a whole key. Its outer tuple leaves no trace.
#[inline]
pub(super) fn write_parts<T: Serialize + ?Sized>(buffer: &mut KeyBuffer, parts: &T) -> Written {
    parts.serialize(Encoder {
        buffer,
        writing: Writing::of::<T>(Writing::Parts),
        type_name: type_name::<T>,
    })
}

/// Writes one value.
#[inline]
pub(super) fn write<T: Serialize + ?Sized>(buffer: &mut KeyBuffer, value: &T) -> Written {
    value.serialize(Encoder {
        buffer,
        writing: Writing::of::<T>(Writing::Value),
        type_name: type_name::<T>,
    })
}

/// What is being written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writing {
    Parts,
    Value,
    /// Asked for its bytes, in place of its text.
    Uuid,
}

impl Writing {
    #[inline]
    fn of<T: ?Sized>(otherwise: Self) -> Self {
        if uuid::is_uuid::<T>() { Self::Uuid } else { otherwise }
    }
}

struct Encoder<'a> {
    buffer: &'a mut KeyBuffer,
    writing: Writing,
    /// Of the value that is being written.
    type_name: fn() -> &'static str,
}

impl Encoder<'_> {
    #[inline]
    fn open(self, mark: Mark) -> Self {
        self.buffer.mark(mark);
        Self { writing: Writing::Value, ..self }
    }

    #[inline]
    fn close(self) {
        if self.writing != Writing::Parts {
            self.buffer.mark(Mark::End);
        }
    }

    #[inline]
    fn variant(self, name: &str) -> Self {
        self.buffer.string(Label::Variant, name.as_bytes());
        self
    }
}

macro_rules! numbers {
    ($($method:ident($type:ty) => $write:ident,)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Written {
            self.buffer.$write(value.into());
            Ok(())
        }
    )*};
}

impl<'a> Serializer for Encoder<'a> {
    type Ok = ();
    type Error = KeyError;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = SortedMap<'a>;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers! {
        serialize_i8(i8) => signed,
        serialize_i16(i16) => signed,
        serialize_i32(i32) => signed,
        serialize_i64(i64) => signed,
        serialize_i128(i128) => signed_128,
        serialize_u8(u8) => unsigned,
        serialize_u16(u16) => unsigned,
        serialize_u32(u32) => unsigned,
        serialize_u64(u64) => unsigned,
        serialize_u128(u128) => unsigned_128,
        serialize_f32(f32) => float,
        serialize_f64(f64) => float,
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.writing != Writing::Uuid
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Written {
        self.buffer.mark(if value { Mark::True } else { Mark::False });
        Ok(())
    }

    #[inline]
    fn serialize_char(self, value: char) -> Written {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Written {
        self.buffer.text(value.as_bytes());
        Ok(())
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Written {
        crate::display::with_text(value, |text| self.serialize_str(text)).map_err(|_| KeyError)?
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Written {
        match value.try_into() {
            Ok(bytes) if self.writing == Writing::Uuid => self.buffer.uuid(bytes),
            _ => self.buffer.string(Label::Bytes, value),
        }
        Ok(())
    }

    #[inline]
    fn serialize_none(self) -> Written {
        self.buffer.mark(Mark::None);
        Ok(())
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        self.buffer.mark(Mark::Some);
        write(self.buffer, value)
    }

    #[inline]
    fn serialize_unit(self) -> Written {
        if self.writing != Writing::Parts {
            self.buffer.mark(Mark::Unit);
        }
        Ok(())
    }

    #[inline]
    fn serialize_unit_struct(self, _: &'static str) -> Written {
        self.buffer.mark(Mark::Unit);
        Ok(())
    }

    #[inline]
    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Written {
        self.buffer.string(Label::UnitVariant, variant.as_bytes());
        Ok(())
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Written {
        write(self.buffer, value)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Written {
        write(self.variant(variant).buffer, value)
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Self, KeyError> {
        Ok(self.open(Mark::List))
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Written {
        if collection::is_set::<I>() {
            return collection::write_set(self.buffer, items);
        }
        let list = self.open(Mark::List);
        for item in items {
            write(list.buffer, &item)?;
        }
        list.close();
        Ok(())
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Self, KeyError> {
        Ok(if self.writing == Writing::Parts { self } else { self.open(Mark::List) })
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Self, KeyError> {
        Ok(self.open(Mark::List))
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self, KeyError> {
        Ok(self.variant(variant).open(Mark::List))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<SortedMap<'a>, KeyError> {
        Ok(SortedMap::new(self.buffer, (self.type_name)()))
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        entries: I,
    ) -> Written {
        if collection::is_ordered_map::<I>() {
            let map = self.open(Mark::Map);
            for (name, value) in entries {
                write(map.buffer, &name)?;
                write(map.buffer, &value)?;
            }
            map.close();
            return Ok(());
        }
        let mut map = SortedMap::new(self.buffer, type_name::<I>());
        for (name, value) in entries {
            ser::SerializeMap::serialize_entry(&mut map, &name, &value)?;
        }
        ser::SerializeMap::end(map)
    }

    #[inline]
    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Self, KeyError> {
        Ok(self.open(Mark::Map))
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self, KeyError> {
        Ok(self.variant(variant).open(Mark::Map))
    }
}

macro_rules! compounds {
    ($($compound:ident::$method:ident($($name:ident)?),)*) => {$(
        impl ser::$compound for Encoder<'_> {
            type Ok = ();
            type Error = KeyError;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($name: &'static str,)?
                value: &T,
            ) -> Written {
                $(self.buffer.string(Label::Field, $name.as_bytes());)?
                write(self.buffer, value)
            }

            #[inline]
            fn end(self) -> Written {
                self.close();
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element(),
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(name),
    SerializeStructVariant::serialize_field(name),
}

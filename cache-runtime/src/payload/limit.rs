//! Bounds the stack and the memory that decoding can take, and notes the structs that it meets.
//!
//! `rmp-serde`'s own depth limit does not count enums, options or newtypes, and it passes on any
//! length that a collection claims.

use std::cell::Cell;
use std::fmt;

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor,
};

/// Each collection, struct, enum, `Some` and newtype is one level.
pub(super) const MAX_DEPTH: u32 = 512;
/// As many as fit the stack of a tokio worker, in a debug build.
pub(super) const SHALLOW: u32 = 128;

/// What one decoding has met.
pub(super) struct Survey {
    /// A member takes at least a byte, so no collection has more than the input has bytes.
    input_length: usize,
    levels: u32,
    is_too_deep: Cell<bool>,
    struct_sizes: Cell<u64>,
    has_flatten: Cell<bool>,
}

impl Survey {
    pub(super) fn new(input_length: usize, levels: u32) -> Self {
        let (is_too_deep, struct_sizes, has_flatten) = Default::default();
        Self { input_length, levels, is_too_deep, struct_sizes, has_flatten }
    }

    pub(super) fn is_too_deep(&self) -> bool {
        self.is_too_deep.get()
    }

    /// The sum of the structs' sizes in memory.
    pub(super) fn struct_sizes(&self) -> u64 {
        self.struct_sizes.get()
    }

    pub(super) fn has_flatten(&self) -> bool {
        self.has_flatten.get()
    }

    #[inline]
    fn add_struct<T>(&self) {
        self.struct_sizes.set(self.struct_sizes.get().wrapping_add(size_of::<T>() as u64));
    }
}

#[derive(Clone, Copy)]
struct Limits<'s> {
    depth: u32,
    survey: &'s Survey,
}

impl<'s> Limits<'s> {
    #[inline]
    fn on<T>(self, inner: T) -> Limited<'s, T> {
        Limited { inner, limits: self }
    }

    #[inline]
    fn deeper<E: Error>(self) -> Result<Self, E> {
        let Some(depth) = self.depth.checked_sub(1) else {
            self.survey.is_too_deep.set(true);
            return Err(E::custom("nested too deeply"));
        };
        Ok(Self { depth, ..self })
    }

    #[inline]
    fn cap(self, hint: Option<usize>) -> Option<usize> {
        hint.map(|claimed| claimed.min(self.survey.input_length))
    }
}

/// Any of serde's decoding roles, which hands the limits on to whatever it calls.
pub(super) struct Limited<'s, T> {
    inner: T,
    limits: Limits<'s>,
}

impl<'s, T> Limited<'s, T> {
    pub(super) fn new(deserializer: T, survey: &'s Survey) -> Self {
        Limits { depth: survey.levels, survey }.on(deserializer)
    }
}

macro_rules! pass_visitor {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(
            self,
            $($argument: $type,)*
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            self.inner.$method($($argument,)* self.limits.on(visitor))
        }
    )*};
}

type Names = &'static [&'static str];

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Limited<'_, D> {
    type Error = D::Error;

    pass_visitor! {
        deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_bool()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_char() deserialize_str()
        deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_option()
        deserialize_unit() deserialize_seq() deserialize_tuple(length: usize)
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: Names)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.limits.survey.add_struct::<V::Value>();
        self.inner.deserialize_struct(name, fields, self.limits.on(visitor))
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        // A derived visitor asks for a map only if its struct has a `flatten`.
        if std::any::type_name::<V>().contains("::deserialize::__Visitor") {
            self.limits.survey.has_flatten.set(true);
            self.limits.survey.add_struct::<V::Value>();
        }
        self.inner.deserialize_map(self.limits.on(visitor))
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

macro_rules! pass_leaf {
    ($($method:ident($($value:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method<E: Error>(self, $($value: $type)?) -> Result<V::Value, E> {
            self.inner.$method($($value)?)
        }
    )*};
}

macro_rules! descend {
    ($($method:ident($role:ident))*) => {$(
        #[inline]
        fn $method<A: $role<'de>>(self, access: A) -> Result<V::Value, A::Error> {
            self.inner.$method(self.limits.deeper::<A::Error>()?.on(access))
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Limited<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    pass_leaf! {
        visit_none() visit_unit() visit_bool(value: bool) visit_char(value: char)
        visit_i8(value: i8) visit_i16(value: i16) visit_i32(value: i32) visit_i64(value: i64)
        visit_u8(value: u8) visit_u16(value: u16) visit_u32(value: u32) visit_u64(value: u64)
        visit_i128(value: i128) visit_u128(value: u128) visit_f32(value: f32) visit_f64(value: f64)
        visit_str(value: &str) visit_borrowed_str(value: &'de str)
        visit_bytes(value: &[u8]) visit_borrowed_bytes(value: &'de [u8])
    }

    descend! {
        visit_some(Deserializer) visit_newtype_struct(Deserializer)
        visit_seq(SeqAccess) visit_map(MapAccess) visit_enum(EnumAccess)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Limited<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.limits.on(deserializer))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Limited<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_element_seed(self.limits.on(seed))
    }

    fn size_hint(&self) -> Option<usize> {
        self.limits.cap(self.inner.size_hint())
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Limited<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_key_seed(self.limits.on(seed))
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(self.limits.on(seed))
    }

    fn size_hint(&self) -> Option<usize> {
        self.limits.cap(self.inner.size_hint())
    }
}

impl<'de, 's, A: EnumAccess<'de>> EnumAccess<'de> for Limited<'s, A> {
    type Error = A::Error;
    type Variant = Limited<'s, A::Variant>;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let (name, variant) = self.inner.variant_seed(self.limits.on(seed))?;
        Ok((name, self.limits.on(variant)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Limited<'_, A> {
    type Error = A::Error;

    #[inline]
    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(self.limits.on(seed))
    }

    pass_visitor! { tuple_variant(length: usize) struct_variant(fields: Names) }
}

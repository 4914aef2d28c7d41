//! Reads settings from any serde loader.
//!
//! serde's derive cannot say which field held a bad value, nor take `"true"` for `true`, so each
//! setting is read with its path at hand. Errors never repeat a value: it could be a misplaced URL.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::Error;

/// Declares a table of settings once: its fields, defaults, builder methods and reader. A number
/// that is written as a [`Size`] or a [`Threshold`] says so with `as`.
macro_rules! section {
    (
        $(#[$doc:meta])* $name:ident optional { $($(#[$about:meta])* $field:ident: $type:ty $(as $reader:ty)?,)* }
    ) => {
        section!(@define $(#[$doc])* $name { $($field: Option<$type> $(as $reader)? = None,)* });
        section!(@methods $name { $($(#[$about])* $field: $type = Some($field),)* });
    };
    (
        $(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $type:ty $(as $reader:ty)? = $default:expr,)* }
        $(set by hand { $($others:tt)* })?
    ) => {
        section!(@define $(#[$doc])* $name { $($($others)*)? $($field: $type $(as $reader)? = $default,)* });
        section!(@methods $name { $($(#[$about])* $field: $type = $field,)* });
    };
    (@read $path:ident $map:ident) => { $crate::config::read::next_value($path, $map)? };
    (@read $path:ident $map:ident $reader:ty) => {
        usize::from($crate::config::read::next_value::<$reader, _>($path, $map)?).into()
    };
    (@methods $name:ident { $($(#[$about:meta])* $field:ident: $type:ty = $value:expr,)* }) => {
        impl $name {$(
            $(#[$about])*
            #[must_use]
            pub fn $field(mut self, $field: $type) -> Self {
                self.$field = $value;
                self
            }
        )*}
    };
    (@define $(#[$doc:meta])* $name:ident { $($field:ident: $type:ty $(as $reader:ty)? = $default:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name {
            $(pub(crate) $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl $crate::config::read::Table for $name {
            const FIELDS: Option<&[&str]> = Some(&[$(stringify!($field),)*]);

            fn read_field<'de, M: serde::de::MapAccess<'de>>(
                &mut self,
                field: &str,
                path: &str,
                map: &mut M,
            ) -> Result<(), M::Error> {
                $(if field == stringify!($field) {
                    self.$field = section!(@read path map $($reader)?);
                })*
                Ok(())
            }
        }
    };
}
pub(super) use section;

/// A value that can be read from the setting at `path`.
pub(super) trait Setting: Sized {
    fn read<'de, D: Deserializer<'de>>(path: &str, source: D) -> Result<Self, D::Error>;
}

/// A setting that holds others by name.
pub(super) trait Table: Default {
    /// The names that it knows, or `None` when the user chooses them.
    const FIELDS: Option<&[&str]>;

    fn read_field<'de, M: MapAccess<'de>>(
        &mut self,
        field: &str,
        path: &str,
        map: &mut M,
    ) -> Result<(), M::Error>;
}

pub(super) fn next_value<'de, T: Setting, M: MapAccess<'de>>(
    path: &str,
    map: &mut M,
) -> Result<T, M::Error> {
    map.next_value_seed(At(path, PhantomData))
}

fn invalid<E: de::Error>(path: &str, problem: impl Into<String>) -> E {
    E::custom(Error::Config { setting: path.into(), problem: problem.into() })
}

/// Reads a `T` from the setting at a path.
struct At<'a, T>(&'a str, PhantomData<T>);

impl<'de, T: Setting> DeserializeSeed<'de> for At<'_, T> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<T, D::Error> {
        T::read(self.0, source)
    }
}

impl<T: Table> Setting for T {
    fn read<'de, D: Deserializer<'de>>(path: &str, source: D) -> Result<Self, D::Error> {
        let visitor = TableAt(path, PhantomData);
        match T::FIELDS {
            Some(fields) => source.deserialize_struct("Config", fields, visitor),
            None => source.deserialize_map(visitor),
        }
    }
}

impl<T: Setting> Table for BTreeMap<String, T> {
    const FIELDS: Option<&[&str]> = None;

    fn read_field<'de, M: MapAccess<'de>>(
        &mut self,
        name: &str,
        path: &str,
        map: &mut M,
    ) -> Result<(), M::Error> {
        self.insert(name.into(), next_value(path, map)?);
        Ok(())
    }
}

struct TableAt<'a, T>(&'a str, PhantomData<T>);

impl<'de, T: Table> Visitor<'de> for TableAt<'_, T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            "" => out.write_str("a table of cache settings"),
            path => write!(out, "a table for the cache setting `{path}`"),
        }
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<T, E> {
        Err(E::invalid_type(de::Unexpected::Other("string"), &self))
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<T, M::Error> {
        let mut table = T::default();
        let mut seen = Vec::new();
        while let Some(field) = map.next_key_seed(FieldOf { table: self.0, known: T::FIELDS })? {
            let path = join(self.0, &field);
            if seen.contains(&field) {
                return Err(invalid(&path, "it is given twice"));
            }
            table.read_field(&field, &path, &mut map)?;
            seen.push(field);
        }
        Ok(table)
    }
}

fn join(table: &str, field: &str) -> String {
    if table.is_empty() { field.into() } else { format!("{table}.{field}") }
}

/// Checks a field's name while the loader is on it, so that the loader points at the right line.
struct FieldOf<'a> {
    table: &'a str,
    known: Option<&'static [&'static str]>,
}

impl<'de> DeserializeSeed<'de> for FieldOf<'_> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<String, D::Error> {
        let field = String::deserialize(source)?;
        let Some(known) = self.known.filter(|known| !known.contains(&field.as_str())) else {
            return Ok(field);
        };
        let problem = match crate::error::nearest(&field, known.iter().copied()) {
            Some(nearest) => format!("unknown field; did you mean `{nearest}`?"),
            None => format!("unknown field; expected one of `{}`", known.join("`, `")),
        };
        Err(invalid(&join(self.table, &field), problem))
    }
}

impl<T: Setting> Setting for Option<T> {
    fn read<'de, D: Deserializer<'de>>(path: &str, source: D) -> Result<Self, D::Error> {
        source.deserialize_option(OptionAt(path, PhantomData))
    }
}

struct OptionAt<'a, T>(&'a str, PhantomData<T>);

impl<'de, T: Setting> Visitor<'de> for OptionAt<'_, T> {
    type Value = Option<T>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "a value for the cache setting `{}`", self.0)
    }

    fn visit_none<E>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_unit<E>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, source: D) -> Result<Option<T>, D::Error> {
        T::read(self.0, source).map(Some)
    }
}

/// Whatever a loader has for a single value.
#[derive(Deserialize)]
#[serde(untagged)]
enum Scalar {
    Flag(bool),
    Whole(u64),
    Real(f64),
    Text(String),
    Other(IgnoredAny),
}

/// Parses a value from its text, which makes `30` and `"30"` the same.
fn scalar<'de, T, D: Deserializer<'de>>(
    path: &str,
    source: D,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<T, D::Error> {
    let text = match Scalar::deserialize(source)? {
        Scalar::Flag(flag) => Some(flag.to_string()),
        Scalar::Whole(number) => Some(number.to_string()),
        Scalar::Real(number) => Some(number.to_string()),
        Scalar::Text(text) => Some(text),
        Scalar::Other(_) => None,
    };
    text.and_then(|text| parse(&text)).ok_or_else(|| invalid(path, format!("expected {expected}")))
}

impl Setting for String {
    fn read<'de, D: Deserializer<'de>>(path: &str, source: D) -> Result<Self, D::Error> {
        scalar(path, source, "a string", |text| Some(text.into()))
    }
}

impl Setting for bool {
    fn read<'de, D: Deserializer<'de>>(path: &str, source: D) -> Result<Self, D::Error> {
        scalar(path, source, "true or false", |text| match &*text.trim().to_ascii_lowercase() {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        })
    }
}

impl Setting for Duration {
    fn read<'de, D: Deserializer<'de>>(path: &str, source: D) -> Result<Self, D::Error> {
        let expected = concat!(
            r#"a duration: seconds from 0, or a string like "250ms", "5m" or "forever". "#,
            r#"The unit `M` is ambiguous: write "5m" or "5months""#
        );
        scalar(path, source, expected, |text| match text.trim() {
            "forever" => Some(Self::MAX),
            text if text.contains('M') => None,
            text => match text.parse() {
                Ok(seconds) => Self::try_from_secs_f64(seconds).ok(),
                Err(_) => humantime::parse_duration(text).ok(),
            },
        })
    }
}

/// A number of bytes, which may be written with a unit.
pub(super) struct Size(usize);

/// A [`Size`], or `"off"`, which none reaches.
pub(super) struct Threshold(usize);

impl From<Size> for usize {
    fn from(size: Size) -> Self {
        size.0
    }
}

impl From<Threshold> for usize {
    fn from(threshold: Threshold) -> Self {
        threshold.0
    }
}

const A_SIZE: &str = r#"a size: a whole number of bytes, or a string like "512KiB" or "8MB""#;

fn size(text: &str) -> Option<usize> {
    let has_unit = text.trim().ends_with(|it: char| it.is_ascii_alphabetic());
    if has_unit {
        text.trim().parse::<ByteSize>().ok()?.0.try_into().ok()
    } else {
        text.trim().parse().ok()
    }
}

impl Setting for Size {
    fn read<'de, D: Deserializer<'de>>(path: &str, source: D) -> Result<Self, D::Error> {
        scalar(path, source, A_SIZE, size).map(Self)
    }
}

impl Setting for Threshold {
    fn read<'de, D: Deserializer<'de>>(path: &str, source: D) -> Result<Self, D::Error> {
        let parse = |text: &str| if text.trim() == "off" { Some(usize::MAX) } else { size(text) };
        scalar(path, source, &format!(r#"{A_SIZE}; or "off""#), parse).map(Self)
    }
}

macro_rules! whole_numbers {
    ($($type:ty),*) => {$(
        impl Setting for $type {
            fn read<'de, D: Deserializer<'de>>(path: &str, source: D) -> Result<Self, D::Error> {
                let expected = format!("a whole number from 0 to {}", Self::MAX);
                scalar(path, source, &expected, |text| text.trim().parse().ok())
            }
        }
    )*};
}
whole_numbers!(u32, u64, usize);

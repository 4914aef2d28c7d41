//! Whether a value came back from serde as it went in.

use std::any::type_name;
use std::fmt::Debug;

use foldhash::HashSet;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::debug_text::{Printed, print, sorted, structs};
use super::shape::{self, Written};
use super::{Holds, Unshareable};
use crate::function::{AnyValue, typed};

/// What a type offers for comparing a value with its decoded self.
#[derive(Clone, Copy)]
pub struct Checks {
    equal: Option<fn(&AnyValue, &AnyValue) -> bool>,
    debug: Option<fn(&AnyValue) -> &dyn Debug>,
    /// Only without `PartialEq`, which would vouch for a field that serde leaves out.
    written: Option<fn(&AnyValue) -> Written>,
}

impl Checks {
    pub(crate) const NONE: Self = Self { equal: None, debug: None, written: None };

    pub(crate) fn by_eq<V: PartialEq + 'static>() -> Self {
        Self { equal: Some(|a, b| typed::<V>(a) == typed::<V>(b)), ..Self::NONE }
    }

    pub(crate) fn by_debug<V: Holds<T> + Debug + 'static, T: Serialize>() -> Self {
        let written: fn(&AnyValue) -> Written = |it| shape::structs(&typed::<V>(it).content());
        Self { equal: None, debug: Some(|it| typed::<V>(it)), written: Some(written) }
    }

    pub(crate) fn by_both<V: PartialEq + Debug + 'static>() -> Self {
        let debug: fn(&AnyValue) -> &dyn Debug = |it| typed::<V>(it);
        Self { debug: (!is_plain(type_name::<V>())).then_some(debug), ..Self::by_eq::<V>() }
    }

    pub(super) fn compare(
        &self,
        original: &AnyValue,
        decoded: &AnyValue,
    ) -> Result<(), Unshareable> {
        if let Some(debug) = self.debug {
            let changed = || Unshareable::ChangedBySerde(None);
            let text = print(debug(original), 512).ok_or_else(changed)?;
            same_text(&text, &print(debug(decoded), text.len()).ok_or_else(changed)?)?;
            self.written.map_or(Ok(()), |written| none_left_out(&text, &written(original)))?;
        }
        // A NaN is unequal even to itself, and so says nothing.
        let differs =
            |equal: fn(&_, &_) -> bool| !equal(original, decoded) && equal(original, original);
        if self.equal.is_some_and(differs) {
            Err(Unshareable::ChangedBySerde(None))
        } else {
            Ok(())
        }
    }

    /// A checksum of the names of the fields that `Debug` lists, in any order.
    pub(super) fn field_digest(&self, value: &AnyValue) -> u64 {
        let text = self.debug.and_then(|debug| print(debug(value), 512)).unwrap_or_default();
        let mut sum = 0_u64;
        structs(&text, |printed| {
            let digests = printed.fields.iter().map(|field| xxh3_64(field.as_bytes()));
            sum = digests.fold(sum, u64::wrapping_add);
        });
        sum
    }
}

/// Whether a type holds only text and whole numbers. `PartialEq` misses nothing in those, and
/// printing them is slow.
pub(super) fn is_plain(type_name: &str) -> bool {
    type_name.split(|it: char| !it.is_alphanumeric() && !matches!(it, ':' | '_')).all(|path| {
        let is_standard = ["core::", "alloc::", "std::"].iter().any(|it| path.starts_with(it));
        is_standard || !path.contains(':') && !matches!(path, "f32" | "f64")
    })
}

/// It is blind only to the order within maps and sets.
fn same_text(original: &str, decoded: &str) -> Result<(), Unshareable> {
    if original == decoded {
        return Ok(());
    }
    let sorted = sorted(original).zip(sorted(decoded));
    let (original, decoded) = sorted.as_ref().map_or((original, decoded), |(a, b)| (a, b));
    if original == decoded {
        return Ok(());
    }
    let common = original.chars().zip(decoded.chars()).take_while(|(a, b)| a == b);
    let open = structs(&original[..common.map(|(it, _)| it.len_utf8()).sum()], |_| ());
    let named = open.iter().rfind(|it| it.fields.last().is_some_and(|field| !field.is_empty()));
    Err(Unshareable::ChangedBySerde(named.map(|it| it.path(it.fields.last().copied()))))
}

/// `Debug` may mask a field, so equal texts prove nothing about one that serde leaves out.
fn none_left_out(text: &str, written: &Written) -> Result<(), Unshareable> {
    let mut printed = HashSet::default();
    structs(text, |it| _ = printed.insert(it.clone()));
    let mut left_out = printed.iter().filter_map(|it| left_out_of(it, &printed, written));
    left_out.next().map_or(Ok(()), |field| Err(Unshareable::LeftOut(field)))
}

/// Fields are counted as well as matched, since serde may rename them.
fn left_out_of(own: &Printed<'_>, all: &HashSet<Printed<'_>>, written: &Written) -> Option<String> {
    let has = |it: &Printed<'_>, name: &str| it.fields.iter().any(|it| is_same_name(name, it));
    let overlap =
        |fields: &[String]| fields.iter().filter(|it| !it.is_empty() && has(own, it)).count();
    let namesakes = written.iter().filter(|(name, _)| is_same_name(name, own.name));
    // Under another name it has been renamed, is a variant without one, or has a `flatten`.
    let strangers = written.iter().filter(|(name, fields)| {
        overlap(fields) > 0 && !all.iter().any(|it| is_same_name(name, it.name))
    });
    let likeness = |(_, fields): &&(_, Vec<String>)| (overlap(fields), fields.len());
    let (name, fields) =
        namesakes.max_by_key(likeness).or_else(|| strangers.max_by_key(likeness))?;
    if own.fields.contains(&"") {
        return (fields.len() < own.fields.len()).then(|| own.path(None));
    }

    let has_flatten = name.is_empty();
    let is_unwritten = |field: &&&str| {
        let is_flattened = has_flatten && own.compound.contains(field);
        !is_flattened && !fields.iter().any(|it| is_same_name(it, field))
    };
    let is_unprinted = |field: &&String| {
        if has_flatten { !all.iter().any(|it| has(it, field)) } else { !has(own, field) }
    };
    let unwritten: Vec<_> = own.fields.iter().filter(is_unwritten).collect();
    let renamed = fields.iter().filter(is_unprinted).count();
    // Beside a renamed field, it cannot be told which is left out.
    (unwritten.len() > renamed).then(|| own.path((renamed == 0).then(|| *unwritten[0])))
}

/// Whatever `rename_all` has made of it.
fn is_same_name(written: &str, printed: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|it| !matches!(it, b'_' | b'-')).map(|it| it.to_ascii_lowercase())
    }
    letters(written).eq(letters(printed))
}

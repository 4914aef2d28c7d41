//! Puts the members of maps and sets in one order.
//!
//! Serde does not say whether a collection's order means anything, so the type's name has to.

use std::any::type_name;

use serde::Serialize;
use serde::ser::SerializeMap;

use super::word::Mark;
use super::{KeyBuffer, KeyError, encoder};

/// Whether `I` is a set, or the iterator of a hash set. Any other sequence keeps its order.
#[inline]
pub(super) fn is_set<I>() -> bool {
    let name = type_name::<I>();
    // These two tests fold to a constant, so vectors and slices parse nothing.
    !name.starts_with("&alloc::vec::Vec<") && !name.starts_with("&[") && names_a_set(name)
}

fn names_a_set(name: &str) -> bool {
    let path = outer_path(name);
    matches!(last_segment(path), "HashSet" | "BTreeSet")
        || matches!(path, "std::collections::hash::set::Iter" | "hashbrown::set::Iter")
}

/// Whether `I` is a map that remembers the order of insertion. Any other map is sorted.
pub(super) fn is_ordered_map<I>() -> bool {
    let path = outer_path(type_name::<I>());
    path.starts_with("indexmap::") || last_segment(path) == "LinkedHashMap"
}

/// `a::B` for `&a::B<c::D>`; nothing for a slice, an array or a tuple.
fn outer_path(name: &str) -> &str {
    name.trim_start_matches('&').split(['<', '[', '(']).next().unwrap_or_default()
}

fn last_segment(path: &str) -> &str {
    path.rsplit(':').next().unwrap_or_default()
}

fn words_of(value: &(impl Serialize + ?Sized)) -> Result<Vec<u64>, KeyError> {
    let mut buffer = KeyBuffer::new();
    encoder::write(&mut buffer, value)?;
    Ok(buffer.into_words())
}

fn enclose(buffer: &mut KeyBuffer, open: Mark, words: impl Iterator<Item = u64>) {
    buffer.mark(open);
    words.for_each(|word| buffer.push(word));
    buffer.mark(Mark::End);
}

#[inline(never)]
pub(super) fn write_set(
    buffer: &mut KeyBuffer,
    members: impl IntoIterator<Item: Serialize>,
) -> Result<(), KeyError> {
    let mut members: Vec<_> =
        members.into_iter().map(|member| words_of(&member)).collect::<Result<_, _>>()?;
    members.sort_unstable();
    enclose(buffer, Mark::List, members.into_iter().flatten());
    Ok(())
}

/// Holds a map's entries back until all are known.
pub(super) struct SortedMap<'a> {
    buffer: &'a mut KeyBuffer,
    entries: Vec<[Vec<u64>; 2]>,
    name: Option<Vec<u64>>,
}

impl<'a> SortedMap<'a> {
    pub(super) fn new(buffer: &'a mut KeyBuffer) -> Self {
        Self { buffer, entries: Vec::new(), name: None }
    }
}

impl SerializeMap for SortedMap<'_> {
    type Ok = ();
    type Error = KeyError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, name: &T) -> Result<(), KeyError> {
        self.name = Some(words_of(name)?);
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), KeyError> {
        self.entries.push([self.name.take().ok_or(KeyError)?, words_of(value)?]);
        Ok(())
    }

    fn end(mut self) -> Result<(), KeyError> {
        // Stable, and by name alone: the values of a repeated name keep their order.
        self.entries.sort_by(|[left, _], [right, _]| left.cmp(right));
        enclose(self.buffer, Mark::Map, self.entries.into_iter().flatten().flatten());
        Ok(())
    }
}

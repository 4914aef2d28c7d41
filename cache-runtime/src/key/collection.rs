//! Puts the members of maps and sets in one order.
//!
//! Serde does not say whether a collection's order means anything, so the type's name has to.

use std::any::type_name;

use serde::Serialize;
use serde::ser::SerializeMap;

use super::buffer::MapOrder;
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

/// Whether the map's order is chance, or follows from its names.
fn has_no_order_of_its_own(name: &str) -> bool {
    // An adapter's first argument is the iterator that it adapts.
    let path =
        outer_path(name.split('<').find(|it| !it.starts_with("core::iter::")).unwrap_or(name));
    let modules = ["std::collections::hash::", "alloc::collections::btree::", "hashbrown::"];
    ["HashMap", "DashMap", "BTreeMap"].iter().any(|it| path.ends_with(it))
        || modules.iter().any(|it| path.starts_with(it))
}

/// The words of one member of what is being written to `whole`.
fn words_of(
    value: &(impl Serialize + ?Sized),
    whole: &mut KeyBuffer,
) -> Result<Vec<u64>, KeyError> {
    let mut buffer = KeyBuffer::new();
    buffer.order = whole.order;
    encoder::write(&mut buffer, value)?;
    whole.order = buffer.order;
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
        members.into_iter().map(|member| words_of(&member, buffer)).collect::<Result<_, _>>()?;
    members.sort_unstable();
    enclose(buffer, Mark::List, members.into_iter().flatten());
    Ok(())
}

/// Holds a map's entries back until all are known.
pub(super) struct SortedMap<'a> {
    buffer: &'a mut KeyBuffer,
    entries: Vec<[Vec<u64>; 2]>,
    name: Option<Vec<u64>>,
    type_name: &'static str,
}

impl<'a> SortedMap<'a> {
    pub(super) fn new(buffer: &'a mut KeyBuffer, type_name: &'static str) -> Self {
        Self { buffer, entries: Vec::new(), name: None, type_name }
    }
}

impl SerializeMap for SortedMap<'_> {
    type Ok = ();
    type Error = KeyError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, name: &T) -> Result<(), KeyError> {
        self.name = Some(words_of(name, self.buffer)?);
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), KeyError> {
        self.entries.push([self.name.take().ok_or(KeyError)?, words_of(value, self.buffer)?]);
        Ok(())
    }

    fn end(mut self) -> Result<(), KeyError> {
        let is_in_own_order = !self.entries.is_sorted_by_key(|[name, _]| name)
            && !has_no_order_of_its_own(self.type_name);
        if is_in_own_order && self.buffer.order == MapOrder::Sorted {
            self.buffer.order = MapOrder::Lost;
        }
        if !(is_in_own_order && self.buffer.order == MapOrder::Kept) {
            // Stable, and by name alone: the values of a repeated name keep their order.
            self.entries.sort_by(|[left, _], [right, _]| left.cmp(right));
        }
        enclose(self.buffer, Mark::Map, self.entries.into_iter().flatten().flatten());
        Ok(())
    }
}

//! An estimate of the heap that a value takes, from what it tells serde.
//!
//! Serde passes a struct's fields with their own types, so their sizes are exact. It passes the
//! members of a collection by reference, so theirs are added up from their parts.

use std::any::type_name;
use std::fmt::{self, Display};
use std::mem::needs_drop;

use serde::ser::{self, Serialize, Serializer};

use super::index::Stored;

/// What a copy takes besides its value: its record, its key, and its places in the table and queues.
pub(crate) const ENTRY_OVERHEAD: usize = 140;
/// A `String`, a `Vec`, a `BTreeMap`.
const HANDLE: usize = 3 * size_of::<usize>();
/// The entries in a node of a B-tree, and how many of those are in use in a large one.
const NODE: (usize, usize) = (11, 7);

/// The bytes of `value` and of all that it owns. What its `Serialize` leaves out is not seen.
pub(crate) fn estimate<T: Serialize>(value: &T) -> usize {
    let Size { inline, heap } = measure(value);
    inline + heap
}

/// What a key takes beyond [`ENTRY_OVERHEAD`].
pub(crate) fn of_key(words: &[u64]) -> usize {
    if Stored::is_inline(words) { 0 } else { block(8 * words.len() + 8) }
}

#[derive(Clone, Copy, Default)]
struct Size {
    /// In whatever holds the value.
    inline: usize,
    heap: usize,
}

type Measured = Result<Size, fmt::Error>;

#[inline]
fn measure<T: Serialize + ?Sized>(value: &T) -> Size {
    let (name, own) = (type_name::<T>(), size_of_val(value));
    let seen = value.serialize(Estimator(name)).unwrap_or_default();
    if matches!(name, "&serde_json::value::Value" | "&toml::value::Value") {
        // As large as its largest variant, whichever it is.
        return Size { inline: seen.inline.max(HANDLE + 8), ..seen };
    }
    if name.starts_with('&') || !needs_drop::<T>() && seen.heap > 2 * own + 64 {
        // It stands for something that lies elsewhere, and is owned by what holds it.
        seen
    } else if !needs_drop::<T>() {
        Size { inline: own, heap: 0 }
    } else {
        // What does not fit is behind a `Box` or an `Arc`.
        Size {
            inline: own,
            heap: seen.heap + if seen.inline > own { block(seen.inline) } else { 0 },
        }
    }
}

/// What an allocator takes for this many bytes.
#[inline]
fn block(bytes: usize) -> usize {
    bytes.next_multiple_of(16)
}

/// With the name of the type that it is given.
struct Estimator(&'static str);

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method(self, _: $type) -> Measured {
            Ok(Size { inline: size_of::<$type>(), heap: 0 })
        }
    )*};
}

macro_rules! compounds {
    ($($method:ident($($type:ty),*) $tag:literal)*) => {$(
        #[inline]
        fn $method(self, $(_: $type),*) -> Result<Members, fmt::Error> {
            Ok(Members { inline: $tag, ..Members::new(Layout::Inline) })
        }
    )*};
}

impl Serializer for Estimator {
    type Ok = Size;
    type Error = fmt::Error;
    type SerializeSeq = Members;
    type SerializeTuple = Members;
    type SerializeTupleStruct = Members;
    type SerializeTupleVariant = Members;
    type SerializeMap = Members;
    type SerializeStruct = Members;
    type SerializeStructVariant = Members;

    scalars! {
        serialize_bool(bool) serialize_char(char) serialize_f32(f32) serialize_f64(f64)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
    }

    compounds! {
        serialize_tuple(usize) 0
        serialize_tuple_struct(&'static str, usize) 0
        serialize_struct(&'static str, usize) 0
        serialize_tuple_variant(&'static str, u32, &'static str, usize) 8
        serialize_struct_variant(&'static str, u32, &'static str, usize) 8
    }

    /// Compact forms are nearer to what is in memory.
    fn is_human_readable(&self) -> bool {
        false
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Measured {
        let is_string = ["String", "str", "str>", "Value"].iter().any(|it| self.0.ends_with(it));
        // A decimal or a code, which has made this text for the occasion.
        let is_inline = !is_string && text.len() <= 16;
        Ok(if is_inline {
            Size { inline: 16, heap: 0 }
        } else {
            Size { inline: HANDLE, heap: block(text.len()) }
        })
    }

    #[inline]
    fn serialize_bytes(self, bytes: &[u8]) -> Measured {
        // A UUID, or an address.
        let is_inline = bytes.len() == 16;
        Ok(if is_inline {
            Size { inline: 16, heap: 0 }
        } else {
            Size { inline: HANDLE, heap: block(bytes.len()) }
        })
    }

    /// A date, a decimal or the like.
    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Measured {
        let heap = |text: &str| if text.len() > 40 { block(text.len()) } else { 0 };
        Ok(Size { inline: 16, heap: crate::display::with_text(value, heap)? })
    }

    #[inline]
    fn serialize_none(self) -> Measured {
        Ok(Size { inline: 8, heap: 0 })
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Measured {
        let size = measure(value);
        // What owns memory has a niche for `None`.
        Ok(Size {
            inline: size.inline + if needs_drop::<T>() { 0 } else { align_of_val(value) },
            ..size
        })
    }

    #[inline]
    fn serialize_unit(self) -> Measured {
        Ok(Size::default())
    }

    #[inline]
    fn serialize_unit_struct(self, _: &'static str) -> Measured {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_unit_variant(self, _: &'static str, _: u32, _: &'static str) -> Measured {
        Ok(Size { inline: 1, heap: 0 })
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Measured {
        Ok(measure(value))
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Measured {
        self.serialize_some(value)
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Members, fmt::Error> {
        Ok(Members::new(Layout::of(self.0)))
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, members: I) -> Measured {
        let mut all = Members::new(Layout::of(type_name::<I>()));
        members.into_iter().for_each(|member| all.add(measure(&member)));
        Ok(all.finish())
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Members, fmt::Error> {
        let layout = match Layout::of(self.0) {
            // A struct with a `flatten`.
            _ if length.is_none() => Layout::Inline,
            // A JSON object.
            Layout::Array => Layout::Tree,
            layout => layout,
        };
        Ok(Members::new(layout))
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        entries: I,
    ) -> Measured {
        let mut all = Members::new(Layout::of(type_name::<I>()));
        entries.into_iter().try_for_each(|(key, value)| {
            ser::SerializeMap::serialize_entry(&mut all, &key, &value)
        })?;
        Ok(all.finish())
    }
}

/// Where the members of a compound value lie.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Inline,
    Array,
    Table,
    Tree,
}

impl Layout {
    #[inline]
    fn of(collection: &str) -> Self {
        // This folds to a constant, so vectors and slices parse nothing.
        if collection.starts_with("&alloc::vec::Vec<") || collection.starts_with("&[") {
            return Self::Array;
        }
        match collection.split('<').next().unwrap_or(collection) {
            path if path.contains("BTree") => Self::Tree,
            path if path.contains("Hash") || path.contains("Index") => Self::Table,
            _ => Self::Array,
        }
    }
}

struct Members {
    layout: Layout,
    count: usize,
    /// The sum under [`Layout::Inline`], and otherwise the largest, which each then takes.
    inline: usize,
    heap: usize,
    /// The map key whose value comes next.
    key: Size,
}

impl Members {
    #[inline]
    fn new(layout: Layout) -> Self {
        Self { layout, count: 0, inline: 0, heap: 0, key: Size::default() }
    }

    #[inline]
    fn add(&mut self, member: Size) {
        let is_inline = self.layout == Layout::Inline;
        self.inline =
            if is_inline { self.inline + member.inline } else { self.inline.max(member.inline) };
        self.count += 1;
        self.heap += member.heap;
    }

    #[inline]
    fn finish(self) -> Size {
        let Self { layout, count, inline, heap, .. } = self;
        let (handle, members) = match layout {
            Layout::Inline => return Size { inline, heap },
            _ if count == 0 => (HANDLE, 0),
            // One that has grown by itself has room to spare.
            Layout::Array => (HANDLE, count * inline + count * inline / 4),
            Layout::Table => {
                (2 * HANDLE, (count * 8 / 7 + 1).next_power_of_two().max(4) * (inline + 1) + 16)
            }
            Layout::Tree if count <= NODE.0 => (HANDLE, NODE.0 * inline + 16),
            Layout::Tree => (HANDLE, (count / NODE.1 + 2) * (NODE.0 * inline + 16)),
        };
        Size { inline: handle, heap: heap + block(members) }
    }
}

macro_rules! members {
    ($($compound:ident::$method:ident($($name:ty)?),)*) => {$(
        impl ser::$compound for Members {
            type Ok = Size;
            type Error = fmt::Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> fmt::Result {
                self.add(measure(value));
                Ok(())
            }

            #[inline]
            fn end(self) -> Measured {
                Ok(self.finish())
            }
        }
    )*};
}

members! {
    SerializeSeq::serialize_element(),
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(&'static str),
    SerializeStructVariant::serialize_field(&'static str),
}

impl ser::SerializeMap for Members {
    type Ok = Size;
    type Error = fmt::Error;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> fmt::Result {
        // A field's name takes no memory.
        self.key = if type_name::<T>() == "str" { Size::default() } else { measure(key) };
        Ok(())
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        let (key, value) = (self.key, measure(value));
        self.add(Size { inline: key.inline + value.inline, heap: key.heap + value.heap });
        Ok(())
    }

    #[inline]
    fn end(self) -> Measured {
        Ok(self.finish())
    }
}

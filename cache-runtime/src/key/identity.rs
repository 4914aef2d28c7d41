//! What tells calls apart beyond their written key: the `Hash` of each part, since serde may leave
//! something out, and the order of maps, which a written key does not keep.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::token::Tokens;
use super::word::Mark;
use super::{Exposure, Key, KeyBuffer, KeyError, encoder};

/// A written key, followed by whatever else tells the call apart. For most keys that is nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Identity {
    pub(crate) written: Key,
    /// The whole, where it is longer.
    pub(crate) longer: Option<Key>,
}

impl Identity {
    /// That of a call with these parts.
    ///
    /// # Errors
    /// When a part's `Serialize` fails.
    pub fn new(parts: &impl Parts, exposure: Exposure) -> Result<Self, KeyError> {
        let mut buffer = KeyBuffer::new();
        let (whole, written) = buffer.identify(parts, exposure)?;
        let longer = (whole.len() > written).then(|| Key::from_words(whole));
        Ok(Self { written: Key::from_words(&whole[..written]), longer })
    }

    pub(crate) fn whole(&self) -> &Key {
        self.longer.as_ref().unwrap_or(&self.written)
    }
}

impl From<Key> for Identity {
    fn from(written: Key) -> Self {
        Self { written, longer: None }
    }
}

/// A key's part, or the tuple of them.
pub trait Parts: Serialize {
    /// Adds what `Hash` says of it, and its place among the parts.
    #[inline]
    fn add_hash(&self, _buffer: &mut KeyBuffer, _place: u64) {}
}

/// A part that is [`Plain`], or has no `Hash`.
impl<T: Serialize + ?Sized> Parts for &T {}

impl Parts for () {}

/// A part whose `Hash` may say more than serde does.
pub struct Hashed<'a, T: ?Sized>(pub(crate) &'a T);

impl<T: Serialize + ?Sized> Serialize for Hashed<'_, T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<T: Serialize + Hash + ?Sized> Parts for Hashed<'_, T> {
    #[inline]
    fn add_hash(&self, buffer: &mut KeyBuffer, place: u64) {
        let start = buffer.len();
        let mut recorder = Recorder { buffer, writes: 0 };
        self.0.hash(&mut recorder);
        if recorder.writes <= 2 && is_as_written(self.0, buffer.words_from(start)) {
            return buffer.truncate(start);
        }
        buffer.unsigned(place);
        buffer.mark(Mark::End);
    }
}

/// Whether `hashed` is just what serde writes, as for a newtype of a number or of text.
#[inline]
fn is_as_written(part: &(impl Serialize + ?Sized), hashed: Option<&[u64]>) -> bool {
    /// What `Hash` adds to text.
    const END_OF_TEXT: u64 = 0xff << 4;
    let mut buffer = KeyBuffer::new();
    let written = encoder::write(&mut buffer, part).ok().and_then(|()| buffer.words_from(0));
    let rest = hashed.zip(written).and_then(|(hashed, written)| hashed.strip_prefix(written));
    match rest {
        Some([]) => true,
        Some([END_OF_TEXT]) => written.is_some_and(|it| Tokens::new(it).any(|it| it.is_text())),
        _ => false,
    }
}

/// Keeps all that it is given, so no two parts collide. A number is the same at any width.
struct Recorder<'a> {
    buffer: &'a mut KeyBuffer,
    writes: usize,
}

macro_rules! numbers {
    ($($method:ident($type:ty) => $write:ident($wider:ty),)*) => {$(
        #[inline]
        #[allow(clippy::cast_lossless, reason = "`usize` has no `From`")]
        fn $method(&mut self, number: $type) {
            self.writes += 1;
            self.buffer.$write(number as $wider);
        }
    )*};
}

impl Hasher for Recorder<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.writes += 1;
        self.buffer.text(bytes);
    }

    numbers! {
        write_u8(u8) => unsigned(u64),
        write_u16(u16) => unsigned(u64),
        write_u32(u32) => unsigned(u64),
        write_u64(u64) => unsigned(u64),
        write_usize(usize) => unsigned(u64),
        write_u128(u128) => unsigned_128(u128),
        write_i8(i8) => signed(i64),
        write_i16(i16) => signed(i64),
        write_i32(i32) => signed(i64),
        write_i64(i64) => signed(i64),
        write_isize(isize) => signed(i64),
        write_i128(i128) => signed_128(i128),
    }

    /// Only a hasher's owner asks for this.
    fn finish(&self) -> u64 {
        0
    }
}

/// A type of which serde writes all that `Hash` sees.
pub trait Plain {}

macro_rules! plain {
    ($($type:ty),*) => {$(impl Plain for $type {})*};
}

plain!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
plain!((), bool, char, str, String, uuid::Uuid, std::net::IpAddr, std::time::Duration);

macro_rules! plain_holders {
    ($([$($generics:tt)*] $type:ty;)*) => {$(impl<$($generics)*> Plain for $type {})*};
}

plain_holders! {
    [T: Plain + ?Sized] &T;
    [T: Plain + ?Sized] &mut T;
    [T: Plain + ?Sized] Box<T>;
    [T: Plain + ?Sized] Rc<T>;
    [T: Plain + ?Sized] Arc<T>;
    [T: Plain + ToOwned + ?Sized] Cow<'_, T>;
    [T: Plain] Option<T>;
    [T: Plain] [T];
    [T: Plain, const N: usize] [T; N];
    [T: Plain] Vec<T>;
    [T: Plain] VecDeque<T>;
    [T: Plain] BTreeSet<T>;
    [K: Plain, V: Plain] BTreeMap<K, V>;
}

macro_rules! tuples {
    () => {};
    ($first:ident $($part:ident)*) => {
        impl<$first: Plain, $($part: Plain),*> Plain for ($first, $($part),*) {}

        impl<$first: Parts, $($part: Parts),*> Parts for ($first, $($part),*) {
            #[inline]
            #[expect(non_snake_case, reason = "the parts are named after their types")]
            fn add_hash(&self, buffer: &mut KeyBuffer, _: u64) {
                let (($first, $($part),*), mut places) = (self, 0..);
                $first.add_hash(buffer, places.next().unwrap_or(0));
                $($part.add_hash(buffer, places.next().unwrap_or(0));)*
            }
        }

        tuples!($($part)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);

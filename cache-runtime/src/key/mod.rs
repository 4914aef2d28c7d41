//! Keys: what `Serialize` writes for a call's parts, as a canonical sequence of words.
//!
//! A hit hashes and compares the words. The text that names a key in Redis is rendered from them,
//! off the hit path.

mod buffer;
mod collection;
mod data;
mod encoder;
mod form;
mod given;
mod identity;
#[cfg(feature = "admin")]
mod parse;
#[cfg(test)]
mod tests;
mod text;
mod token;
mod type_name;
mod uuid;
mod word;

use std::fmt;

use serde::Serialize;
use smallvec::SmallVec;

pub use buffer::KeyBuffer;
pub use form::Part;
pub(crate) use given::{Given, Keys, Misfit};
pub use identity::{Hashed, Identity, Parts, Plain};

/// A longer key is cut to a prefix and a digest.
const MAX_WORDS: usize = 32;

/// What tells one call of a function from another, or one tag from another.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(SmallVec<[u64; 2]>);

impl Clone for Key {
    /// `SmallVec`'s own goes word by word.
    #[inline]
    fn clone(&self) -> Self {
        Self::from_words(&self.0)
    }
}

/// Whether a key's parts may be seen outside the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    /// The parts can be read in Redis.
    Readable,
    /// Only a digest of the parts is kept.
    Secret,
}

/// A part's `Serialize` failed. Its message is dropped, since it may quote the part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a key or tag could not be serialized")]
pub struct KeyError;

impl serde::ser::Error for KeyError {
    fn custom<T: fmt::Display>(_message: T) -> Self {
        Self
    }
}

impl From<KeyError> for crate::Error {
    fn from(_: KeyError) -> Self {
        Self::UnserializableKey
    }
}

impl Key {
    /// The key for a tuple of parts. Anything but a tuple is one part.
    ///
    /// # Errors
    /// When a part's `Serialize` fails.
    pub fn new(parts: &(impl Serialize + ?Sized), exposure: Exposure) -> Result<Self, KeyError> {
        KeyBuffer::new().encode(parts, exposure).map(Self::from_words)
    }

    /// The key for a tag. `"x"` and `("x",)` are the same tag.
    ///
    /// # Errors
    /// When the tag's `Serialize` fails.
    pub fn tag(tag: &(impl Serialize + ?Sized)) -> Result<Self, KeyError> {
        Self::new(tag, Exposure::Readable)
    }

    /// The key whose parts are these words, which may be more than a key keeps.
    pub(crate) fn of_parts(words: &[u64], exposure: Exposure) -> Self {
        let mut buffer = KeyBuffer::new();
        for &word in words {
            buffer.push(word);
        }
        Self::from_words(buffer.finish(exposure))
    }

    /// The opposite of [`Self::text`]. It may be longer than a key is.
    #[cfg(feature = "admin")]
    pub(crate) fn from_text(text: &str) -> Option<Self> {
        parse::words(text).map(|words| Self(words.into()))
    }

    /// Whether a digest stands for some of its parts.
    pub(crate) fn has_digest(&self) -> bool {
        token::Tokens::new(&self.0).any(|token| matches!(token, token::Token::Digest(_)))
    }

    #[inline]
    pub(crate) fn from_words(words: &[u64]) -> Self {
        Self(match *words {
            [only] => SmallVec::from_buf_and_len([only, 0], 1),
            _ => SmallVec::from_slice(words),
        })
    }

    #[inline]
    pub(crate) fn words(&self) -> &[u64] {
        &self.0
    }

    /// Appends text that no other key has, without braces, whitespace or control characters.
    pub(crate) fn write_text(&self, out: &mut String) {
        text::write(&self.0, out);
    }

    /// What names it in Redis.
    #[must_use]
    pub fn text(&self) -> String {
        let mut text = String::new();
        self.write_text(&mut text);
        text
    }

    pub(crate) fn write_wire(&self, out: &mut Vec<u8>) {
        out.extend(self.0.iter().flat_map(|word| word.to_le_bytes()));
    }

    pub(crate) fn from_wire(bytes: &[u8]) -> Option<Self> {
        let (words, rest) = bytes.as_chunks();
        (rest.is_empty() && words.len() <= MAX_WORDS)
            .then(|| Self(words.iter().copied().map(u64::from_le_bytes).collect()))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Key").finish_non_exhaustive()
    }
}

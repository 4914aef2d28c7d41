//! Writes tokens as words, on the stack.
//!
//! Only whole words are stored: the hash that follows loads words, and a load that spans several
//! narrower stores has to wait for them all to retire.

use arrayvec::ArrayVec;
use serde::Serialize;

use super::token::{Token, Tokens};
use super::word::{LENGTH_BITS, Label, Mark, SHORT, TAG_BITS, Tag, halves};
use super::{Exposure, KeyError, MAX_WORDS, Parts, encoder, uuid};

/// How much of an over-long key stays readable: whole tokens, then the start of a string.
pub(super) const PREFIX_WORDS: usize = 8;
const PREFIX_BYTES: usize = 44;
/// What an identity adds to its written key is cut to a digest beyond this.
const MOST_ADDED_WORDS: usize = 16;

/// Room for one key.
pub struct KeyBuffer {
    words: ArrayVec<u64, { MAX_WORDS + MOST_ADDED_WORDS }>,
    overflow: Vec<u64>,
    pub(super) order: MapOrder,
}

/// What becomes of the order of a map that is no hash map.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MapOrder {
    /// It is sorted, which has changed nothing so far.
    Sorted,
    /// Sorting has changed one.
    Lost,
    Kept,
}

impl KeyBuffer {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { words: ArrayVec::new(), overflow: Vec::new(), order: MapOrder::Sorted }
    }

    /// The words of the key. Allocates only to sort a map or a set, and for an over-long key.
    #[inline]
    pub(crate) fn encode(
        &mut self,
        parts: &(impl Serialize + ?Sized),
        exposure: Exposure,
    ) -> Result<&[u64], KeyError> {
        self.words.clear();
        self.overflow.clear();
        self.order = MapOrder::Sorted;
        encoder::write_parts(self, parts)?;
        Ok(self.finish(exposure))
    }

    /// The words of the key whose parts have been written.
    #[inline]
    pub(super) fn finish(&mut self, exposure: Exposure) -> &[u64] {
        if exposure == Exposure::Secret || self.words.len() > MAX_WORDS {
            self.condense(exposure);
        }
        &self.words
    }

    /// The words of the [`Identity`](super::Identity), and how many of them are the written key.
    #[inline]
    pub(crate) fn identify(
        &mut self,
        parts: &impl Parts,
        exposure: Exposure,
    ) -> Result<(&[u64], usize), KeyError> {
        let written = self.encode(parts, exposure)?.len();
        parts.add_hash(self, 0);
        if self.order == MapOrder::Lost {
            self.add_in_order(parts)?;
        }
        if self.len() > written + MOST_ADDED_WORDS {
            self.replace_by_digest(written);
        }
        Ok((&self.words, written))
    }

    #[cold]
    #[inline(never)]
    fn add_in_order(&mut self, parts: &impl Serialize) -> Result<(), KeyError> {
        self.order = MapOrder::Kept;
        encoder::write_parts(self, parts)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.words.len() + self.overflow.len()
    }

    /// `None` once it has spilled.
    #[inline]
    pub(super) fn words_from(&self, start: usize) -> Option<&[u64]> {
        self.words.get(start..).filter(|_| self.overflow.is_empty())
    }

    /// For a buffer that has not spilled.
    #[inline]
    pub(super) fn truncate(&mut self, length: usize) {
        self.words.truncate(length);
    }

    pub(super) fn into_words(self) -> Vec<u64> {
        [&self.words[..], &self.overflow].concat()
    }

    #[inline]
    pub(super) fn push(&mut self, word: u64) {
        if self.words.try_push(word).is_err() {
            self.spill(word);
        }
    }

    #[cold]
    #[inline(never)]
    fn spill(&mut self, word: u64) {
        self.overflow.push(word);
    }

    #[inline]
    pub(super) fn mark(&mut self, mark: Mark) {
        self.push(Tag::Mark.with(mark as u64));
    }

    /// An integer takes the shortest form that holds it, whatever its type.
    #[inline]
    pub(super) fn signed(&mut self, value: i64) {
        if value << TAG_BITS >> TAG_BITS == value {
            self.push(Tag::Small.with(value.cast_unsigned()));
        } else {
            self.push(Tag::Wide.with((value >> 63).cast_unsigned()));
            self.push(value.cast_unsigned());
        }
    }

    #[inline]
    pub(super) fn unsigned(&mut self, value: u64) {
        if value >> (63 - TAG_BITS) == 0 {
            self.push(Tag::Small.with(value));
        } else {
            self.push(Tag::Wide.with(0));
            self.push(value);
        }
    }

    #[inline]
    pub(super) fn signed_128(&mut self, value: i128) {
        let [low, high] = halves(value.cast_unsigned());
        if let Ok(narrow) = i64::try_from(value) {
            self.signed(narrow);
        } else if value << TAG_BITS >> TAG_BITS == value {
            self.push(Tag::Wide.with(high));
            self.push(low);
        } else {
            self.huge(value < 0, value.cast_unsigned());
        }
    }

    #[inline]
    pub(super) fn unsigned_128(&mut self, value: u128) {
        match i128::try_from(value) {
            Ok(value) => self.signed_128(value),
            Err(_) => self.huge(false, value),
        }
    }

    #[inline]
    fn huge(&mut self, negative: bool, bits: u128) {
        self.with_two_words(Tag::Huge.with(negative.into()), bits);
    }

    #[inline]
    pub(super) fn uuid(&mut self, bytes: [u8; 16]) {
        self.with_two_words(Tag::Uuid.with(0), u128::from_le_bytes(bytes));
    }

    #[inline]
    fn with_two_words(&mut self, header: u64, bits: u128) {
        let [low, high] = halves(bits);
        self.push(header);
        self.push(low);
        self.push(high);
    }

    /// Every NaN is one key; `0.0` and `-0.0` are two.
    #[inline]
    pub(super) fn float(&mut self, value: f64) {
        const QUIET_NAN: u64 = 0x7ff8 << 48;
        self.push(Tag::Float.with(0));
        self.push(if value.is_nan() { QUIET_NAN } else { value.to_bits() });
    }

    /// A UUID's text is its 128 bits.
    #[inline]
    pub(super) fn text(&mut self, bytes: &[u8]) {
        match uuid::parse(bytes) {
            Some(bytes) => self.uuid(bytes),
            None => self.string(Label::Text, bytes),
        }
    }

    #[expect(clippy::inline_always, reason = "a field's name must fold into constant words")]
    #[inline(always)]
    pub(super) fn string(&mut self, label: Label, bytes: &[u8]) {
        let length = bytes.len() as u64;
        let (Some((first, mut rest)), Some(last)) = (bytes.split_first_chunk(), bytes.last_chunk())
        else {
            return self.push(label as u64 | length << TAG_BITS | pack_short(bytes) << 8);
        };
        if length >> LENGTH_BITS != 0 {
            self.announce_length(length);
        }
        self.push(label.long_header(length, u32::from_le_bytes(*first)));
        while let Some((word, more @ [_, ..])) = rest.split_first_chunk() {
            self.push(u64::from_le_bytes(*word));
            rest = more;
        }
        self.push(u64::from_le_bytes(*last));
    }

    #[cold]
    #[inline(never)]
    fn announce_length(&mut self, length: u64) {
        self.push(Tag::Length.with(length >> LENGTH_BITS));
    }

    /// Replaces the words by their digest, after a prefix if they may be read.
    #[cold]
    #[inline(never)]
    fn condense(&mut self, exposure: Exposure) {
        let digest = self.digest();
        let (words, overflow) = (self.words.take(), std::mem::take(&mut self.overflow));
        if exposure == Exposure::Readable {
            self.keep_prefix(&[&words[..], &overflow].concat());
        }
        self.words.extend(digest);
    }

    /// Keeps only the first words, and a digest of all.
    #[cold]
    #[inline(never)]
    fn replace_by_digest(&mut self, kept: usize) {
        let digest = self.digest();
        self.overflow.clear();
        self.words.truncate(kept);
        self.words.extend(digest);
    }

    fn digest(&self) -> [u64; 4] {
        let mut hasher = blake3::Hasher::new();
        for words in self.words.chunks(MAX_WORDS).chain(self.overflow.chunks(MAX_WORDS)) {
            let bytes: ArrayVec<[u8; 8], MAX_WORDS> =
                words.iter().map(|word| word.to_le_bytes()).collect();
            hasher.update(bytes.as_flattened());
        }
        let digest = hasher.finalize();
        let word = |index: usize| u64::from_le_bytes(digest.as_bytes().as_chunks().0[index]);
        [Tag::Digest.with(word(0)), word(1), word(2), word(3)]
    }

    fn keep_prefix(&mut self, whole: &[u64]) {
        let mut tokens = Tokens::new(whole);
        while let Some(token) = tokens.next() {
            let end = whole.len() - tokens.rest().len();
            if end > PREFIX_WORDS {
                if let Token::String(label, bytes) = token {
                    self.string(label, &bytes[..bytes.len().min(PREFIX_BYTES)]);
                }
                return;
            }
            self.words.extend(whole[self.words.len()..end].iter().copied());
        }
    }
}

/// Up to [`SHORT`] bytes as a little-endian number, from loads that may overlap.
#[inline]
fn pack_short(bytes: &[u8]) -> u64 {
    let length = bytes.len();
    debug_assert!(length <= SHORT);
    if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u64::from(u32::from_le_bytes(*first))
            | u64::from(u32::from_le_bytes(*last)) << (8 * (length - 4))
    } else if length == 0 {
        0
    } else {
        let placed = |index: usize| u64::from(bytes[index]) << (8 * index);
        placed(0) | placed(length / 2) | placed(length - 1)
    }
}

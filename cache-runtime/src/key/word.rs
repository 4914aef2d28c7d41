//! The layout of a key's words. Changing it changes every key and message in Redis.
//!
//! A token starts with a word whose low four bits are its [`Tag`] or [`Label`]. That word tells
//! how many more belong to the token, so no sequence of words can be read in two ways.

pub(super) const TAG_BITS: u32 = 4;
pub(super) const TAG_MASK: u64 = (1 << TAG_BITS) - 1;

/// What a token that is not a string holds.
#[derive(Clone, Copy)]
pub(super) enum Tag {
    /// A signed integer, in the other 60 bits.
    Small = 0,
    /// The signed high bits of an integer; its low 64 bits follow.
    Wide = 1,
    /// 1 if the integer is negative; its 128 bits follow, low word first.
    Huge = 2,
    /// The bits of an `f64` follow.
    Float = 3,
    /// A [`Mark`].
    Mark = 4,
    /// 60 bits of a digest; three more words of it follow.
    Digest = 5,
    /// The bits of the next string's length that its own header has no room for.
    Length = 6,
    /// The 16 bytes of a UUID follow. It stands for its lower-case, hyphenated text.
    Uuid = 7,
}

impl Tag {
    pub(super) const ALL: [Self; 8] = [
        Self::Small,
        Self::Wide,
        Self::Huge,
        Self::Float,
        Self::Mark,
        Self::Digest,
        Self::Length,
        Self::Uuid,
    ];

    #[inline]
    pub(super) const fn with(self, bits: u64) -> u64 {
        bits << TAG_BITS | self as u64
    }
}

/// What a string of bytes stands for.
///
/// Up to [`SHORT`] bytes share one word with the label and a four-bit length. A longer string has
/// the label, [`LONG`], a 24-bit length and four bytes in its first word, and eight bytes in each
/// further word. Its last word holds its last eight bytes, overlapping the one before if need be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Label {
    Text = 8,
    Bytes = 9,
    Field = 10,
    UnitVariant = 11,
    /// The variant's value follows.
    Variant = 12,
}

pub(super) const SHORT: usize = 7;
pub(super) const LONG: u64 = 0x80;
pub(super) const LENGTH_BITS: u32 = 24;
pub(super) const LENGTH_MASK: u64 = (1 << LENGTH_BITS) - 1;

impl Label {
    pub(super) const ALL: [Self; 5] =
        [Self::Text, Self::Bytes, Self::Field, Self::UnitVariant, Self::Variant];

    #[inline]
    pub(super) const fn long_header(self, length: u64, first: u32) -> u64 {
        self as u64 | LONG | (length & LENGTH_MASK) << 8 | (first as u64) << 32
    }
}

/// A token without data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Unit = 0,
    False = 1,
    True = 2,
    None = 3,
    /// The value follows.
    Some = 4,
    /// Values follow, until [`Mark::End`].
    List = 5,
    /// Names and values follow in turn, until [`Mark::End`].
    Map = 6,
    End = 7,
}

impl Mark {
    pub(super) const ALL: [Self; 8] = [
        Self::Unit,
        Self::False,
        Self::True,
        Self::None,
        Self::Some,
        Self::List,
        Self::Map,
        Self::End,
    ];
}

/// The low and the high half.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "both halves are kept")]
pub(super) const fn halves(bits: u128) -> [u64; 2] {
    [bits as u64, (bits >> 64) as u64]
}

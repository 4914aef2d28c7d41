//! Reads words back into tokens.

use smallvec::SmallVec;

use super::uuid;
use super::word::{LENGTH_BITS, LENGTH_MASK, LONG, Label, Mark, SHORT, TAG_BITS, TAG_MASK, Tag};

type Bytes = SmallVec<[u8; 64]>;

pub(super) enum Token {
    Signed(i128),
    Unsigned(u128),
    Float(f64),
    Mark(Mark),
    String(Label, Bytes),
    Digest([u64; 4]),
}

impl Token {
    pub(super) fn is_text(&self) -> bool {
        matches!(self, Self::String(Label::Text, _))
    }
}

/// Ends before the first word that starts no whole token: words may come from a damaged message.
pub(super) struct Tokens<'a>(&'a [u64]);

impl<'a> Tokens<'a> {
    pub(super) fn new(words: &'a [u64]) -> Self {
        Self(words)
    }

    /// The words that have not been read.
    pub(super) fn rest(&self) -> &'a [u64] {
        self.0
    }

    fn word(&mut self) -> Option<u64> {
        self.0.split_off_first().copied()
    }

    fn two_words(&mut self) -> Option<u128> {
        Some(u128::from(self.word()?) | u128::from(self.word()?) << 64)
    }

    fn token(&mut self) -> Option<Token> {
        let header = self.word()?;
        let Some(tag) = Tag::ALL.into_iter().find(|&tag| tag as u64 == header & TAG_MASK) else {
            return self.string(header, 0);
        };
        let bits = header >> TAG_BITS;
        let signed = i128::from(header.cast_signed() >> TAG_BITS);
        Some(match tag {
            Tag::Small => Token::Signed(signed),
            Tag::Wide => Token::Signed(signed << 64 | i128::from(self.word()?)),
            Tag::Huge => {
                let value = self.two_words()?;
                if bits == 0 { Token::Unsigned(value) } else { Token::Signed(value.cast_signed()) }
            }
            Tag::Float => Token::Float(f64::from_bits(self.word()?)),
            Tag::Mark => Token::Mark(Mark::ALL.into_iter().find(|&mark| mark as u64 == bits)?),
            Tag::Digest => Token::Digest([bits, self.word()?, self.word()?, self.word()?]),
            Tag::Uuid => {
                let value = self.two_words()?;
                Token::String(Label::Text, Bytes::from_slice(&uuid::text(value.to_le_bytes())))
            }
            Tag::Length => {
                let header = self.word()?;
                self.string(header, bits << LENGTH_BITS)?
            }
        })
    }

    fn string(&mut self, header: u64, extra_length: u64) -> Option<Token> {
        let label = Label::ALL.into_iter().find(|&label| label as u64 == header & TAG_MASK)?;
        let packed = header.to_le_bytes();
        if header & LONG == 0 {
            let length = usize::from(packed[0] >> TAG_BITS);
            return Some(Token::String(label, Bytes::from_slice(&packed[1..=length])));
        }
        let length = usize::try_from(extra_length | header >> 8 & LENGTH_MASK).ok()?;
        if length <= SHORT {
            return None;
        }
        let (last, middle) = self.0.split_off(..(length - 4).div_ceil(8))?.split_last()?;
        let mut bytes = Bytes::with_capacity(length);
        bytes.extend_from_slice(&packed[4..]);
        for word in middle {
            bytes.extend_from_slice(&word.to_le_bytes());
        }
        bytes.truncate(length - 8);
        bytes.extend_from_slice(&last.to_le_bytes());
        Some(Token::String(label, bytes))
    }
}

impl Iterator for Tokens<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        let mut ahead = Self(self.0);
        let token = ahead.token()?;
        *self = ahead;
        Some(token)
    }
}

//! UUIDs as 128 bits, since formatting one takes as long as the rest of a hit.
//!
//! A string that a UUID would serialize as gives the same words, so the two are one key.

use uuid::Uuid;
use uuid::fmt::Hyphenated;

/// Folds to a constant.
#[inline]
pub(super) fn is_uuid<T: ?Sized>() -> bool {
    matches!(std::any::type_name::<T>(), "uuid::Uuid" | "&uuid::Uuid" | "&&uuid::Uuid")
}

/// The UUID whose text is exactly `text`.
#[inline]
pub(super) fn parse(text: &[u8]) -> Option<[u8; 16]> {
    let text: &[u8; Hyphenated::LENGTH] = text.try_into().ok()?;
    let has_capitals = || text.iter().fold(false, |any, byte| any | byte.is_ascii_uppercase());
    if text[8] != b'-' || has_capitals() {
        return None;
    }
    Uuid::try_parse_ascii(text).ok().map(Uuid::into_bytes)
}

pub(super) fn text(bytes: [u8; 16]) -> [u8; Hyphenated::LENGTH] {
    let mut text = [0; Hyphenated::LENGTH];
    Uuid::from_bytes(bytes).hyphenated().encode_lower(&mut text);
    text
}

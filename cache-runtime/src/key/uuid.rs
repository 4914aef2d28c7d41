//! A short cut for `uuid::Uuid`, whose own formatting takes longer than the rest of a hit.
//!
//! It gives the same words as the hyphenated string, so no key depends on whether it is taken.

use super::KeyBuffer;
use super::word::Label;

const TEXT_LENGTH: u64 = 36;
const DASH: u64 = b'-' as u64;
const LOW_HALF: u64 = 0xffff_ffff;

/// Folds to a constant.
#[inline]
pub(super) fn is_uuid<T: ?Sized>() -> bool {
    matches!(std::any::type_name::<T>(), "uuid::Uuid" | "&uuid::Uuid" | "&&uuid::Uuid")
}

#[inline]
pub(super) fn write(buffer: &mut KeyBuffer, bytes: &[u8; 16]) {
    let quarters = bytes.as_chunks().0;
    let (first, second) = (hex(quarters[0]), hex(quarters[1]));
    let (third, fourth) = (hex(quarters[2]), hex(quarters[3]));
    // 1111 | 1111-222 | 2-2222-3 | 333-3333 | 44444444
    buffer.push(Label::Text.long_header(TEXT_LENGTH, 0) | first << 32);
    buffer.push(first >> 32 | DASH << 32 | second << 40);
    buffer.push(second >> 24 & 0xff | DASH << 8 | second >> 32 << 16 | DASH << 48 | third << 56);
    buffer.push(third >> 8 & 0xff_ffff | DASH << 24 | third & !LOW_HALF);
    buffer.push(fourth);
}

/// Eight lower-case digits, the first in the lowest byte.
#[inline]
fn hex(bytes: [u8; 4]) -> u64 {
    const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
    let packed = u64::from(u32::from_le_bytes(bytes));
    let pairs = (packed | packed << 16) & 0x0000_ffff_0000_ffff;
    let spread = (pairs | pairs << 8) & 0x00ff_00ff_00ff_00ff;
    let digits = (spread >> 4 | spread << 8) & (0x0f * EACH_BYTE);
    let letters = (digits + 6 * EACH_BYTE) >> 4 & EACH_BYTE;
    digits + u64::from(b'0') * EACH_BYTE + letters * u64::from(b'a' - b'0' - 10)
}

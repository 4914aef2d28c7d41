//! Compression of large payloads, and the limits on their size.

use std::cell::Cell;

use super::{Payload, Unshareable};

/// No compressed payload unpacks to more, so that a few stored bytes cannot claim much memory.
const MOST_UNPACKED: usize = 64 << 20;
/// The room for unpacking that a thread keeps.
const MOST_KEPT: usize = 1 << 20;
/// Compression must save one part in this many, to be worth each reader's time.
const LEAST_SAVING: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Plain,
    /// The unpacked length in four little-endian bytes, and then an LZ4 block.
    Lz4,
}

#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    /// As stored.
    pub(crate) most: usize,
    pub(crate) compress_above: usize,
}

/// The compressed form of `bytes`, if that is to be stored in their place.
pub(super) fn compress(bytes: &[u8], sizes: Sizes) -> Result<Option<Vec<u8>>, Unshareable> {
    let length = bytes.len();
    let packed = (length > sizes.compress_above && length <= MOST_UNPACKED)
        .then(|| lz4_flex::block::compress_prepend_size(bytes))
        .filter(|packed| packed.len() <= length - length / LEAST_SAVING || length > sizes.most);
    let fits = packed.as_ref().map_or(length, Vec::len) <= sizes.most;
    fits.then_some(packed).ok_or(Unshareable::TooLarge)
}

impl Payload {
    /// What `read` makes of its plain bytes; `None` if it is damaged.
    pub(crate) fn unpack<T>(&self, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        // A large allocation for each value would make the allocator slow for the value's small ones.
        thread_local!(static ROOM: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        if self.packing == Packing::Plain {
            return read(&self.bytes);
        }
        let (length, block) = lz4_flex::block::uncompressed_size(&self.bytes).ok()?;
        let mut room = ROOM.try_with(Cell::take).unwrap_or_default();
        if room.len() < length {
            room = (length <= MOST_UNPACKED).then(|| vec![0; length])?;
        }
        let unpacked = lz4_flex::block::decompress_into(block, &mut room[..length]).ok()?;
        let value = read(&room[..unpacked]);
        if room.len() <= MOST_KEPT {
            _ = ROOM.try_with(|kept| kept.set(room));
        }
        value
    }
}

//! What one decoding has met, and how deep it may go.

use std::cell::Cell;

/// Each collection, struct, enum, `Some` and newtype is one level.
pub(super) const MAX_DEPTH: u32 = 512;
/// As many as fit the stack of a tokio worker, in a debug build.
pub(super) const SHALLOW: u32 = 128;

/// What one decoding has met.
#[derive(Default)]
pub(super) struct Survey {
    is_too_deep: Cell<bool>,
    struct_sizes: Cell<u64>,
    has_flatten: Cell<bool>,
}

impl Survey {
    pub(super) fn is_too_deep(&self) -> bool {
        self.is_too_deep.get()
    }

    /// The sum of the structs' sizes in memory.
    pub(super) fn struct_sizes(&self) -> u64 {
        self.struct_sizes.get()
    }

    pub(super) fn has_flatten(&self) -> bool {
        self.has_flatten.get()
    }

    pub(super) fn note_too_deep(&self) {
        self.is_too_deep.set(true);
    }

    pub(super) fn add_flattening<T>(&self) {
        self.has_flatten.set(true);
        self.add_struct::<T>();
    }

    #[inline]
    pub(super) fn add_struct<T>(&self) {
        self.struct_sizes.set(self.struct_sizes.get().wrapping_add(size_of::<T>() as u64));
    }
}

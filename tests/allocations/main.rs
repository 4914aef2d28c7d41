//! What the cache allocates and holds. This has a binary of its own, because it replaces the allocator.

mod budget;
mod estimate;
mod heap;
mod hits;

//! What a fleet shares.

pub(crate) mod rate;
pub(crate) mod redis;

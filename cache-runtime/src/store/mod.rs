//! What a fleet shares.

pub(crate) mod rate;

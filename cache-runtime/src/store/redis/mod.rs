//! The store on Redis.

pub(crate) mod link;

//! The store on Redis.

mod entries;
pub(crate) mod layout;
pub(crate) mod link;
mod message;
mod offer;

pub(crate) use self::entries::RedisEntries;

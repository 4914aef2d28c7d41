//! The store on Redis.

mod entries;
pub(crate) mod layout;
mod message;
mod offer;

pub(crate) use self::entries::RedisEntries;

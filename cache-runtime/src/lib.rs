//! One attribute that protects a database from cache stampedes.

mod clock;
mod error;
mod keeper;

pub use error::{Error, RedisFault};

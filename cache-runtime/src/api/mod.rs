//! What users call on a runtime.

mod filter_keys;
mod runtime;
#[cfg(feature = "test-util")]
pub mod testing;
mod transaction;

pub use self::filter_keys::FilterKeys;
pub use self::runtime::{EnterGuard, Runtime, init, runtime};
pub use self::transaction::transaction;

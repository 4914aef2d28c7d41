//! One attribute that protects a database from cache stampedes.

mod call;
mod clock;
mod config;
mod display;
mod envelope;
mod error;
mod filter;
mod function;
mod guard;
mod health;
mod hot;
mod keeper;
mod key;
mod load;
mod local;
#[cfg(feature = "metrics")]
mod metrics;
mod payload;
mod runtime;
mod stats;
mod store;
mod tasks;
#[cfg(feature = "test-util")]
pub mod testing;
mod transaction;
mod warm;

pub use cache_macros::cached;
#[doc(hidden)]
pub use call::__private;
pub use call::{Entry, Source};
pub use config::{
    Config, FunctionConfig, HotspotConfig, LocalConfig, OriginConfig, RedisTarget, RefreshConfig,
};
pub use error::{Error, RedisFault};
pub use filter::FilterError;
pub use guard::{BreakerState, OriginHealth, RateLimiter, Reason, Rejected};
pub use health::{Health, RedisState};
pub use hot::HotKey;
pub use load::{Peeked, WarmCause};
pub use runtime::{EnterGuard, Runtime, init, runtime};
pub use stats::{FunctionStats, Stats};
pub use transaction::transaction;
pub use warm::{
    Warm, WarmFailure, WarmItem, WarmItems, WarmReport, WarmingJob, WarmingJobBuilder, warm,
};

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..proptest::test_runner::Config::default()
    }
}

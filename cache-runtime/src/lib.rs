//! One attribute that protects a database from cache stampedes, across a fleet that shares Redis.
//!
//! ```
//! use cache_runtime::{Config, cached};
//!
//! #[cached(strategy = "logical_expire", ttl = 30, entry = price_entry)]
//! async fn price(product: u64) -> std::io::Result<Option<u32>> {
//!     Ok(Some(100)) // the query
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! cache_runtime::init(Config::default()).await?; // or `Config::redis(url)`
//! assert_eq!(price(42).await?, Some(100));
//! price_entry(42).invalidate().await?; // after a write
//! # Ok(()) }
//! ```
//!
//! A call looks in process memory, then in Redis, and only then runs the function's body. Running
//! the body is a *load*, what it talks to is the *origin*, and the processes that share a Redis and
//! a namespace are the *fleet*.
//!
//! | To | See |
//! |---|---|
//! | cache a function | [`cached`] |
//! | start up | [`init`], [`Config`], [`warm`] |
//! | invalidate | [`Entry`], [`Runtime`], [`transaction`] |
//! | watch | [`Runtime::stats`], [`Runtime::health`], [`Runtime::hot_keys`] |
//!
//! | Feature | Adds |
//! |---|---|
//! | `cluster`, `sentinel`, `tls` | those forms of [`RedisTarget`] |
//! | `metrics` | counters and gauges through the `metrics` facade |
//! | `test-util` | the `testing` module: isolated runtimes on tokio's clock |

#[cfg(feature = "admin")]
#[doc(hidden)]
pub mod admin;
mod api;
mod backup;
mod bloom;
#[doc(hidden)]
mod catalog;
mod clock;
mod config;
mod display;
mod envelope;
mod error;
mod expansion;
mod flow;
mod function;
mod guard;
mod health;
mod hot;
mod invalidation;
mod keeper;
mod key;
mod local;
#[cfg(feature = "metrics")]
mod metrics;
mod payload;
mod pins;
mod redis;
mod stats;
mod store;
mod tasks;
mod warm;

#[cfg(feature = "test-util")]
pub use api::testing;
pub use api::{EnterGuard, FilterKeys, Runtime, init, runtime, transaction};
pub use bloom::FilterError;
pub use cache_macros::cached;
pub use config::{
    Config, FunctionConfig, HotspotConfig, LocalConfig, OriginConfig, RedisTarget, RefreshConfig,
};
pub use error::{Error, RedisFault};
#[doc(hidden)]
pub use expansion::__private;
pub use expansion::{BatchEntry, BatchSource, Entry, Source};
pub use flow::Peeked;
pub use guard::{BreakerState, OriginHealth, RateLimiter, Reason, Rejected};
pub use health::{Health, RedisState};
pub use hot::HotKey;
pub use stats::{FunctionStats, Stats};
/// The version that [`RedisTarget::tls_config`] takes.
#[cfg(feature = "tls")]
pub use tokio_rustls::rustls;
pub use warm::{
    Warm, WarmCause, WarmFailure, WarmItem, WarmItems, WarmReport, WarmingJob, WarmingJobBuilder,
    warm,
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

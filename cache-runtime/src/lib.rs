//! One attribute that protects a database from cache stampedes.

mod clock;
mod config;
mod error;
mod guard;
mod keeper;
mod store;

pub use config::{
    Config, FunctionConfig, HotspotConfig, LocalConfig, OriginConfig, RedisTarget, RefreshConfig,
};
pub use error::{Error, RedisFault};
pub use guard::{BreakerState, OriginHealth, RateLimiter, Reason, Rejected};

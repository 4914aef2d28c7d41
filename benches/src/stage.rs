//! What most sections start from: a Redis of their own, and the cache attached to it.

use cache_runtime::Config;
use cache_tests::Redis;
use tokio::runtime::{Builder, Runtime};

use crate::contender::{LONG_TTL, Setup};

pub struct Stage {
    pub tokio: Runtime,
    pub cache: cache_runtime::Runtime,
    pub redis: Redis,
}

impl Stage {
    /// One application thread, and the defaults as `configure` leaves them.
    pub fn new(configure: impl FnOnce(Config) -> Config) -> Self {
        Self::on(one_thread(), configure)
    }

    pub fn on(tokio: Runtime, configure: impl FnOnce(Config) -> Config) -> Self {
        let redis = Redis::start();
        let cache = tokio.block_on(init(configure(Setup::new(redis.url(), LONG_TTL).config())));
        Self { tokio, cache, redis }
    }

    pub fn setup(&self) -> Setup {
        Setup::new(self.redis.url(), LONG_TTL)
    }
}

pub fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().expect("a tokio runtime")
}

pub async fn init(config: Config) -> cache_runtime::Runtime {
    cache_runtime::init(config).await.expect("Redis is up")
}

/// A further member of the fleet, in this process.
pub async fn join(config: Config) -> cache_runtime::Runtime {
    cache_runtime::Runtime::new(config).await.expect("Redis is up")
}

/// Every command that the server has run, those inside scripts included.
pub fn commands(redis: &Redis) -> f64 {
    redis.info("total_commands_processed").expect("Redis is up")
}

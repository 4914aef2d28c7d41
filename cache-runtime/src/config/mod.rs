//! The runtime's settings: what they are, how they are read, and which values are possible.

mod read;
pub(crate) mod redis_target;
mod sections;
mod validate;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use self::read::{Setting, Size, Threshold, section};
pub use self::redis_target::RedisTarget;
pub use self::sections::{FunctionConfig, HotspotConfig, LocalConfig, OriginConfig, RefreshConfig};

section! {
    /// The settings of a runtime. The default is a cache inside this process, without Redis.
    ///
    /// Build one in code, where each setting is a method of the same name:
    ///
    /// ```
    /// use std::time::Duration;
    /// use cache_runtime::{Config, OriginConfig};
    ///
    /// let config = Config::redis("redis://127.0.0.1")
    ///     .namespace("shop")
    ///     .ttl(Duration::from_secs(60))
    ///     .origin("default", OriginConfig::default().max_qps(100));
    /// ```
    ///
    /// Or read it with any serde loader. There a duration is a number of seconds, a string such as
    /// `"250ms"` or `"5m"`, or `"forever"` ([`Duration::MAX`] in code). A size is a number of
    /// bytes, or a string such as `"8MiB"`. A number or a boolean
    /// may be a string, as in an environment variable.
    ///
    /// ```
    /// let config: cache_runtime::Config = toml::from_str(r#"
    ///     redis = "redis://127.0.0.1"
    ///     ttl = "1m"
    ///     origins.default.max_qps = 100
    /// "#)?;
    /// # Ok::<(), toml::de::Error>(())
    /// ```
    ///
    /// An unknown field or a value of the wrong form fails the loader. A value out of range, or an
    /// unknown function or origin, fails the start of the runtime. Each error names the setting.
    Config {
        /// With `false`, every call runs its function's body. Default: `true`.
        enabled: bool = true,
        /// How long a value is fresh, for functions that give no `ttl`. Default: 30 s.
        ttl: Duration = Duration::from_secs(30),
        /// How long past `ttl` a value is served during a reload, for `logical_expire` functions
        /// that give no `max_stale`. Default: 1 h.
        max_stale: Duration = Duration::from_secs(60 * 60),
        /// How long a call waits for Redis before it goes on alone. Default: 250 ms.
        redis_timeout: Duration = Duration::from_millis(250),
        /// With `false`, the runtime starts while Redis is down and connects later. Default: `true`.
        require_redis: bool = true,
        /// A value that would be larger in Redis, after compression, stays in its process.
        /// Default: 8 MiB.
        max_value_bytes: usize as Size = 8 << 20,
        /// A value whose encoding is larger is compressed, where that saves an eighth. `"off"` is
        /// [`usize::MAX`] in code. Default: 2 KiB.
        compress_above: usize as Threshold = 2 << 10,
        /// Repeats each invalidation after this long, for origins that are read through a lagging
        /// replica. Default: zero, which sends it once.
        invalidate_again_after: Duration = Duration::ZERO,
        /// How long [`shutdown`](crate::Runtime::shutdown) waits for invalidations that are pending.
        /// Default: 10 s.
        shutdown_grace: Duration = Duration::from_secs(10),
        /// The limits of the copies in this process.
        local: LocalConfig = LocalConfig::default(),
        /// Leases and background reloads.
        refresh: RefreshConfig = RefreshConfig::default(),
        /// Hot-key detection.
        hotspot: HotspotConfig = HotspotConfig::default(),
    }
    set by hand {
        redis: Option<RedisTarget> = None,
        backup: Option<RedisTarget> = None,
        namespace: String = "cache".into(),
        origins: BTreeMap<String, OriginConfig> = BTreeMap::new(),
        functions: BTreeMap<String, FunctionConfig> = BTreeMap::new(),
    }
}

impl Config {
    /// The defaults, shared through this Redis: a URL, or any other [`RedisTarget`].
    #[must_use]
    pub fn redis(target: impl Into<RedisTarget>) -> Self {
        Self::default().with_redis(target)
    }

    /// Sets the Redis of a configuration that exists already, such as one read from a file.
    #[must_use]
    pub fn with_redis(mut self, target: impl Into<RedisTarget>) -> Self {
        self.redis = Some(target.into());
        self
    }

    /// A second Redis, which answers when the first misses or is down. Default: none.
    #[must_use]
    pub fn backup(mut self, target: impl Into<RedisTarget>) -> Self {
        self.backup = Some(target.into());
        self
    }

    /// Starts every Redis key. Processes share values only within one namespace. Default: `"cache"`.
    #[must_use]
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// Guards the functions that declare `origin = name`. Those that declare none use `"default"`.
    #[must_use]
    pub fn origin(mut self, name: impl Into<String>, guards: OriginConfig) -> Self {
        self.origins.insert(name.into(), guards);
        self
    }

    /// Overrides the options of the function with this name.
    #[must_use]
    pub fn function(mut self, name: impl Into<String>, overrides: FunctionConfig) -> Self {
        self.functions.insert(name.into(), overrides);
        self
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        Self::read("", source)
    }
}

impl Setting for RedisTarget {
    fn read<'de, D: Deserializer<'de>>(_: &str, source: D) -> Result<Self, D::Error> {
        Self::deserialize(source)
    }
}

/// Reads a duration as a setting has it.
#[cfg(feature = "admin")]
#[expect(clippy::missing_errors_doc, reason = "the error says what to write")]
pub fn parse_duration(setting: &str, text: &str) -> Result<Duration, serde::de::value::Error> {
    Duration::read(setting, serde::de::value::StrDeserializer::new(text))
}

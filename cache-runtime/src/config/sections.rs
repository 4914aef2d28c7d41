//! The tables inside a configuration.

use std::time::Duration;

use super::read::{Size, section};

section! {
    /// `[local]`: the limits of the copies in this process.
    LocalConfig {
        /// The memory for the copies of all functions together. Default: 128 MiB.
        total_bytes: usize as Size = 128 << 20,
        /// How many values each function may keep. Default: any number, or 10,000 of values that
        /// cannot be weighed.
        max_entries: usize = usize::MAX,
        /// How many bytes each function may keep. Default: all of `total_bytes`.
        max_bytes: usize as Size = usize::MAX,
        /// A copy this old is checked against Redis again, while Redis is up. Default: 60 s.
        max_age: Duration = Duration::from_secs(60),
    }
}

section! {
    /// `[refresh]`: leases and background reloads.
    RefreshConfig {
        /// How many background reloads run at once. Cold loads do not queue here. Default: 64.
        workers: usize = 64,
        /// The length of a lease, which is renewed while its load runs. Default: 3 s.
        lock_timeout: Duration = Duration::from_secs(3),
        /// A load that is slower than this no longer holds others back. Default: 30 s.
        takeover_after: Duration = Duration::from_secs(30),
        /// How many keys each `never_expire` function keeps reloading. Further keys expire
        /// logically. Default: 10,000.
        max_pinned: usize = 10_000,
    }
}

section! {
    /// `[hotspot]`: hot-key detection.
    HotspotConfig {
        /// With `false`, calls are not counted and no key is hot. Default: `true`.
        enabled: bool = true,
        /// How often each process adds its counts to the fleet's. Default: 10 s.
        interval: Duration = Duration::from_secs(10),
        /// The calls in one interval, over the fleet, that make a key hot. Default: 10,000.
        threshold: u64 = 10_000,
        /// How many keys can be hot at once. Default: 100.
        top: usize = 100,
        /// How long before its expiry a hot key is reloaded; scaled down for a short `ttl`.
        /// Default: 5 s.
        refresh_before: Duration = Duration::from_secs(5),
    }
}

section! {
    /// `[origins.NAME]`: the guards of one origin. A guard that is not set does not apply.
    ///
    /// Any of `error_percent`, `min_calls` and `open_for` turns the breaker on.
    OriginConfig optional {
        /// Loads a second, over the fleet.
        max_qps: u32,
        /// Loads at once, in this process.
        max_concurrent: usize,
        /// The share of recent loads that must fail for the breaker to open. Default: 50.
        error_percent: u32,
        /// How many recent loads it takes before the breaker can open. Default: 20.
        min_calls: u32,
        /// How long an open breaker refuses loads before it lets one try. Default: 5 s.
        open_for: Duration,
    }
}

section! {
    /// `[functions.NAME]`: settings that win over one function's attribute, without a rebuild.
    FunctionConfig optional {
        /// With `false`, every call runs the body.
        enabled: bool,
        /// How long a value is fresh. Zero turns caching off.
        ttl: Duration,
        /// How long past `ttl` the old value is served during a reload.
        max_stale: Duration,
        /// How long past `ttl` the old value stands in for a failed or refused load.
        stale_if_error: Duration,
        /// The reload period under `never_expire`.
        refresh_every: Duration,
        /// How long `None` is fresh.
        null_ttl: Duration,
        /// How long an error that can be shared is kept.
        error_ttl: Duration,
        /// A load that runs longer is dropped, as a refusal.
        timeout: Duration,
        /// With `false`, values that are made from this function's do not depend on them.
        propagate: bool,
        /// In place of [`LocalConfig::max_entries`].
        max_entries: usize,
        /// In place of [`LocalConfig::max_bytes`].
        max_bytes: usize as Size,
        /// In place of [`LocalConfig::max_age`].
        max_age: Duration,
    }
}

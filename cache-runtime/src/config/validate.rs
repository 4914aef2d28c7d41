//! Which values each setting can take.

use std::fmt::Debug;
use std::time::Duration;

use super::{Config, FunctionConfig, OriginConfig};
use crate::Error;

/// Redis counts in milliseconds.
const INSTANT: Duration = Duration::from_millis(1);
/// The shortest period of a timer that talks to Redis each time.
const BRIEF: Duration = Duration::from_millis(10);
/// The longest of the runtime's own timers.
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The longest string that Redis accepts.
const REDIS_STRING_BYTES: usize = 512 << 20;
const MAX_NAMESPACE_BYTES: usize = 128;
const MAX_TASKS: usize = 1_000_000;
const MAX_HOT_KEYS: usize = 1_000;
const MAX_BREAKER_WINDOW: u32 = 100_000;

impl Config {
    /// Checks all but the names of functions and origins, which only the engine knows.
    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.validate_servers()?;
        self.validate_namespace()?;

        let top = Within("");
        top.between("redis_timeout", self.redis_timeout, INSTANT, DAY)?;
        top.between("max_value_bytes", self.max_value_bytes, 1, REDIS_STRING_BYTES)?;
        top.between("invalidate_again_after", self.invalidate_again_after, Duration::ZERO, DAY)?;
        top.between("shutdown_grace", self.shutdown_grace, Duration::ZERO, DAY)?;

        let local = Within("local.");
        local.at_least("total_bytes", self.local.total_bytes, 1)?;
        local.at_least("max_entries", self.local.max_entries, 1)?;
        local.at_least("max_bytes", self.local.max_bytes, 1)?;

        let refresh = Within("refresh.");
        refresh.between("workers", self.refresh.workers, 1, MAX_TASKS)?;
        refresh.between("lock_timeout", self.refresh.lock_timeout, BRIEF, DAY)?;
        refresh.between("takeover_after", self.refresh.takeover_after, BRIEF, DAY)?;

        let hotspot = Within("hotspot.");
        hotspot.between("interval", self.hotspot.interval, BRIEF, DAY)?;
        hotspot.at_least("threshold", self.hotspot.threshold, 1)?;
        hotspot.between("top", self.hotspot.top, 1, MAX_HOT_KEYS)?;
        hotspot.between("refresh_before", self.hotspot.refresh_before, Duration::ZERO, DAY)?;

        for (name, origin) in &self.origins {
            origin.validate(&Within(&format!("origins.{name}.")))?;
        }
        for (name, function) in &self.functions {
            function.validate(&Within(&format!("functions.{name}.")))?;
        }
        Ok(())
    }

    fn validate_servers(&self) -> Result<(), Error> {
        if self.backup.is_some() && self.redis.is_none() {
            return Err(Within("").invalid("backup", "a backup needs `redis` to be set too"));
        }
        for (setting, target) in [("redis", &self.redis), ("backup", &self.backup)] {
            if let Some(target) = target {
                target.validate(setting)?;
            }
        }
        Ok(())
    }

    fn validate_namespace(&self) -> Result<(), Error> {
        // A brace would be a Cluster hash tag, and put every key on one node.
        let unfit = |c: char| matches!(c, '{' | '}') || c.is_whitespace() || c.is_control();
        let fits = (1..=MAX_NAMESPACE_BYTES).contains(&self.namespace.len());
        if fits && !self.namespace.contains(unfit) {
            return Ok(());
        }
        let problem = format!(
            "it must be 1 to {MAX_NAMESPACE_BYTES} bytes, without braces, spaces or control characters"
        );
        Err(Within("").invalid("namespace", problem))
    }
}

impl OriginConfig {
    fn validate(&self, table: &Within<'_>) -> Result<(), Error> {
        table.at_least("max_qps", self.max_qps, 1)?;
        table.at_least("max_concurrent", self.max_concurrent, 1)?;
        table.between("error_percent", self.error_percent, 1, 100)?;
        table.between("min_calls", self.min_calls, 1, MAX_BREAKER_WINDOW)?;
        table.between("open_for", self.open_for, INSTANT, DAY)
    }
}

impl FunctionConfig {
    fn validate(&self, table: &Within<'_>) -> Result<(), Error> {
        table.at_least("refresh_every", self.refresh_every, INSTANT)?;
        table.at_least("timeout", self.timeout, INSTANT)?;
        table.at_least("max_entries", self.max_entries, 1)?;
        table.at_least("max_bytes", self.max_bytes, 1)
    }
}

/// Checks the settings whose paths start with this. One that is not set passes.
struct Within<'a>(&'a str);

impl Within<'_> {
    fn at_least<T>(&self, field: &str, value: impl Into<Option<T>>, least: T) -> Result<(), Error>
    where
        T: Copy + Ord + Debug,
    {
        match value.into() {
            Some(value) if value < least => {
                Err(self.invalid(field, format!("it must be at least {least:?}, not {value:?}")))
            }
            _ => Ok(()),
        }
    }

    fn between<T>(
        &self,
        field: &str,
        value: impl Into<Option<T>>,
        least: T,
        most: T,
    ) -> Result<(), Error>
    where
        T: Copy + Ord + Debug,
    {
        match value.into() {
            Some(value) if value > most => {
                Err(self.invalid(field, format!("it must be at most {most:?}")))
            }
            value => self.at_least::<T>(field, value, least),
        }
    }

    fn invalid(&self, field: &str, problem: impl Into<String>) -> Error {
        Error::Config { setting: format!("{}{field}", self.0), problem: problem.into() }
    }
}

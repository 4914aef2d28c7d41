//! What a process says of itself. `docs/operations.md` gives the layout.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::config::redis_target::Whereabouts;
use crate::function::policy::{Class, Policy};
use crate::function::registry::Named;
use crate::function::{Strategy, Tier};
use crate::key::{Exposure, Part};
use crate::store::LONGEST_EXPIRY;

/// A running process has sent its records within this time.
pub const SEEN_WITHIN: Duration = super::CHECK_IN_EVERY.saturating_mul(2);

/// One member of the catalog. Processes that say the same share it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Process(Process),
    Build(Build),
    Usage(Usage),
    /// The server that holds this record is that process's backup.
    BackupOf(u64),
}

impl Record {
    /// How long it stays after it was last sent.
    #[must_use]
    pub fn lifetime(&self) -> Duration {
        match self {
            // A tool that only invalidates may be run all the time, and loads nothing.
            Self::Process(Process { build: None, .. }) => SEEN_WITHIN,
            Self::Process(_) | Self::BackupOf(_) => Duration::from_secs(24 * 60 * 60),
            Self::Build(_) | Self::Usage(_) => LONGEST_EXPIRY,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub id: u64,
    pub host: String,
    pub pid: u32,
    /// The name of its executable.
    pub program: String,
    /// The version of this crate.
    pub library: String,
    /// The format of the values that it writes.
    pub format: u8,
    /// The id of its build, unless it has no cached function.
    pub build: Option<u64>,
    pub backup: Option<Whereabouts>,
    pub redis_timeout: Duration,
    pub invalidate_again_after: Duration,
    /// The interval and the threshold of hot keys, unless their detection is off.
    pub hotspot: Option<(Duration, u64)>,
}

/// The functions of one program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Build {
    /// A digest of the rest.
    pub id: u64,
    /// Each with a digest of it.
    pub functions: Vec<(u64, Declared)>,
}

impl Build {
    pub(super) fn of(functions: &[Named]) -> Self {
        let declared = functions.iter().map(Declared::of);
        let functions: Vec<_> = declared.map(|it| (digest(&it), it)).collect();
        Self { id: digest(&functions), functions }
    }
}

/// What a function's attribute says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declared {
    pub name: String,
    pub version: u32,
    pub strategy: Strategy,
    pub tier: Tier,
    /// Each part and its type, as the source has them.
    pub key: Vec<(String, String)>,
    pub secret: bool,
    pub bloom: bool,
    pub origin: String,
}

impl Declared {
    fn of(Named { function, name }: &Named) -> Self {
        let spec = &function.spec;
        Self {
            name: name.to_string(),
            version: spec.version,
            strategy: spec.strategy,
            tier: spec.tier,
            key: spec.key_parts.iter().map(|&(part, ty)| (part.into(), ty.into())).collect(),
            secret: spec.exposure == Exposure::Secret,
            bloom: spec.bloom.is_some(),
            origin: spec.origin.into(),
        }
    }
}

/// What only a function's first call shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    /// The digest of what is declared.
    pub function: u64,
    /// What its keys have looked like, in each way that it has been called.
    pub keys: Vec<Vec<Part>>,
    pub enabled: bool,
    /// Under `never_expire`, the period of reloads.
    pub ttl: Duration,
    pub null_ttl: Duration,
    pub max_stale: Duration,
    pub stale_if_error: Duration,
    pub timeout: Option<Duration>,
}

impl Usage {
    pub(super) fn of(named: &Named, policy: &Policy) -> Self {
        let (Policy { enabled, ttl, null_ttl, timeout, .. }, grace) =
            (policy.clone(), policy.grace(Class::Ordinary));
        Self {
            function: digest(&Declared::of(named)),
            keys: named.function.key_parts.learned(),
            enabled,
            ttl,
            null_ttl,
            max_stale: grace.max_stale,
            stale_if_error: grace.stale_if_error,
            timeout,
        }
    }
}

pub(super) fn encode(record: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(record).expect("records are plain data")
}

fn digest(record: &impl Serialize) -> u64 {
    xxh3_64(&encode(record))
}

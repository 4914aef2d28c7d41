//! What the attribute says about a function, and how that becomes a name and a policy.

mod hooks;
pub(crate) mod key_parts;
pub(crate) mod policy;
pub(crate) mod registry;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use hooks::{AnyValue, Estimate, Hooks, Value, ValueKind};
pub(crate) use hooks::{OWN_TYPE, typed};

use self::key_parts::KeyParts;
use crate::key::Exposure;

/// What happens when a value's `ttl` has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// One caller loads, and the others wait for it.
    Mutex,
    /// Callers get the old value while one background load replaces it.
    LogicalExpire,
    /// Called keys are reloaded on a schedule.
    NeverExpire,
}

/// Where a function's values are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    /// In Redis, with a copy in each process.
    Both,
    /// In Redis alone.
    Redis,
    /// In the process alone.
    Local,
}

/// The attribute's time options. Those left out come from the configuration.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long a value is fresh.
    pub ttl: Option<Duration>,
    /// How long past `ttl` it is served during a reload.
    pub max_stale: Option<Duration>,
    /// How long past `ttl` it stands in for a failed load.
    pub stale_if_error: Option<Duration>,
    /// The reload period of a pinned key.
    pub refresh_every: Option<Duration>,
    /// How long `None` is fresh.
    pub null_ttl: Option<Duration>,
    /// How long a shared error is kept.
    pub error_ttl: Option<Duration>,
    /// How long a load may run.
    pub timeout: Option<Duration>,
    /// How long a batch function's call waits for others to share its run.
    pub gather: Option<Duration>,
    /// The largest share by which a freshness is shortened.
    pub jitter: Option<f64>,
}

impl Timing {
    /// No option set.
    pub const DEFAULT: Self = Self {
        ttl: None,
        max_stale: None,
        stale_if_error: None,
        refresh_every: None,
        null_ttl: None,
        error_ttl: None,
        timeout: None,
        gather: None,
        jitter: None,
    };
}

/// The size of a function's Bloom filter.
#[derive(Clone, Copy, Debug)]
pub struct Bloom {
    /// How many keys it is made for.
    pub items: u64,
    /// The share of absent keys that it lets through when full.
    pub error: f64,
}

/// The attribute's options, as far as they do not depend on types.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// The type name of an item nested in the function, which gives its path.
    pub marker: fn() -> &'static str,
    /// The names of the entry function and of the function, where the marker is in the former.
    pub entry: Option<(&'static str, &'static str)>,
    /// File, line and column, which tell equal paths apart.
    pub location: (&'static str, u32, u32),
    /// The name that replaces the path.
    pub name: Option<&'static str>,
    /// Versions keep separate values.
    pub version: u32,
    /// What happens at expiry.
    pub strategy: Strategy,
    /// Where values are kept.
    pub tier: Tier,
    /// Each of the key's parts and its type, as they are written. An expression's type is `_`.
    pub key_parts: &'static [(&'static str, &'static str)],
    /// Whether values that are made from this function's depend on them.
    pub propagate: bool,
    /// Whether the key may leave the process.
    pub exposure: Exposure,
    /// The name of the guard over the body.
    pub origin: &'static str,
    /// The filter of keys that exist.
    pub bloom: Option<Bloom>,
    /// The most ids for one run of a batch function's body.
    pub max_ids: usize,
    /// Evaluated once in a process, when the function or its entry is first used.
    pub timing: fn() -> Timing,
}

impl Spec {
    /// The options of a bare `#[cached]`.
    pub const DEFAULT: Self = Self {
        marker: || "",
        entry: None,
        location: ("", 0, 0),
        name: None,
        version: 0,
        strategy: Strategy::Mutex,
        tier: Tier::Both,
        key_parts: &[],
        propagate: true,
        exposure: Exposure::Readable,
        origin: "default",
        bloom: None,
        max_ids: 1000,
        timing: || Timing::DEFAULT,
    };
}

/// The static that stands for one cached function.
#[derive(Debug)]
pub struct Function {
    pub(crate) spec: Spec,
    /// Its place in the registry, and so in every runtime. Out of range until the first runtime.
    index: AtomicUsize,
    timing: OnceLock<Timing>,
    pub(crate) key_parts: KeyParts,
}

impl Function {
    /// Describes a function. It must also be submitted as a [`Registration`].
    #[must_use]
    pub const fn new(spec: Spec) -> Self {
        Self {
            spec,
            index: AtomicUsize::new(usize::MAX),
            timing: OnceLock::new(),
            key_parts: KeyParts::new(),
        }
    }

    #[inline]
    pub(crate) fn index(&self) -> usize {
        self.index.load(Ordering::Relaxed)
    }

    pub(crate) fn timing(&self) -> &Timing {
        self.timing.get_or_init(self.spec.timing)
    }
}

/// Makes a function known before its first call, so that its name can be checked and used.
#[derive(Debug)]
pub struct Registration(pub &'static Function);

inventory::collect!(Registration);

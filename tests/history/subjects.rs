//! The cached functions under test: every strategy on every tier, with long and short lifetimes.

use std::sync::Arc;
use std::time::Duration;

use cache_runtime::{Config, Error, FunctionConfig, Peeked, cached};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::origin::{Answer, Origin, Row};

pub const KEYS: u8 = 16;
pub const TAGS: u8 = 8;

/// One key of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Item {
    pub function: u8,
    pub key: u8,
}

impl Item {
    pub fn functions() -> u8 {
        SUBJECTS.len().try_into().unwrap()
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::functions()).flat_map(|function| (0..KEYS).map(move |key| Self { function, key }))
    }

    pub fn random(random: &mut fastrand::Rng) -> Self {
        Self { function: random.u8(..Self::functions()), key: random.u8(..KEYS) }
    }

    pub fn subject(self) -> &'static Subject {
        &SUBJECTS[usize::from(self.function)]
    }

    pub fn tag(self) -> Option<u8> {
        self.subject().is_tagged.then_some(self.key % TAGS)
    }

    pub fn entry(self, origin: &Arc<Origin>) -> Handle {
        Handle { origin: origin.clone(), item: self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Mutex,
    LogicalExpire,
    NeverExpire,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Both,
    Redis,
    Local,
}

pub struct Lifetime {
    /// Also `null_ttl` and `refresh_every`.
    pub ttl: Duration,
    pub max_stale: Duration,
    pub stale_if_error: Duration,
}

const fn lifetime(ttl: u64, max_stale: u64, stale_if_error: u64) -> Lifetime {
    Lifetime {
        ttl: Duration::from_millis(ttl),
        max_stale: Duration::from_millis(max_stale),
        stale_if_error: Duration::from_millis(stale_if_error),
    }
}

/// Longer than any run, so that no expiry hides a lost invalidation.
const HOUR: u64 = 3_600_000;

type Found = Option<Peeked<Option<Row>>>;
type Sent = BoxFuture<'static, Result<(), Error>>;

pub struct Subject {
    pub name: &'static str,
    pub strategy: Strategy,
    pub tier: Tier,
    pub lifetime: Lifetime,
    is_tagged: bool,
    call: fn(Handle) -> BoxFuture<'static, Answer>,
    refresh: fn(Handle) -> BoxFuture<'static, Answer>,
    peek: fn(Handle) -> BoxFuture<'static, Found>,
    invalidate: fn(Handle) -> Sent,
    expire: fn(Handle) -> Sent,
    set: fn(Handle, Answer) -> Sent,
}

/// An item's entry, whichever function it belongs to.
pub struct Handle {
    origin: Arc<Origin>,
    item: Item,
}

impl Handle {
    pub async fn call(self) -> Answer {
        (self.item.subject().call)(self).await
    }

    pub async fn refresh(self) -> Answer {
        (self.item.subject().refresh)(self).await
    }

    pub async fn peek(self) -> Found {
        (self.item.subject().peek)(self).await
    }

    pub async fn invalidate(self) -> Result<(), Error> {
        (self.item.subject().invalidate)(self).await
    }

    pub async fn expire(self) -> Result<(), Error> {
        (self.item.subject().expire)(self).await
    }

    pub async fn set(self, answer: Answer) -> Result<(), Error> {
        (self.item.subject().set)(self, answer).await
    }
}

macro_rules! subjects {
    ($($name:ident: $strategy:ident $strategy_name:tt, $tier:ident $tier_name:tt,
        $lifetime:expr $(, $tags:ident)?;)*) => {
        $(mod $name {
            use super::{Answer, Arc, Item, Origin, cached};

            // The key leaves the function out, so that equal keys of different functions meet.
            #[cached(strategy = $strategy_name, tier = $tier_name, jitter = 0.0, key(item.key),
                $($tags(item.key % super::TAGS),)? entry = entry)]
            pub async fn read(origin: Arc<Origin>, item: Item) -> Answer {
                origin.load(item).await
            }
        })*

        pub static SUBJECTS: &[Subject] = &[$(Subject {
            name: concat!(stringify!($name), "::read"),
            strategy: Strategy::$strategy,
            tier: Tier::$tier,
            lifetime: $lifetime,
            is_tagged: !stringify!($($tags)?).is_empty(),
            call: |it| Box::pin($name::read(it.origin, it.item)),
            refresh: |it| Box::pin($name::entry(it.origin, it.item).refresh()),
            peek: |it| $name::entry(it.origin, it.item).peek(),
            invalidate: |it| $name::entry(it.origin, it.item).invalidate(),
            expire: |it| $name::entry(it.origin, it.item).expire(),
            set: |it, answer| $name::entry(it.origin, it.item).set(answer),
        }),*];
    };
}

subjects! {
    mutex_both: Mutex "mutex", Both "both", lifetime(HOUR, 0, 0), tags;
    mutex_redis: Mutex "mutex", Redis "redis", lifetime(HOUR, 0, 0);
    mutex_local: Mutex "mutex", Local "local", lifetime(HOUR, 0, 300), tags;
    logical_both: LogicalExpire "logical_expire", Both "both", lifetime(HOUR, 300, 300);
    logical_redis: LogicalExpire "logical_expire", Redis "redis", lifetime(HOUR, 300, 600), tags;
    logical_local: LogicalExpire "logical_expire", Local "local", lifetime(HOUR, 300, 300);
    never_both: NeverExpire "never_expire", Both "both", lifetime(HOUR, 0, 0), tags;
    never_redis: NeverExpire "never_expire", Redis "redis", lifetime(HOUR, 0, 0);
    never_local: NeverExpire "never_expire", Local "local", lifetime(HOUR, 0, 0), tags;
    brief_mutex_both: Mutex "mutex", Both "both", lifetime(200, 0, 400);
    brief_mutex_redis: Mutex "mutex", Redis "redis", lifetime(500, 300, 600), tags;
    brief_mutex_local: Mutex "mutex", Local "local", lifetime(200, 0, 0);
    brief_logical_both: LogicalExpire "logical_expire", Both "both", lifetime(500, 300, 900), tags;
    brief_logical_redis: LogicalExpire "logical_expire", Redis "redis", lifetime(500, 600, 100);
    brief_logical_local: LogicalExpire "logical_expire", Local "local", lifetime(500, 300, 300), tags;
    brief_never_both: NeverExpire "never_expire", Both "both", lifetime(900, 0, 0);
    brief_never_redis: NeverExpire "never_expire", Redis "redis", lifetime(900, 0, 0), tags;
    brief_never_local: NeverExpire "never_expire", Local "local", lifetime(900, 0, 0);
    cramped_both: Mutex "mutex", Both "both", lifetime(HOUR, 0, 0);
}

/// Adds each function's lifetime.
pub fn configure(config: Config) -> Config {
    SUBJECTS.iter().fold(config, |config, Subject { name, strategy, lifetime, .. }| {
        let own = FunctionConfig::default().null_ttl(lifetime.ttl);
        let own = match strategy {
            Strategy::NeverExpire => own.refresh_every(lifetime.ttl),
            Strategy::Mutex | Strategy::LogicalExpire => own
                .ttl(lifetime.ttl)
                .max_stale(lifetime.max_stale)
                .stale_if_error(lifetime.stale_if_error),
        };
        let is_cramped = name.starts_with("cramped");
        config.function(*name, if is_cramped { own.max_entries(4) } else { own })
    })
}

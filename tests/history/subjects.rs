//! The cached functions under test: every strategy on every tier, with long and short lifetimes,
//! and some that take lists of keys, are made from others or take their tags from their values.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cache_runtime::{Config, Error, FunctionConfig, Peeked, cached};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::origin::{Answer, Broken, Origin, Row};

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

    /// Whether any of its values can carry the tag.
    pub fn may_carry(self, tag: u8) -> bool {
        match self.subject().tags {
            Tags::None => false,
            Tags::OfKey => tag == self.key % TAGS,
            Tags::OfValue => [self.key, self.key + 1].map(|it| it % TAGS).contains(&tag),
        }
    }

    /// The item that its loads call.
    pub fn input(self) -> Option<Self> {
        let name = self.subject().input?;
        let function = (0..Self::functions()).find(|&it| SUBJECTS[usize::from(it)].name == name)?;
        Some(Self { function, ..self })
    }

    /// Itself, or one of the items that are made from it, at any depth.
    pub fn or_dependant(self, random: &mut fastrand::Rng) -> Self {
        let calls_it = |it: &u8| SUBJECTS[usize::from(*it)].input == Some(self.subject().name);
        let callers: Vec<_> = (0..Self::functions()).filter(calls_it).collect();
        match random.choice(callers).filter(|_| random.bool()) {
            Some(function) => Self { function, ..self }.or_dependant(random),
            None => self,
        }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tags {
    None,
    OfKey,
    /// Through `tags_from`.
    OfValue,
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
    pub tags: Tags,
    /// A call then asks for other keys too.
    pub is_batch: bool,
    /// The name of the function that its body calls.
    input: Option<&'static str>,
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

/// A module with the function `read`, and what a [`Subject`] calls of it.
macro_rules! function {
    ($name:ident, ($($option:tt)*), tags($($tags:ident)?), tags_from($($tags_from:ident)?)) => {
        mod $name {
            use super::*;

            // The key leaves the function out, so that equal keys of different functions meet.
            #[cached($($option)*, jitter = 0.0, key(item.key), $(tags(item.$tags % TAGS),)?
                $(tags_from = |row| row.map(|it| it.$tags_from()),)? entry = entry)]
            pub async fn read(origin: Arc<Origin>, item: Item) -> Answer {
                origin.load(item).await
            }

            pub async fn call(Handle { origin, item }: Handle) -> Answer {
                read(origin, item).await
            }

            pub async fn refresh(Handle { origin, item }: Handle) -> Answer {
                entry(origin, item).refresh().await
            }

            pub fn set(Handle { origin, item }: Handle, answer: Answer) -> Sent {
                entry(origin, item).set(answer)
            }
        }
    };
    ($name:ident, ($($option:tt)*), tags($($tags:ident)?), tags_from($($tags_from:ident)?), batch($($setting:tt)*)) => {
        mod $name {
            use super::*;

            #[cached($($option)*, jitter = 0.0, batch(item in items, $($setting)*), key(item.key),
                $(tags(item.$tags % TAGS),)? $(tags_from = |row| [row.$tags_from()],)? entry = entry)]
            pub async fn read(origin: Arc<Origin>, items: &[Item]) -> Result<HashMap<Item, Row>, Broken> {
                Ok(origin.load_all(items).await?.into_iter().map(|row| (row.item, row)).collect())
            }

            pub async fn call(Handle { origin, item }: Handle) -> Answer {
                let items = [3, 0, 1].map(|step| Item { key: (item.key + step) % KEYS, ..item });
                Ok(read(origin, &items).await?.remove(&item))
            }

            pub async fn refresh(Handle { origin, item }: Handle) -> Answer {
                Ok(entry(origin, item).refresh().await?.remove(&item))
            }

            pub fn set(Handle { origin, item }: Handle, answer: Answer) -> Sent {
                let entry = entry(origin, item);
                answer.map_or_else(|_| entry.invalidate(), |row| entry.set(row))
            }
        }
    };
}

macro_rules! subjects {
    ($($name:ident: $strategy:ident $strategy_name:tt, $tier:ident $tier_name:tt,
        $lifetime:expr $(, tags($tags:ident))? $(, tags_from($tags_from:ident))? $(, calls($input:ident))?
        $(, batch $settings:tt)?;)*) => {
        $(function!($name, (strategy = $strategy_name, tier = $tier_name), tags($($tags)?),
            tags_from($($tags_from)?) $(, batch $settings)?);)*

        pub static SUBJECTS: &[Subject] = &[$(Subject {
            name: concat!(stringify!($name), "::read"),
            strategy: Strategy::$strategy,
            tier: Tier::$tier,
            lifetime: $lifetime,
            tags: match (stringify!($($tags)?).is_empty(), stringify!($($tags_from)?).is_empty()) {
                (false, _) => Tags::OfKey,
                (_, false) => Tags::OfValue,
                _ => Tags::None,
            },
            is_batch: !stringify!($($settings)?).is_empty(),
            input: [$(concat!(stringify!($input), "::read"))?].first().copied(),
            call: |it| Box::pin($name::call(it)),
            refresh: |it| Box::pin($name::refresh(it)),
            peek: |it| $name::entry(it.origin, it.item).peek(),
            invalidate: |it| $name::entry(it.origin, it.item).invalidate(),
            expire: |it| $name::entry(it.origin, it.item).expire(),
            set: $name::set,
        }),*];
    };
}

subjects! {
    mutex_both: Mutex "mutex", Both "both", lifetime(HOUR, 0, 0), tags(key);
    mutex_redis: Mutex "mutex", Redis "redis", lifetime(HOUR, 0, 0);
    mutex_local: Mutex "mutex", Local "local", lifetime(HOUR, 0, 300), tags(key);
    logical_both: LogicalExpire "logical_expire", Both "both", lifetime(HOUR, 300, 300);
    logical_redis: LogicalExpire "logical_expire", Redis "redis", lifetime(HOUR, 300, 600), tags(key);
    logical_local: LogicalExpire "logical_expire", Local "local", lifetime(HOUR, 300, 300);
    never_both: NeverExpire "never_expire", Both "both", lifetime(HOUR, 0, 0), tags(key);
    never_redis: NeverExpire "never_expire", Redis "redis", lifetime(HOUR, 0, 0);
    never_local: NeverExpire "never_expire", Local "local", lifetime(HOUR, 0, 0), tags(key);
    brief_mutex_both: Mutex "mutex", Both "both", lifetime(200, 0, 400);
    brief_mutex_redis: Mutex "mutex", Redis "redis", lifetime(500, 300, 600), tags(key);
    brief_mutex_local: Mutex "mutex", Local "local", lifetime(200, 0, 0);
    brief_logical_both: LogicalExpire "logical_expire", Both "both", lifetime(500, 300, 900), tags(key);
    brief_logical_redis: LogicalExpire "logical_expire", Redis "redis", lifetime(500, 600, 100);
    brief_logical_local: LogicalExpire "logical_expire", Local "local", lifetime(500, 300, 300), tags(key);
    brief_never_both: NeverExpire "never_expire", Both "both", lifetime(900, 0, 0);
    brief_never_redis: NeverExpire "never_expire", Redis "redis", lifetime(900, 0, 0), tags(key);
    brief_never_local: NeverExpire "never_expire", Local "local", lifetime(900, 0, 0);
    cramped_both: Mutex "mutex", Both "both", lifetime(HOUR, 0, 0);
    late_both: Mutex "mutex", Both "both", lifetime(HOUR, 0, 0), tags_from(tag);
    late_redis: LogicalExpire "logical_expire", Redis "redis", lifetime(HOUR, 300, 300), tags_from(tag);
    late_local: Mutex "mutex", Local "local", lifetime(HOUR, 0, 0), tags_from(tag);
    nested_both: Mutex "mutex", Both "both", lifetime(HOUR, 0, 300), calls(mutex_both);
    nested_redis: Mutex "mutex", Redis "redis", lifetime(HOUR, 0, 0), calls(mutex_redis);
    nested_local: LogicalExpire "logical_expire", Local "local", lifetime(HOUR, 300, 300), calls(brief_logical_both);
    nested_late: NeverExpire "never_expire", Redis "redis", lifetime(HOUR, 0, 0), calls(late_local);
    nested_pinned: Mutex "mutex", Both "both", lifetime(HOUR, 0, 0), tags_from(tag), calls(never_both);
    deep_both: LogicalExpire "logical_expire", Both "both", lifetime(HOUR, 300, 300), tags(key), calls(nested_local);
    deep_redis: Mutex "mutex", Redis "redis", lifetime(HOUR, 0, 0), calls(nested_redis);
    deep_never: NeverExpire "never_expire", Both "both", lifetime(HOUR, 0, 0), calls(nested_both);
    deep_local: Mutex "mutex", Local "local", lifetime(HOUR, 0, 0), calls(nested_late);
    batch_both: Mutex "mutex", Both "both", lifetime(HOUR, 0, 300), tags(key), batch(max = 2);
    batch_redis: Mutex "mutex", Redis "redis", lifetime(HOUR, 0, 0), tags_from(tag), batch(gather = "1ms");
    batch_logical: LogicalExpire "logical_expire", Both "both", lifetime(500, 300, 300), batch(gather = "1ms");
    batch_never: NeverExpire "never_expire", Both "both", lifetime(900, 0, 0), batch(max = 5);
    nested_batch: Mutex "mutex", Redis "redis", lifetime(HOUR, 0, 0), calls(batch_redis), batch();
    over_batch: Mutex "mutex", Both "both", lifetime(HOUR, 0, 0), calls(batch_both);
    deep_batch: LogicalExpire "logical_expire", Both "both", lifetime(HOUR, 300, 300), calls(over_batch), batch();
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

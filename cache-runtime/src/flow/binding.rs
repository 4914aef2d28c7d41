//! One key on the runtime that was current when it was made, and all that can be done to it.

use std::any::TypeId;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

use super::cache::{Cache, Target};
use super::call::Call;
use super::flight::Role;
use super::load::Load;
use super::lookup::Next;
use super::nesting::Enclosing;
use super::outcome::{Hit, Outcome};
use super::run::run;
use super::step::Step;
use super::tally::Called;
use super::{claim, read, scope};
use crate::error::Error;
use crate::function::{Function, Hooks, Tier, Value, ValueKind};
use crate::key::{Key, KeyError};
use crate::store::Effect;

/// A cached value, as [`Entry::peek`](crate::Entry::peek) found it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Peeked<V> {
    /// What is inside `Ok`, or the function's whole output.
    pub value: V,
    /// The time since its load ended.
    pub age: Duration,
    /// Names the load: it is the same wherever the value is shared, and changes with each load.
    pub revision: u64,
    /// Whether its `ttl` has passed.
    pub stale: bool,
}

pub(crate) struct Binding {
    pub(crate) cache: Cache,
    pub(crate) target: Target,
    /// False where the key or a tag could not be serialized.
    pub(crate) is_keyed: bool,
}

impl Binding {
    /// `instance` tells the function's instantiations apart, and `hooks` describes a new one.
    pub(crate) fn new(
        function: &'static Function,
        (instance, hooks): (TypeId, &dyn Fn() -> Hooks),
        key: Result<Key, KeyError>,
        tags: Result<Vec<Key>, KeyError>,
    ) -> Self {
        let engine = scope::engine();
        let instance =
            engine.local.functions[function.index()].find_or_add(instance, hooks).clone();
        let (cache, is_keyed) = (Cache { engine, instance }, key.is_ok() && tags.is_ok());
        if !is_keyed && cache.counters().unkeyed.raise() {
            tracing::error!(
                function = &*cache.function().name,
                "a key or tag cannot be serialized, so such calls are not cached"
            );
        }
        let key = key.unwrap_or_else(|_| Key::from_words(&[]));
        Self { target: cache.target(key, tags.unwrap_or_default()), cache, is_keyed }
    }

    /// Calls the function.
    pub(crate) fn call(self) -> BoxFuture<'static, Step> {
        let mut call = self.into_call();
        Box::pin(async move {
            run(&mut call).await;
            Step::counted(call)
        })
    }

    /// Loads now, whatever is cached. The old value is served until the new one replaces it.
    pub(crate) fn replace(self) -> BoxFuture<'static, Step> {
        Box::pin(async move {
            if !self.is_cached() {
                _ = self.invalidate(Effect::Drop).await;
                return self.call().await;
            }
            let mut call = self.starting(Role::Replacement, Next::Guard);
            run(&mut call).await;
            Step::of(call)
        })
    }

    /// Stores `value` in place of whatever is cached.
    pub(crate) async fn set(self, value: Value) -> Result<(), Error> {
        if !self.is_cached() || (self.cache.hooks().kind)(&*value) == ValueKind::Error {
            return self.invalidate(Effect::Drop).await;
        }
        let if_cancelled =
            self.cache.engine.invalidator.promise(vec![self.target.at.change(Effect::Drop)]);
        let mut call = self.starting(Role::Replacement, Next::Claim);
        claim::claim(&mut call).await;
        let stored = Load::begin(call).fill(value).await;
        if_cancelled.withdraw();
        stored
    }

    pub(crate) async fn invalidate(&self, effect: Effect) -> Result<(), Error> {
        if !self.is_keyed {
            return Err(Error::UnserializableKey);
        }
        scope::invalidate(&self.cache.engine, vec![self.target.at.change(effect)]).await
    }

    /// The value that a call would get without a load.
    pub(crate) async fn peek(self) -> Option<Peeked<Value>> {
        let mut call = self.is_cached().then(|| self.starting(Role::Bystander, Next::Read))?;
        read::read(&mut call).await;
        let Outcome::Hit(value, hit) = call.outcome()? else { return None };
        let record = call.lookups[0].last_read.record.as_ref()?;
        let age = call.cache.now().since(record.born);
        Some(Peeked { value, age, revision: record.revision.0, stale: hit == Hit::Stale })
    }

    pub(crate) fn is_cached(&self) -> bool {
        self.is_keyed
            && self.cache.policy().enabled
            && !self.cache.engine.tasks.is_stopped()
            && !scope::in_transaction()
    }

    fn into_call(self) -> Call {
        let Cache { engine, instance } = &self.cache;
        if self.is_keyed {
            let (function, key) = (instance.variant.index, self.target.key().words());
            instance.tallies.count_call(instance.copies.thread(), Called { engine, function, key });
        }
        if self.is_cached() {
            self.read_ahead();
            self.starting(Role::Caller, Next::Look)
        } else if scope::in_transaction() {
            self.starting(Role::Bystander, Next::Load)
        } else {
            self.starting(Role::Bystander, Next::Guard)
        }
    }

    fn starting(self, role: Role, next: Next) -> Call {
        Call::new(self.cache, [self.target], (role, next), Enclosing::current())
    }

    /// At a function's first call, copies its other hot keys from the store.
    ///
    /// Only a call can tell the value's type. A tagged value cannot be checked without its tags,
    /// which only its own arguments give.
    fn read_ahead(&self) {
        let (Self { cache, target, .. }, done) = (self, &self.cache.instance.has_read_ahead);
        if done.load(Relaxed) || done.swap(true, Relaxed) {
            return;
        }
        let (Some(hotspot), Ok(host)) = (&cache.engine.hotspot, Handle::try_current()) else {
            return;
        };
        let mut keys = hotspot.keys_of(target.at.variant.index);
        keys.retain(|key| key != target.key());
        if cache.policy().tier == Tier::Both && target.at.tags.is_empty() && !keys.is_empty() {
            let targets = keys.into_iter().map(|key| cache.target(key, Vec::new()));
            let start = (Role::Bystander, Next::Read);
            let mut call = Call::new(cache.clone(), targets, start, Enclosing::default());
            cache.engine.tasks.spawn_on(&host, async move { read::read(&mut call).await });
        }
    }
}

impl<V> Peeked<V> {
    pub(crate) fn map<T>(self, convert: impl FnOnce(V) -> T) -> Peeked<T> {
        let Self { value, age, revision, stale } = self;
        Peeked { value: convert(value), age, revision, stale }
    }
}

impl<V> std::fmt::Debug for Peeked<V> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Peeked")
            .field("age", &self.age)
            .field("revision", &self.revision)
            .field("stale", &self.stale)
            .finish_non_exhaustive()
    }
}

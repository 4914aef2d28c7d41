//! One key on the runtime that was current when it was made, and all that can be done to it.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

use super::cache::{Cache, Target};
use super::call::Call;
use super::fill::Absences;
use super::flight::Role;
use super::lease::Lease;
use super::load::Load;
use super::lookup::Next;
use super::nesting::{Enclosing, Interest};
use super::outcome::{Hit, Loader, Outcome, OwnedId};
use super::run::run;
use super::step::Step;
use super::tally::Called;
use super::{claim, read, scope};
use crate::error::Error;
use crate::function::{Function, Hooks, Tier, Value, ValueKind};
use crate::key::{Identity, Key, KeyError};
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

type Describe<'a> = &'a dyn Fn(Option<&Key>) -> Hooks;

pub(crate) struct Binding {
    pub(crate) cache: Cache,
    pub(crate) target: Target,
    /// False where the key or a tag could not be serialized.
    pub(crate) is_keyed: bool,
}

impl Binding {
    /// `instance` tells the function's instantiations apart, and `describe` is asked about a new one,
    /// with its first key.
    pub(crate) fn new(
        function: &'static Function,
        (instance, describe): (TypeId, Describe<'_>),
        key: Result<Identity, KeyError>,
        tags: Result<Vec<Key>, KeyError>,
    ) -> Self {
        let engine = scope::engine();
        let hooks = || describe(key.as_ref().ok().map(|key| &key.written));
        let instance =
            engine.local.functions[function.index()].find_or_add(instance, &engine, &hooks).clone();
        let (cache, is_keyed) = (Cache { engine, instance }, key.is_ok() && tags.is_ok());
        if !is_keyed {
            cache.report_unkeyed();
        }
        let key = key.unwrap_or_else(|_| Key::from_words(&[]).into());
        Self { target: cache.target(key, tags.unwrap_or_default()), cache, is_keyed }
    }

    /// Calls the function.
    pub(crate) fn call(self) -> BoxFuture<'static, Step> {
        let enclosing = Enclosing::of_call(self.cache.function());
        if matches!(enclosing.interest, Interest::Uncached) {
            return Box::pin(std::future::ready(Step::Missing(Lease::BARE)));
        }
        let start = self.start_of_call();
        let mut call = self.starting(start, enclosing);
        Box::pin(async move {
            run(&mut call).await;
            call.count();
            Step::of(call)
        })
    }

    pub(crate) fn with_id(mut self, id: Option<Arc<OwnedId>>) -> Self {
        self.target.id = id;
        self
    }

    /// Loads now, whatever is cached. The old value is served until the new one replaces it.
    pub(crate) fn replace(self) -> BoxFuture<'static, Step> {
        Box::pin(async move {
            if !self.is_cached() {
                _ = self.invalidate(Effect::Drop).await;
                return self.call().await;
            }
            let enclosing = Enclosing::of_call(self.cache.function());
            let mut call = self.starting((Role::Replacement, Next::Guard), enclosing);
            run(&mut call).await;
            Step::of(call)
        })
    }

    /// Stores `value` in place of whatever is cached. If the key is pinned, `loader` reloads it.
    pub(crate) async fn set(
        self,
        value: Value,
        loader: Option<Arc<dyn Loader>>,
    ) -> Result<(), Error> {
        if let (Some(loader), true) = (loader, self.is_keyed) {
            self.cache.instance.pins.replace_arguments(self.target.key(), loader);
        }
        if !self.is_cached() || (self.cache.hooks().kind)(&*value) == ValueKind::Error {
            return self.invalidate(Effect::Drop).await;
        }
        let if_cancelled =
            self.cache.engine.invalidator.promise(vec![self.target.at.change(Effect::Drop)]);
        let mut call = self.starting((Role::Replacement, Next::Claim), Enclosing::unconcerned());
        claim::claim(&mut call).await;
        let stored = Load::begin(call).fill([value].into(), Absences::Sure).await;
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
        let enclosing = Enclosing::of_call(self.cache.function());
        let mut call =
            self.is_cached().then(|| self.starting((Role::Bystander, Next::Read), enclosing))?;
        read::read(&mut call).await;
        let Outcome::Hit(value, hit) = call.outcome()? else { return None };
        let record = call.lookups[0].last_read.record.as_ref()?;
        let age = call.cache.now().since(record.born);
        Some(Peeked { value, age, revision: record.revision.0, stale: hit == Hit::Stale })
    }

    pub(crate) fn is_cached(&self) -> bool {
        self.is_keyed
            && self.cache.policy().enabled
            && !self.cache.is_off()
            && !self.cache.engine.tasks.is_stopped()
            && !scope::in_transaction()
    }

    /// Counts a call for the key, and says how it begins.
    pub(super) fn start_of_call(&self) -> (Role, Next) {
        let Cache { engine, instance } = &self.cache;
        if self.is_keyed {
            let (function, key) = (instance.variant.index, self.target.at.key.words());
            instance.tallies.count_call(instance.copies.thread(), Called { engine, function, key });
        }
        if self.is_cached() {
            self.read_ahead();
            (Role::Caller, Next::Look)
        } else {
            (Role::Bystander, Next::uncached())
        }
    }

    fn starting(self, start: (Role, Next), enclosing: Enclosing) -> Call {
        Call::new(self.cache, [self.target], start, enclosing)
    }

    /// At a function's first call, copies its other hot keys from the store.
    ///
    /// Only a call can tell the value's type. A tagged value cannot be checked without its tags,
    /// nor a namesake without its identity, which only its own arguments give.
    fn read_ahead(&self) {
        let (Self { cache, target, .. }, done) = (self, &self.cache.instance.has_read_ahead);
        if done.load(Relaxed) || done.swap(true, Relaxed) {
            return;
        }
        let (Some(hotspot), Ok(host)) = (&cache.engine.hotspot, Handle::try_current()) else {
            return;
        };
        let mut keys = hotspot.keys_of(target.at.variant.index);
        keys.retain(|key| *key != target.at.key);
        let is_bare = target.at.tags.is_empty() && target.longer.is_none();
        if cache.policy().tier == Tier::Both && is_bare && !keys.is_empty() {
            let targets = keys.into_iter().map(|key| cache.target(key.into(), Vec::new()));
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

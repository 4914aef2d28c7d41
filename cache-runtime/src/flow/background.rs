//! Work in tasks of its own: cold loads that a caller awaits, and refreshes that nobody does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::cache::{Cache, Target};
use super::call::{Call, at};
use super::engine::Engine;
use super::flight::Role;
use super::inputs::Inputs;
use super::instance::Instance;
use super::load::Load;
use super::local_tier::LocalTier;
use super::lookup::{Lookup, Next};
use super::nesting::Enclosing;
use super::outcome::{Loader, Outcome, OwnError, Unasked};
use super::run::run;
use super::scope::Scope;
use crate::function::ValueKind;
use crate::function::policy::Class;
use crate::invalidation::Floor;
use crate::local::Record;
use crate::pins::{Due, PinnedKey};
use crate::tasks::joined;

/// The background work that served values need, once their function has supplied the body.
pub struct Refresh(Box<Call>);

impl Refresh {
    /// `None` if they need none.
    pub(super) fn of(call: Call) -> Option<Self> {
        let needs_pin = call.lookups.iter().any(|lookup| needs_pin(&call.cache, lookup));
        (needs_pin || call.has(Next::Refresh)).then(|| Self(Box::new(call)))
    }

    /// Starts it, and returns at once.
    pub fn start(self, loader: impl Loader) {
        self.start_erased(Arc::new(loader));
    }

    pub(crate) fn start_erased(mut self, loader: Arc<dyn Loader>) {
        for lookup in self.0.lookups.iter().filter(|lookup| needs_pin(&self.0.cache, lookup)) {
            pin(&self.0.cache, &lookup.target, &loader);
        }
        for lookup in self.0.lookups.iter().filter(|lookup| lookup.next == Next::Refresh) {
            self.0.cache.instance.pins.replace_arguments(lookup.target.key(), loader.clone());
        }
        if self.0.has(Next::Refresh) {
            refresh(self.0.split_off(|lookup| lookup.next == Next::Refresh), loader);
        }
    }
}

/// A load that has ended, with what only its caller gets.
pub(super) type Ended = (Box<Load>, Result<Option<Unasked>, OwnError>);

/// Runs a caller's load in a task of its own, unless it is not to be cached.
pub(super) async fn load(load: Box<Load>, loader: Arc<dyn Loader>) -> Ended {
    let Call { cache, enclosing, .. } = &load.call;
    if load.call.loading().all(|it| it.role() == Role::Bystander) || !cache.loads_in_background() {
        return load_here(load, &loader).await;
    }
    let (scope, its_loader) = (Scope::on(cache.engine.clone()), loader.clone());
    let inputs = enclosing.inputs().cloned();
    let work = Box::pin(async move {
        if has_same_key_here(&load.call, &*its_loader) {
            Ok(load_here(load, &its_loader).await)
        } else {
            Err(load)
        }
    });
    let task = tokio::spawn(scope.around(work).in_current_span());
    match Inputs::await_task(inputs, joined(task)).await {
        Ok(ended) => ended,
        Err(load) => load_here(load, &loader).await,
    }
}

async fn load_here(mut load: Box<Load>, loader: &Arc<dyn Loader>) -> Ended {
    let is_loading: SmallVec<[_; 8]> =
        load.call.lookups.iter().map(|it| it.next == Next::Load).collect();
    let ended = Box::pin(load.run_to_end(&**loader)).await;
    let Call { cache, lookups, .. } = &load.call;
    for (lookup, _) in lookups.iter().zip(is_loading).filter(|(_, was_loading)| *was_loading) {
        if let Some(Outcome::Loaded(value)) = &lookup.outcome
            && lookup.role() != Role::Bystander
            && cache.class(lookup.target.key()) == Class::Pinned
            && (cache.hooks().kind)(&**value) == ValueKind::Value
        {
            pin(cache, &lookup.target, loader);
        }
    }
    (load, ended)
}

/// Queues the keys in [`Next::Refresh`] for a worker, unless the queue is full.
fn refresh(mut call: Call, loader: Arc<dyn Loader>) -> Option<JoinHandle<Option<Due>>> {
    let engine = call.cache.engine.clone();
    let Ok(queued) = engine.refresh_queue.clone().try_acquire_owned() else {
        at(&mut call.lookups, Next::Refresh).for_each(|lookup| lookup.put_off(&call.cache));
        return None;
    };
    // Its caller may have queued for a permit, and found the value only then.
    (call.enclosing, call.permit) = (Enclosing::default(), None);
    at(&mut call.lookups, Next::Refresh).for_each(|lookup| lookup.next = Next::Read);
    let span = tracing::info_span!("cache.refresh", function = &*call.cache.function().name);
    let work = async move {
        let (_queued, engine) = (queued, call.cache.engine.clone());
        if !has_same_key_here(&call, &*loader) {
            return Due::Unknown;
        }
        let worker = engine.refresh_workers.acquire().await;
        let mut reload = Box::pin(reload(call, &*loader));
        // A hung load keeps its place in the queue, but gives its worker back.
        let in_time = tokio::time::timeout(engine.config.refresh.takeover_after, &mut reload).await;
        drop(worker);
        if let Ok(due) = in_time { due } else { reload.await }
    };
    let work = Scope::on(engine.clone()).around(Box::pin(work.instrument(span)));
    Some(engine.tasks.spawn_on(&Handle::current(), work))
}

/// Says when the call's first key should next be reloaded.
async fn reload(mut call: Call, loader: &dyn Loader) -> Due {
    let due = |call: &Call| {
        let record = call.lookups[0].last_read.record.as_ref();
        let is_of_use = |it: &&Record| it.class == Class::Null || call.cache.now() < it.fresh_until;
        record.filter(is_of_use).map_or(Due::Unknown, next_due)
    };
    run(&mut call).await;
    while call.has(Next::Load) {
        let mut load = Load::begin(call);
        _ = load.run_to_end(loader).await;
        call = load.into_call();
        run(&mut call).await;
    }
    due(&call)
}

fn next_due<V>(record: &Record<V>) -> Due {
    match record.class {
        Class::Null => Due::Never,
        Class::Ordinary | Class::Pinned => Due::At(record.fresh_until, record.dependencies.clone()),
    }
}

/// Whether `key(...)` gives the caller's key in this task too. If not, the body would load another
/// key's value here, so from now on the function loads in its caller's task.
fn has_same_key_here(Call { cache, lookups, .. }: &Call, loader: &dyn Loader) -> bool {
    let mut cached = lookups.iter().filter(|lookup| lookup.role() != Role::Bystander);
    let Some(Lookup { target, .. }) = cached.next() else { return true };
    let key = catch_unwind(AssertUnwindSafe(|| loader.key(target.id.as_deref())));
    let is_same =
        key.is_ok_and(|key| key.is_none_or(|key| key.is_ok_and(|it| it.whole() == target.key())));
    if !is_same && !cache.instance.loads_in_caller.swap(true, Relaxed) {
        cache.instance.pins.clear();
        tracing::warn!(
            function = &*cache.function().name,
            "`key(...)` depends on the caller's task, so this function loads there, not in the background"
        );
    }
    is_same
}

fn needs_pin(cache: &Cache, lookup: &Lookup) -> bool {
    let record = lookup.last_read.record.as_ref().filter(|_| lookup.role() != Role::Bystander);
    record.is_some_and(|record| cache.needs_pin(lookup.target.key(), record))
}

fn pin(Cache { engine, instance }: &Cache, target: &Target, loader: &Arc<dyn Loader>) {
    let most = engine.config.refresh.max_pinned;
    instance.pins.pin(
        (target.key(), loader.clone()),
        most,
        (engine.local.clock, &engine.tasks),
        || Pinned {
            engine: Arc::downgrade(engine),
            local: engine.local.clone(),
            instance: instance.clone(),
            target: target.clone(),
        },
    );
}

struct Pinned {
    /// Weak, so that pins do not keep a dropped runtime alive.
    engine: Weak<Engine>,
    local: Arc<LocalTier>,
    instance: Arc<Instance>,
    target: Target,
}

impl PinnedKey for Pinned {
    type Arguments = Arc<dyn Loader>;

    fn floors(&self) -> impl Iterator<Item = &Floor> {
        let function = &self.local.functions[self.target.at.variant.index];
        self.target.tags.iter().chain([&function.floor, &self.local.gap])
    }

    async fn reload_if_due(&self, loader: Arc<dyn Loader>) -> Due {
        let Some(engine) = self.engine.upgrade() else { return Due::Never };
        let cache = Cache { engine, instance: self.instance.clone() };
        if cache.is_off() {
            return Due::Never;
        }
        if let Some(copy) = cache.fresh_copy(&self.target) {
            return next_due(&copy);
        }
        let start = (Role::Caller, Next::Refresh);
        let mut call = Call::new(cache, [self.target.clone()], start, Enclosing::default());
        let has_begun = call.lookups[0].begin_due_refresh(&call.cache);
        let Some(task) = has_begun.then(|| refresh(call, loader)).flatten() else {
            return Due::Unknown;
        };
        task.await.ok().flatten().unwrap_or(Due::Unknown)
    }
}

impl Drop for Pinned {
    /// The next call pins the key again, on a tokio runtime that lives.
    fn drop(&mut self) {
        self.instance.copies.end_quiet(self.target.key());
    }
}

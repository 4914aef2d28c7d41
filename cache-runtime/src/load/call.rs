//! A call that was not a local hit, and what an entry can do to its key.

use std::any::TypeId;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::cache::{Found, Outcome};
use super::flight::Role;
use super::invalidation::Owed;
use super::lease::Purpose;
use super::run::{Ran, Run};
use super::site::Site;
use super::{Answer, Lease, Peeked, Refresh, Step, context};
use crate::error::Error;
use crate::function::{Function, Hooks, Value};
use crate::key::{Key, KeyError};
use crate::local::{Known, LocalCopy};
use crate::store::{Address, Effect, any_tag};

/// One use of one key, on the runtime that was current when it was made.
pub struct Call {
    pub(super) site: Arc<Site>,
    /// False where the key or a tag could not be serialized.
    pub(super) keyed: bool,
}

impl Function {
    /// Begins a call with this key and these tags.
    pub fn call(
        &'static self,
        instance: TypeId,
        hooks: &dyn Fn() -> Hooks,
        key: Result<Key, KeyError>,
        tags: Result<Vec<Key>, KeyError>,
    ) -> Call {
        let engine = context::engine();
        let index = self.index();
        let family = &engine.caches.families[index];
        let cache = family.find_or_add(instance, hooks).clone();
        let keyed = key.is_ok() && tags.is_ok();
        if !keyed && family.counters.unkeyed.raise() {
            tracing::error!(
                function = &*family.name,
                "a key or tag cannot be serialized, so such calls are not cached"
            );
        }
        let (key, mut tags) =
            (key.unwrap_or_else(|_| Key::from_words(&[])), tags.unwrap_or_default());
        if !tags.is_empty() {
            tags.push(any_tag());
        }
        let marks = engine.caches.tags.marks(&tags);
        let address = Address { variant: cache.variant.clone(), key, tags };
        Call { site: Arc::new(Site { engine, cache, index, address, marks }), keyed }
    }
}

impl Call {
    /// Looks in the process, then in the store, and waits for a load that is under way.
    #[must_use]
    pub fn read(self) -> BoxFuture<'static, Step> {
        Box::pin(async move {
            if self.keyed {
                self.site.count_call();
            }
            if !self.is_cached() {
                return Box::pin(Lease::uncached(self.site)).await;
            }
            let site = self.site;
            site.read_ahead();
            if let Some(known) = site.trusted_copy().filter(|known| site.is_servable(known)) {
                site.cache.copies.visit(site.key(), LocalCopy::touch);
                return serve(site, known, Found::InProcess).await;
            }
            let Ok(run) = Run::join(&site, Role::Caller) else {
                return Box::pin(Lease::uncached(site)).await;
            };
            match run.call().await {
                Ran::Found(known, found) => serve(site, known, found).await,
                Ran::Answered(outcome) => {
                    match outcome {
                        Outcome::Found(_, found) => site.count(found),
                        _ => site.counters().misses.add(1),
                    }
                    Step::Done(outcome.into())
                }
                Ran::Load(lease) => {
                    site.counters().misses.add(1);
                    Step::Missing(lease)
                }
                Ran::Yielded => unreachable!("only a refresh yields"),
            }
        })
    }

    /// Loads now, whatever is cached. The old value is served until the new one replaces it.
    #[must_use]
    pub fn reload(self) -> BoxFuture<'static, Step> {
        Box::pin(async move {
            if !self.is_cached() {
                _ = self.apply(Effect::Drop).await;
                return Lease::uncached(self.site).await;
            }
            match Run::apart(&self.site).replace(Purpose::Reload).await {
                Ok(lease) => Step::Missing(lease),
                Err(why) => Step::Done(Answer::Refused(why)),
            }
        })
    }

    /// Stores `value` in place of whatever is cached.
    ///
    /// # Errors
    ///
    /// If the key cannot be serialized, or the store did not take the change.
    pub async fn set(self, value: Value) -> Result<(), Error> {
        if !self.is_cached() {
            return self.apply(Effect::Drop).await;
        }
        let owed = Owed::new(&self.site.engine, self.site.change(Effect::Drop));
        let stored = match Run::apart(&self.site).replace(Purpose::Set).await {
            Ok(lease) => lease.fill(value).await,
            Err(_) => self.apply(Effect::Drop).await,
        };
        owed.paid();
        stored
    }

    /// Drops the value.
    ///
    /// # Errors
    ///
    /// As [`Self::set`].
    pub async fn invalidate(self) -> Result<(), Error> {
        self.apply(Effect::Drop).await
    }

    /// Marks the value stale.
    ///
    /// # Errors
    ///
    /// As [`Self::set`].
    pub async fn expire(self) -> Result<(), Error> {
        self.apply(Effect::Expire).await
    }

    /// The value that a call would get without a load.
    pub async fn peek(self) -> Option<Peeked<Value>> {
        if !self.is_cached() {
            return None;
        }
        let site = &self.site;
        let known = Run::apart(site).look().await.known.filter(|known| site.is_servable(known))?;
        Some(Peeked {
            age: site.now().since(known.born),
            revision: known.revision.0,
            stale: site.is_stale(&known),
            value: known.value,
        })
    }

    async fn apply(&self, effect: Effect) -> Result<(), Error> {
        if !self.keyed {
            return Err(Error::UnserializableKey);
        }
        self.site.engine.invalidate(self.site.change(effect)).await
    }

    pub(super) fn is_cached(&self) -> bool {
        self.keyed
            && self.site.policy().enabled
            && !self.site.engine.tasks.is_stopped()
            && context::transaction().is_none()
    }
}

/// Answers with a servable value, and sees to its refresh if that is due.
async fn serve(site: Arc<Site>, known: Known, found: Found) -> Step {
    let refresh = if site.now() < site.due_at(&known) {
        if found == Found::InProcess {
            site.quiet_until_due();
        }
        None
    } else {
        Run::refresh(&site)
    };

    if !site.loads_in_background() {
        let reload = match refresh {
            Some(run) => Some(Box::pin(run.reload()).await),
            None => None,
        };
        match reload {
            Some(Ran::Load(lease)) => {
                site.counters().misses.add(1);
                return Step::Missing(lease);
            }
            Some(Ran::Found(newer, found)) => {
                site.count(found);
                return Step::Done(Answer::Value(newer.value));
            }
            _ => {}
        }
    } else if refresh.is_some() || site.needs_pin(&known) {
        site.count(if site.is_stale(&known) { Found::Stale } else { found });
        let refresh = Refresh::new(site, refresh, &known);
        return Step::Stale(known.value, refresh);
    }
    site.count(if site.is_stale(&known) { Found::Stale } else { found });
    Step::Done(Answer::Value(known.value))
}

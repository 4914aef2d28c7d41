//! Loads in tasks of their own: cold ones that a caller awaits, and refreshes that nobody does.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::task::{JoinError, JoinHandle};
use tracing::Instrument;

use super::context::Scope;
use super::flight::Role;
use super::run::{Ran, Run};
use super::site::Site;
use super::{Answer, Lease, Loader};
use crate::local::Known;

/// The background work that a served value needs, once its function has supplied the body.
pub struct Refresh(Box<Work>);

struct Work {
    site: Arc<Site>,
    run: Option<Run>,
    pin: Option<Known>,
}

impl Refresh {
    pub(super) fn new(site: Arc<Site>, run: Option<Run>, known: &Known) -> Self {
        let pin = site.needs_pin(known).then(|| known.clone());
        Self(Box::new(Work { site, run, pin }))
    }

    /// Starts it, and returns at once.
    pub fn start(self, loader: Arc<dyn Loader>) {
        let Work { site, run, pin } = *self.0;
        if let Some(known) = pin {
            site.pin(&loader, site.reload_at(&known), known.as_of);
        }
        if let Some(run) = run {
            run.reload_in_background(loader);
        }
    }
}

impl Run {
    pub(super) fn reload_in_background(self, loader: Arc<dyn Loader>) {
        let (site, engine) = (self.site.clone(), self.site.engine.clone());
        let Ok(queued) = engine.refresh_queue.clone().try_acquire_owned() else {
            return self.put_off();
        };
        let span = tracing::info_span!("cache.refresh", function = &*site.family().name);
        let work = async move {
            let _queued = queued;
            if !site.has_same_key_here(&*loader) {
                return;
            }
            let worker = site.engine.refresh_workers.acquire().await;
            // A hung load keeps its place in the queue, but gives its worker back.
            let free_worker = async {
                tokio::time::sleep(site.engine.config.refresh.takeover_after).await;
                drop(worker);
                std::future::pending::<()>().await;
            };
            let reload = async {
                if let Ran::Load(lease) = self.reload().await {
                    lease.load(&loader).await;
                }
            };
            tokio::select! {
                biased;
                () = reload => {}
                () = free_worker => {}
            }
        };
        let work = Scope::on(engine.clone()).around(Box::pin(work.instrument(span)));
        engine.tasks.spawn_on(&Handle::current(), work);
    }
}

/// A task's output, or its panic.
pub(super) async fn joined<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => resume_unwind(panic),
        // The tokio runtime is shutting down, and drops the caller next.
        Err(Err(_)) => std::future::pending().await,
    }
}

impl Lease {
    /// Runs the body in a task of its own, which finishes even if the caller leaves.
    #[must_use]
    pub fn spawn(self, loader: Arc<dyn Loader>) -> BoxFuture<'static, Answer> {
        Box::pin(async move {
            let site = self.0.site.clone();
            if self.0.run.is_none() || !site.loads_in_background() {
                return self.load(&loader).await;
            }
            let (scope, own_loader) = (Scope::on(site.engine.clone()), loader.clone());
            let work = async move {
                if site.has_same_key_here(&*own_loader) {
                    Ok(self.load(&own_loader).await)
                } else {
                    Err(self)
                }
            };
            match joined(tokio::spawn(scope.around(Box::pin(work)).in_current_span())).await {
                Ok(answer) => answer,
                Err(lease) => lease.load(&loader).await,
            }
        })
    }

    fn load(self, loader: &Arc<dyn Loader>) -> BoxFuture<'_, Answer> {
        Box::pin(async move {
            let (site, began) = (self.0.site.clone(), self.0.began);
            let is_call = self.0.run.as_ref().is_some_and(|run| run.role() == Role::Caller);
            match self.run(loader.load()).await {
                Ok(Ok(value)) => {
                    self.store(value.clone()).await;
                    if is_call && site.is_worth_pinning(&value) {
                        // Without a copy it is due at once, and then reads when to reload.
                        site.pin(
                            loader,
                            site.copy().map_or(site.now(), |it| it.fresh_until),
                            began,
                        );
                    }
                    Answer::Value(value)
                }
                Ok(Err((error, failure))) => {
                    self.fail(failure).map_or(Answer::Error(error), Answer::Value)
                }
                Err(why) => self.refuse(why.clone()).map_or(Answer::Refused(why), Answer::Value),
            }
        })
    }
}

impl Site {
    /// Whether `key(...)` gives the caller's key in this task too. If not, the body would load
    /// another key's value here, so from now on the function loads in its caller's task.
    fn has_same_key_here(&self, loader: &dyn Loader) -> bool {
        let key = catch_unwind(AssertUnwindSafe(|| loader.key()));
        let is_same =
            key.is_ok_and(|key| key.is_none_or(|key| key.is_ok_and(|key| key == *self.key())));
        if !is_same && !self.cache.loads_in_caller.swap(true, Ordering::Relaxed) {
            self.cache.pins.clear();
            tracing::warn!(
                function = &*self.family().name,
                "`key(...)` depends on the caller's task, so this function loads there, not in the background"
            );
        }
        is_same
    }
}

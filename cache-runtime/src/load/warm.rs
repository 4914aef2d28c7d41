//! Filling keys that nobody has called for: by a load, or with a value that came from elsewhere.

use std::sync::{Arc, OnceLock};

use futures_util::future::{BoxFuture, join_all};

use super::fill::Filling;
use super::run::{Ran, Run};
use super::site::Site;
use super::watch::Watch;
use super::{Answer, Call, Lease, Step};
use crate::clock::Moment;
use crate::error::RedisFault;
use crate::function::{Kind, Value};
use crate::guard::Rejected;
use crate::store::{Effect, Offer, Write};

/// What became of one key.
#[derive(Clone, Debug)]
pub(crate) enum Warmed {
    Stored,
    /// It is fresh, is being loaded, or is not to be cached.
    Skipped,
    Outdated,
    Failed(WarmCause),
}

/// Why a key could not be warmed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WarmCause {
    /// The body gave an error or timed out, or the pair's result is an error.
    #[error("the load failed")]
    Load,
    /// The body panicked.
    #[error("the load panicked")]
    Panic,
    /// The origin's breaker is open.
    #[error(transparent)]
    Refused(Rejected),
    /// Redis did not take a pair.
    #[error(transparent)]
    Redis(RedisFault),
    /// The key or a tag cannot be serialized.
    #[error("a key or tag could not be serialized")]
    Key,
    /// A pair's value is too large, cannot be serialized, or is changed by serde.
    #[error("the value cannot be shared")]
    Unshareable,
}

/// Where a warming run leaves what became of it. It stays empty if its load fails.
pub(crate) type Receipt = Arc<OnceLock<Warmed>>;

/// A warming load that is ready to run its body.
pub(crate) struct Warming(Lease);

impl Warming {
    pub(crate) fn into_step(self) -> BoxFuture<'static, Step> {
        Box::pin(std::future::ready(Step::Missing(self.0)))
    }
}

impl Call {
    /// Goes the way of a refresh, which callers never wait for at a guard, up to the load.
    pub(crate) fn begin_warming(
        self,
        receipt: Receipt,
    ) -> BoxFuture<'static, Result<Warming, Warmed>> {
        Box::pin(async move {
            let run = Run::warm(&self.into_cached()?, receipt).ok_or(Warmed::Skipped)?;
            match run.reload().await {
                Ran::Load(lease) => Ok(Warming(lease)),
                Ran::Answered(outcome) => Err(match outcome.into() {
                    Answer::Value(_) => Warmed::Skipped,
                    Answer::Error(_) => Warmed::Failed(WarmCause::Load),
                    Answer::Refused(why) => Warmed::Failed(WarmCause::Refused(why)),
                }),
                Ran::Found(..) | Ran::Yielded => Err(Warmed::Skipped),
            }
        })
    }

    fn into_cached(self) -> Result<Arc<Site>, Warmed> {
        match (self.keyed, self.is_cached()) {
            (false, _) => Err(Warmed::Failed(WarmCause::Key)),
            (true, false) => Err(Warmed::Skipped),
            (true, true) => Ok(self.site),
        }
    }
}

impl Watch {
    /// Stores each value where nothing fresh is, and says what became of them, in order.
    pub(crate) fn store(
        self: Arc<Self>,
        pairs: Vec<Result<(Call, Value), Warmed>>,
    ) -> BoxFuture<'static, Vec<Warmed>> {
        let (mut outcomes, mut sent, mut offers) = (Vec::new(), Vec::new(), Vec::new());
        for pair in pairs {
            match pair.and_then(|(call, value)| self.prepare(call, value)) {
                Ok((site, offer)) => {
                    sent.push((outcomes.len(), site));
                    offers.push(offer);
                    outcomes.push(Warmed::Skipped);
                }
                Err(outcome) => outcomes.push(outcome),
            }
        }
        if offers.is_empty() {
            return Box::pin(std::future::ready(outcomes));
        }
        // In a task, so that what has been sent is looked after even if the warming is dropped.
        let task = tokio::spawn(async move {
            self.offer(sent, offers, &mut outcomes).await;
            outcomes
        });
        Box::pin(super::refresh::joined(task))
    }

    /// The offer to make to the store, unless the pair is dealt with here.
    fn prepare(&self, call: Call, value: Value) -> Result<(Arc<Site>, Offer), Warmed> {
        let site = call.into_cached()?;
        let kind = (site.cache.hooks.kind)(&*value);
        if kind == Kind::Error {
            return Err(Warmed::Failed(WarmCause::Load));
        }
        // Joined first: an invalidation is either known to the watch, or voids this seat.
        let join = || Run::warm(&site, Receipt::default()).ok_or(Warmed::Skipped);
        let local = site.store().is_none().then(join).transpose()?;
        let began = site.tick();
        if self.has_outdated(&site.address) {
            return Err(Warmed::Outdated);
        }
        let is_fresh = || site.trusted_copy().is_some_and(|copy| site.now() < copy.fresh_until);
        if local.is_some() && is_fresh() {
            return Err(Warmed::Skipped);
        }

        // The store numbers an offer itself.
        let shared_as = local.is_none().then(|| site.engine.own_revision());
        let (known, write) = site.wrap(value, kind, Filling { shared_as, is_first: true, began });
        match (local, write) {
            _ if known.fresh_until == Moment::PAST => Err(Warmed::Skipped),
            (Some(run), _) => {
                run.adopt(&known);
                Err(Warmed::Stored)
            }
            (None, Write::Fill { envelope, keep_for }) => {
                let offer = Offer { at: site.address.clone(), envelope, keep_for };
                Ok((site, offer))
            }
            (None, Write::Remove) => Err(Warmed::Failed(WarmCause::Unshareable)),
        }
    }

    async fn offer(&self, sent: Vec<(usize, Arc<Site>)>, offers: Vec<Offer>, all: &mut [Warmed]) {
        let Some(store) = &self.engine.stores.entries else { return };
        let replies = store.offer(offers).await;
        let mut retractions = Vec::new();
        for (number, (index, site)) in sent.into_iter().enumerate() {
            let reply = replies.as_ref().map_or_else(|fault| Err(*fault), |it| it[number]);
            all[index] = match reply {
                // An invalidation may have reached the store before the value did.
                _ if reply == Err(RedisFault::Behind) || self.has_outdated(&site.address) => {
                    retractions.push(self.engine.invalidate(site.change(Effect::Drop)));
                    Warmed::Outdated
                }
                Ok(true) => Warmed::Stored,
                Ok(false) => Warmed::Skipped,
                Err(fault) => Warmed::Failed(WarmCause::Redis(fault)),
            };
        }
        // A failure is the store's to replay.
        join_all(retractions).await;
    }
}

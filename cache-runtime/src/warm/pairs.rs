//! Storing values that came from elsewhere. No fence protects them, so a warming listens to the
//! fleet's invalidations from its start.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};

use super::offer::{self, Offer};
use super::report::{WarmCause, Warmed};
use crate::clock::Moment;
use crate::envelope::Revision;
use crate::error::RedisFault;
use crate::flow::inputs::{Basis, Used};
use crate::flow::wrap::{Making, wrap};
use crate::flow::{Binding, Cache, Call, Engine, scope, tokens};
use crate::function::policy::Draw;
use crate::function::{Value, ValueKind};
use crate::invalidation::Watch;
use crate::store::{Address, Backend, Effect, Server, Write, pick};
use crate::tasks::joined;

pub(super) struct Warming {
    engine: Arc<Engine>,
    watch: Watch,
}

/// An offer, with what it takes to list the tags that `tags_from` has found in it.
type Prepared = (Offer, Cache, Basis);

impl Warming {
    /// Begins on the current runtime.
    pub(super) fn begin() -> Self {
        let engine = scope::engine();
        Self { watch: engine.local.floors.watch(&engine.local.ticker), engine }
    }

    /// Stores each value where nothing fresh is, and says what became of them, in order.
    pub(super) fn store(
        self: Arc<Self>,
        pairs: Vec<Result<(Binding, Value), Warmed>>,
    ) -> BoxFuture<'static, Vec<Warmed>> {
        let prepare = |pair: Result<_, _>| pair.and_then(|(key, value)| self.prepare(key, value));
        let prepared: Vec<_> = pairs.into_iter().map(prepare).collect();
        if prepared.iter().all(Result::is_err) {
            return Box::pin(std::future::ready(
                prepared.into_iter().filter_map(Result::err).collect(),
            ));
        }
        // In a task, so that what has been sent is looked after even if the warming is dropped.
        Box::pin(joined(tokio::spawn(async move {
            let prepared = join_all(prepared.into_iter().map(list_tags)).await;
            let offers: Vec<_> = prepared.iter().flatten().collect();
            let mut offered = self.offer(&offers).await.into_iter();
            prepared.into_iter().filter_map(|it| it.err().or_else(|| offered.next())).collect()
        })))
    }

    /// The offer to make to the store, unless the pair is dealt with here.
    fn prepare(
        &self,
        Binding { cache, target, .. }: Binding,
        value: Value,
    ) -> Result<Prepared, Warmed> {
        if (cache.hooks().kind)(&*value) == ValueKind::Error {
            return Err(Warmed::Failed(WarmCause::Load));
        }
        // Joined first: an invalidation is either known to the watch, or voids this call.
        let join = || Call::refresh(cache.clone(), [target.clone()]).ok_or(Warmed::Skipped);
        let local = cache.store().is_none().then(join).transpose()?;
        let began = cache.tick();
        let basis =
            Used::default().with_tags(&cache, &value, Some(&self.watch)).into_basis(&target);
        let basis = basis.no_later_than(self.watch.began, Moment::NEVER);
        if self.is_outdated(&target.at) || !basis.dependencies.are_current() {
            return Err(Warmed::Outdated);
        }
        if local.is_some() && cache.fresh_copy(&target).is_some() {
            return Err(Warmed::Skipped);
        }

        let shared_as = local.is_none().then_some(Revision(0));
        let (record, write) = wrap(
            &cache,
            &target,
            value,
            &Making { shared_as, replaces: None, basis: &basis, began, draw: Draw::random() },
        );
        match (local, write) {
            _ if record.fresh_until == Moment::PAST => Err(Warmed::Skipped),
            (Some(call), _) => {
                call.keep(&record);
                Err(Warmed::Stored)
            }
            (None, Write::Fill { envelope, keep_for }) => {
                Ok((Offer { at: target.at, envelope, keep_for }, cache, basis))
            }
            (None, Write::Remove) => Err(Warmed::Failed(WarmCause::Unshareable)),
        }
    }

    /// Offers to the primary, and to the backup what the primary has taken.
    async fn offer(&self, offers: &[&Offer]) -> Vec<Warmed> {
        let mut warmed = vec![Warmed::Stored; offers.len()];
        for (backend, server) in self.engine.backends.iter().zip([Server::Primary, Server::Backup])
        {
            // Not through the backup's queue of copies, which a bulk of offers would overflow.
            let (places, offers) = pick(offers, |place, offer| {
                matches!(warmed[place], Warmed::Stored)
                    && (server == Server::Primary || offer.envelope.dependencies.is_none())
            });
            for (place, ending) in places.into_iter().zip(self.offer_to(backend, &offers).await) {
                if server == Server::Primary || matches!(ending, Warmed::Outdated) {
                    warmed[place] = ending;
                }
            }
        }
        warmed
    }

    async fn offer_to(&self, backend: &Backend, offers: &[&Offer]) -> Vec<Warmed> {
        let replies = match offer::send(offers, backend).await {
            Ok(replies) => replies,
            Err(fault) => return vec![Warmed::Failed(WarmCause::Redis(fault)); offers.len()],
        };
        // An invalidation that came just before an offer must be known when the offer is judged.
        let has_heard_all = backend.store().catch_up().await.is_ok();
        let mut retractions = Vec::new();
        let judge = |(Offer { at, .. }, reply): (&Offer, _)| match reply {
            // An invalidation may have reached the store before the value did.
            _ if (may_be_stored(reply) && !has_heard_all) || self.is_outdated(at) => {
                retractions.push(at.change(Effect::Drop));
                Warmed::Outdated
            }
            Ok(true) => Warmed::Stored,
            Ok(false) => Warmed::Skipped,
            Err(fault) => Warmed::Failed(WarmCause::Redis(fault)),
        };
        let warmed = offers.iter().copied().zip(replies).map(judge).collect();
        // A failure is the store's to replay.
        _ = self.engine.invalidator.promise(retractions).send().await;
        warmed
    }

    /// Whether `at` has been invalidated, or messages have been missed, since the warming began.
    fn is_outdated(&self, at: &Address) -> bool {
        self.engine.local.gap.get() > self.watch.began || self.watch.has_heard_of(at.subjects())
    }
}

async fn list_tags(prepared: Result<Prepared, Warmed>) -> Result<Offer, Warmed> {
    let (mut offer, cache, basis) = prepared?;
    if !basis.dependencies.is_empty() {
        let entries = [&offer.at];
        let listed =
            Box::pin(tokens::list((&cache, &entries), offer.keep_for, &basis, Server::Primary));
        offer.envelope.dependencies = Some(listed.await.ok_or(Warmed::Outdated)?);
    }
    Ok(offer)
}

/// Also where the store's answer was lost.
fn may_be_stored(reply: Result<bool, RedisFault>) -> bool {
    matches!(reply, Ok(true) | Err(RedisFault::Down | RedisFault::Timeout | RedisFault::Unexpected))
}

//! The fill step: a loaded value becomes an envelope in the store, and a copy in the process.

use futures_util::future::join_all;
use smallvec::SmallVec;

use super::cache::Cache;
use super::call::{Call, at};
use super::flight::{Ending, Role};
use super::inputs::{Basis, Quality, Used};
use super::lookup::{Lookup, Next};
use super::outcome::Outcome;
use super::renewal::SentClaim;
use super::wrap::{Making, wrap};
use super::{scope, tokens};
use crate::clock::Moment;
use crate::error::Error;
use crate::function::{Tier, Value, ValueKind};
use crate::invalidation::{Tick, Watch};
use crate::local::{Home, Record};
use crate::store::{Effect, Grant, Settled, Settlement, Write};

/// When a load began.
pub(super) struct Began {
    pub(super) tick: Tick,
    pub(super) at: Moment,
    /// For the tags that only its values will tell.
    pub(super) watch: Option<Watch>,
}

/// One key during the fill.
struct Filling<'a> {
    lookup: &'a mut Lookup,
    /// Absent where the store is not to be told.
    grant: Option<Grant>,
    basis: Basis,
    record: Record,
    write: Write,
}

/// Stores a value for each key that the call has loaded, in their order. It fails only if a
/// replacement's invalidation does.
pub(super) async fn fill(
    call: &mut Call,
    (began, used): (&Began, Used),
    values: impl IntoIterator<Item = Value>,
) -> Result<(), Error> {
    let Call { cache, lookups, .. } = call;
    // Whoever comes after this judges the value's age itself, since settling can take long.
    let ended = cache.tick();
    let mut fillings: SmallVec<[Filling<'_>; 1]> = SmallVec::new();
    for (lookup, value) in at(lookups, Next::Load).zip(values) {
        fillings.extend(Filling::new(lookup, cache, value, (began, used.clone())));
    }
    if fillings.iter().any(|filling| !filling.basis.dependencies.is_empty()) {
        Box::pin(join_all(fillings.iter_mut().map(|it| it.list_dependencies(cache, began.tick))))
            .await;
    }

    let sent = cache.tick();
    let loads: SmallVec<[_; 1]> = fillings.iter().filter_map(Filling::settlement).collect();
    let mut answers = match cache.store() {
        Some(store) if !loads.is_empty() => store.settle(&loads).await.into_iter(),
        _ => SmallVec::new().into_iter(),
    };
    drop(loads);

    let mut replaced = Vec::new();
    for filling in &mut fillings {
        let settled = filling.grant.and_then(|_| answers.next()?.ok());
        let is_current = filling.keep(cache, settled, began, sent);
        let Filling { lookup, record, .. } = filling;
        cache.instance.setbacks.forget(lookup.target.key());
        lookup.basis = Basis::of(record, Quality::Sound);
        lookup.share(
            Outcome::Loaded(record.value.clone()),
            if is_current { ended } else { began.tick },
        );
        if lookup.role() == Role::Replacement {
            replaced.push(lookup.target.at.change(Effect::KeepOnly(record.revision)));
        }
    }
    let announced = if replaced.is_empty() {
        Ok(())
    } else {
        Box::pin(scope::invalidate(&cache.engine, replaced)).await
    };
    if let Some(store) = cache.store() {
        let stored =
            fillings.iter().filter_map(|it| Some((&it.lookup.target.at, it.grant?.claim.view)));
        store.stored(&stored.collect::<SmallVec<[_; 1]>>());
    }
    announced
}

impl<'a> Filling<'a> {
    /// `None` for a value that only answers its own call.
    fn new(
        lookup: &'a mut Lookup,
        cache: &Cache,
        value: Value,
        (began, used): (&Began, Used),
    ) -> Option<Self> {
        let is_error = (cache.hooks().kind)(&*value) == ValueKind::Error;
        let watch = began.watch.as_ref().filter(|_| !is_error);
        let basis = used.with_tags(cache, &value, watch).into_basis(&lookup.target);
        let basis = basis.no_later_than(began.tick, began.at);
        if lookup.role() == Role::Bystander || is_error {
            let quality = if is_error { Quality::Makeshift } else { basis.quality };
            lookup.basis = Basis { quality, ..basis };
            lookup.set_back(cache, began.tick, None);
            lookup.seat.end(Ending::Failed);
            (lookup.outcome, lookup.next) = (Some(Outcome::Loaded(value)), Next::Done);
            return None;
        }
        let grant = if let Some(&SentClaim::Granted(grant)) = lookup.claim.as_deref() {
            Some(grant)
        } else {
            None
        };
        let (shared_as, replaces) = (grant.map(|it| it.revision), lookup.last_read.record.as_ref());
        let making = Making { shared_as, replaces, basis: &basis, began: began.tick };
        let (record, write) = wrap(cache, &lookup.target, value, &making);
        Some(Self { lookup, grant, basis, record, write })
    }

    async fn list_dependencies(&mut self, cache: &Cache, began: Tick) {
        let Self { lookup, grant, basis, write, .. } = self;
        let (Some(Grant { claim, .. }), Write::Fill { envelope, keep_for }) = (*grant, write)
        else {
            return;
        };
        if basis.dependencies.is_empty() {
            return;
        }
        let entry = (cache, &lookup.target.at);
        let is_listed = tokens::list(entry, (envelope, *keep_for), basis, claim.view.server).await;
        // Its own entry is not in the list, though the body may have used an old copy of that.
        if !is_listed || lookup.seat.is_voided(began) {
            *grant = None;
        }
    }

    fn settlement(&self) -> Option<Settlement<'_>> {
        Some(Settlement {
            at: &self.lookup.target.at,
            grant: self.grant.as_ref()?,
            write: &self.write,
        })
    }

    /// Keeps a copy, if the store's answer to what was `sent` allows it. Says whether nothing has
    /// invalidated the load, so that calls which came while it ran can have its value too.
    fn keep(&mut self, cache: &Cache, settled: Option<Settled>, began: &Began, sent: Tick) -> bool {
        let Self { lookup, grant, basis, record, write } = self;
        if let (Some(_), Some(grant), Some(renewals)) = (settled, grant, &cache.engine.renewals) {
            renewals.remove(&grant.claim);
            lookup.claim = None;
        }
        let local = &cache.engine.local;
        let is_shared = matches!(write, Write::Fill { .. });
        // The store vouches for dependencies only where it has been given their list.
        let vouched = settled.filter(|_| is_shared || basis.dependencies.is_empty());
        if vouched == Some(Settled::Accepted) {
            record.as_of = sent;
            record.home = if is_shared { Home::Store } else { Home::Process };
        } else {
            // It is trusted no further than what it was made from.
            record.checked = basis.checked;
            let gap = local.gap.get();
            if basis.as_of < gap {
                record.as_of = record.as_of.min(gap.previous());
            }
        }
        if settled == Some(Settled::Fenced) || !basis.dependencies.are_current() {
            return false;
        }
        // No other process's value takes the place of one that cannot be shared.
        if settled == Some(Settled::Outrun) && is_shared {
            return true;
        }
        let target = &lookup.target;
        let freshness = cache.judge(target, record);
        cache.keep(target, (record, &freshness), || !lookup.seat.is_voided(record.as_of));
        lookup.last_read.record = Some(record.clone());

        // Without the store, only what this process has heard can outdate the value. That is not
        // enough under `tier = "redis"`, so there those who came during the load start another.
        vouched.is_some()
            || cache.policy().tier != Tier::Redis
                && began.tick >= cache.flight_time(target).floor
                && !lookup.seat.is_voided(began.tick)
                && freshness.is_trusted()
    }
}

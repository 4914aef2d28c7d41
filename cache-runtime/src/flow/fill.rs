//! The fill step: a loaded value becomes an envelope in the store, and a copy in the process.

use futures_util::future::join_all;
use smallvec::SmallVec;

use super::cache::Cache;
use super::call::{Call, at};
use super::flight::{Ending, Role};
use super::inputs::{Basis, Quality, Used};
use super::lookup::{Lookup, Next};
use super::outcome::{Outcome, Values};
use super::tokens;
use super::wrap::{Making, wrap};
use crate::clock::Moment;
use crate::error::Error;
use crate::function::policy::Draw;
use crate::function::{Tier, Value, ValueKind};
use crate::invalidation::{Tick, Watch};
use crate::local::{Home, Record};
use crate::store::{Change, Effect, Server, Settled, Settlement, Write};

/// When a load began.
pub(super) struct Began {
    pub(super) tick: Tick,
    pub(super) at: Moment,
    /// For the tags that only its values will tell.
    pub(super) watch: Option<Watch>,
}

/// Whether a key that a run has no row for is really absent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Absences {
    Sure,
    /// The run has rows for ids that it was not asked for, which may stand for those keys.
    Doubtful,
}

impl Absences {
    pub(crate) fn beside<T>(unasked: Option<&T>) -> Self {
        unasked.map_or(Self::Sure, |_| Self::Doubtful)
    }
}

/// What all the keys of one fill have in common.
struct Common<'a> {
    began: &'a Began,
    used: Used,
    /// Where they are many, and have no tags of their own to add.
    basis: Option<Basis>,
    absences: Absences,
    draw: Draw,
}

/// One key during the fill.
struct Filling<'a> {
    lookup: &'a mut Lookup,
    /// False where the store is not to be told, although it has granted the load.
    is_listed: bool,
    basis: Basis,
    record: Record,
    write: Write,
}

/// Stores a value for each key that the call has loaded, in their order. It fails only if a
/// replacement's invalidation does.
pub(super) async fn fill(
    call: &mut Call,
    (began, used): (&Began, Used),
    values: Values,
    absences: Absences,
) -> Result<(), Error> {
    let Call { cache, lookups, .. } = call;
    // Whoever comes after this judges the value's age itself, since settling can take long.
    let ended = cache.tick();
    if absences == Absences::Doubtful {
        cache.report_unasked();
    }
    let basis =
        (values.len() > 1 && began.watch.is_none()).then(|| used.clone().into_basis_of_many());
    let common = Common { began, used, basis, absences, draw: Draw::random() };
    let mut fillings: SmallVec<[Filling<'_>; 1]> = SmallVec::new();
    for (lookup, value) in at(lookups, Next::Load).zip(values) {
        fillings.extend(Filling::new(lookup, cache, value, &common));
    }
    if fillings.iter().any(|filling| !filling.basis.dependencies.is_empty()) {
        Box::pin(list_dependencies(&mut fillings, cache, began.tick)).await;
    }

    let invalidator = &cache.engine.invalidator;
    let replacements: Vec<_> = fillings.iter().filter_map(Filling::replacement).collect();
    let sending = (!replacements.is_empty()).then(|| invalidator.sending.begin(&replacements));
    let replacing = sending.as_ref().map(|_| invalidator.promise(replacements));

    let sent = cache.tick();
    let loads: SmallVec<[_; 1]> = fillings.iter().filter_map(|it| it.settlement(cache)).collect();
    let views: SmallVec<[_; 1]> =
        fillings.iter().map(|it| Some(it.settlement(cache)?.claim.view)).collect();
    let answers = match cache.store() {
        Some(store) if !loads.is_empty() => store.settle(&loads).await,
        _ => SmallVec::new(),
    };
    drop(loads);
    let is_announced = answers[..] == [Ok(Settled::Replaced)];

    let mut answers = answers.into_iter();
    for (filling, view) in fillings.iter_mut().zip(&views) {
        let is_current = filling.keep(cache, view.and_then(|_| answers.next()?.ok()), began, sent);
        let Filling { lookup, record, .. } = filling;
        cache.instance.setbacks.forget(lookup.target.key());
        lookup.basis = Basis::of(record, Quality::Sound);
        lookup.share(
            Outcome::Loaded(record.value.clone()),
            if is_current { ended } else { began.tick },
        );
    }
    let announced = match replacing {
        Some(promise) if is_announced => {
            promise.confirm().await;
            Ok(())
        }
        Some(promise) => Box::pin(promise.send()).await,
        None => Ok(()),
    };
    if let Some(store) = cache.store() {
        let stored =
            fillings.iter().zip(views).filter_map(|(it, view)| Some((&it.lookup.target.at, view?)));
        store.stored(&stored.collect::<SmallVec<[_; 1]>>());
    }
    announced
}

/// Lists the dependencies in each envelope that has some. One that cannot list them is not stored.
async fn list_dependencies(fillings: &mut [Filling<'_>], cache: &Cache, began: Tick) {
    let is_alike = |a: &Filling<'_>, b: &Filling<'_>| {
        a.basis.dependencies.is_same_list(&b.basis.dependencies) && a.server() == b.server()
    };
    join_all(fillings.chunk_by_mut(is_alike).map(|alike| list_alike(alike, cache, began))).await;
}

async fn list_alike(alike: &mut [Filling<'_>], cache: &Cache, began: Tick) {
    let kept_for = alike.iter().filter_map(|it| match it.write {
        Write::Fill { keep_for, .. } => Some(keep_for),
        Write::Remove => None,
    });
    let (Some(server), Some(keep_for), basis) =
        (alike[0].server(), kept_for.max(), alike[0].basis.clone())
    else {
        return;
    };
    if basis.dependencies.is_empty() {
        return;
    }
    let entries: Vec<_> = alike.iter().map(|it| &it.lookup.target.at).collect();
    let listed = tokens::list((cache, &entries), keep_for, &basis, server).await;
    for Filling { lookup, is_listed, write, .. } in alike {
        let Write::Fill { envelope, .. } = write else { continue };
        envelope.dependencies.clone_from(&listed);
        // Its own entry may not be in the list, though the body has used an old copy of that.
        *is_listed = listed.is_some() && !lookup.seat.is_voided(began);
    }
}

impl<'a> Filling<'a> {
    /// `None` for a value that only answers its own call.
    fn new(
        lookup: &'a mut Lookup,
        cache: &Cache,
        value: Value,
        Common { began, used, basis, absences, draw }: &Common<'_>,
    ) -> Option<Self> {
        let is_uncacheable = match (cache.hooks().kind)(&*value) {
            ValueKind::Value => false,
            ValueKind::Null => *absences == Absences::Doubtful,
            ValueKind::Error => true,
        };
        let watch = began.watch.as_ref().filter(|_| !is_uncacheable);
        let own = || used.clone().with_tags(cache, &value, watch).into_basis(&lookup.target);
        let basis = basis.clone().unwrap_or_else(own);
        let basis = basis.no_later_than(began.tick, began.at);
        if lookup.role() == Role::Bystander || is_uncacheable {
            let quality = if is_uncacheable { Quality::Makeshift } else { basis.quality };
            lookup.basis = Basis { quality, ..basis };
            lookup.set_back(cache, began.tick, None);
            lookup.seat.end(Ending::Failed);
            (lookup.outcome, lookup.next) = (Some(Outcome::Loaded(value)), Next::Done);
            return None;
        }
        let shared_as = lookup.granted().map(|(_, grant)| grant.revision);
        let replaces = lookup.last_read.record.as_ref();
        let making = Making { shared_as, replaces, basis: &basis, began: began.tick, draw: *draw };
        let (record, write) = wrap(cache, &lookup.target, value, &making);
        Some(Self { lookup, is_listed: true, basis, record, write })
    }

    fn server(&self) -> Option<Server> {
        self.lookup.granted().map(|(claim, _)| claim.view.server)
    }

    fn settlement(&self, cache: &Cache) -> Option<Settlement<'_>> {
        let (claim, grant) = self.lookup.granted().filter(|_| self.is_listed)?;
        // A filter must take the key before the store takes its invalidation.
        let replaces = self.lookup.role() == Role::Replacement && !cache.has_filter();
        Some(Settlement { at: &self.lookup.target.at, claim, grant, write: &self.write, replaces })
    }

    /// The invalidation of all other values, after `set` and `refresh`.
    fn replacement(&self) -> Option<Change> {
        let change = || self.lookup.target.at.change(Effect::KeepOnly(self.record.revision));
        (self.lookup.role() == Role::Replacement).then(change)
    }

    /// Keeps a copy, if the store's answer to what was `sent` allows it. Says whether nothing has
    /// invalidated the load, so that calls which came while it ran can have its value too.
    fn keep(&mut self, cache: &Cache, settled: Option<Settled>, began: &Began, sent: Tick) -> bool {
        let Self { lookup, basis, record, write, .. } = self;
        if let Some(sent) = lookup.claim.take_if(|_| settled.is_some()) {
            cache.engine.renewals.as_ref().inspect(|renewals| renewals.remove(&sent.claim));
        }
        let local = &cache.engine.local;
        let is_shared = matches!(write, Write::Fill { .. });
        // The store vouches for dependencies only where it has been given their list.
        let vouched = settled.filter(|_| is_shared || basis.dependencies.is_empty());
        if matches!(vouched, Some(Settled::Accepted | Settled::Replaced)) {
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
        let (target, freshness) = (&lookup.target, cache.judge(&lookup.target, record));
        cache.keep(lookup, (record, &freshness));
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

//! The steps that find an answer without a load: look, join, read and filter.

use std::sync::Arc;

use futures_util::future::join_all;
use smallvec::SmallVec;

use super::cache::Cache;
use super::call::{Call, at};
use super::flight::Role;
use super::freshness::Freshness;
use super::inputs::{Basis, Quality};
use super::lookup::{Awaited, LastRead, Lookup, Next};
use super::nesting::Enclosing;
use super::outcome::{Hit, Outcome};
use super::{claim, tokens};
use crate::clock::Moment;
use crate::envelope::{Envelope, Listed, Revision};
use crate::error::RedisFault;
use crate::function::policy::Class;
use crate::invalidation::Dependencies;
use crate::local::{Home, Record};
use crate::store::{Each, Field, Query, Read, Seen, Server, Store};

/// Serves the keys that have a good copy, which the hit has passed over for some work that is due.
pub(super) fn look(call: &mut Call) {
    let Call { cache, enclosing, lookups, .. } = call;
    for lookup in at(lookups, Next::Look) {
        lookup.next = Next::Join;
        let is_good = |it: &Freshness| it.is_trusted() && it.is_servable();
        if let Some((record, freshness)) = cache.copy(&lookup.target, is_good) {
            cache.instance.copies.visit(lookup.target.key(), |found| found.copy.touch());
            lookup.outcome = Some(Outcome::Hit(record.value.clone(), freshness.hit(Hit::Local)));
            lookup.basis = Basis::of(&record, freshness.quality());
            (lookup.last_read.record, lookup.next) = (Some(record), Next::Done);
            if !freshness.is_due() {
                cache.quiet(&lookup.target, Moment::PAST);
            }
            refresh_if_due(lookup, cache, enclosing, &freshness);
        }
    }
}

/// Has each key lead its flight, follow the leader, or take the outcome that the flight has.
pub(super) fn join(call: &mut Call) {
    let Call { cache, enclosing, lookups, .. } = call;
    for lookup in at(lookups, Next::Join) {
        if lookup.hold_up(enclosing).is_err() {
            // The flight waits for the load that this call is part of.
            (lookup.seat.member.role, lookup.next) = (Role::Bystander, Next::Guard);
            continue;
        }
        let now = cache.flight_time(&lookup.target);
        let turn = lookup.seat.turn(now);
        lookup.follow(cache, turn, Awaited::Leader);
    }
}

/// Finds each key's best value, in the process or else in the store, and answers with it if it
/// makes a load needless.
pub(super) async fn read(call: &mut Call) {
    let Call { cache, enclosing, lookups, .. } = call;
    let mut reading: SmallVec<[Reading<'_>; 1]> = SmallVec::new();
    for lookup in at(lookups, Next::Read) {
        let last_revision = lookup.last_read.record.as_ref().map(|record| record.revision);
        let (news, as_of) = (lookup.seat.news(), cache.tick());
        lookup.last_read = LastRead { record: None, view: None, as_of, news };
        let copy = cache.copy(&lookup.target, |_| true);
        let will_do = copy.as_ref().is_some_and(|(_, it)| match lookup.role() {
            Role::Refresh => it.is_trusted() && !it.is_due(),
            Role::Reload => it.is_trusted() && !it.is_stale(),
            _ => it.is_trusted() && it.is_servable(),
        });
        let may_claim = copy.is_none() && reading.len() < cache.max_ids();
        if let Some(claim) = may_claim.then(|| claim::early_claim(lookup, cache)).flatten() {
            lookup.send_claim(claim);
        }
        reading.push(Reading {
            lookup,
            best: copy,
            source: Hit::Local,
            field: (!will_do).then_some(Field::Main),
            last_revision,
            dependencies: Dependencies::default(),
        });
    }
    match cache.store() {
        Some(store) => ask_store(store, cache, &mut reading).await,
        None => ask_subscription(cache, &mut reading).await,
    }
    reading.iter_mut().for_each(|reading| reading.conclude(cache, enclosing));
}

/// Answers `None` for the keys that the function's filter lacks. A denial is kept nowhere, so a
/// flood of absent keys evicts nothing, and an added key is found at once.
pub(super) async fn filter(call: &mut Call) {
    let Call { cache, lookups, .. } = call;
    let mut asking: Vec<_> = at(lookups, Next::Filter).collect();
    if asking.is_empty() {
        return;
    }
    let as_of = cache.tick();
    let keys: Vec<_> = asking.iter().map(|lookup| &lookup.target.at).collect();
    let denials = Box::pin(cache.engine.filters.denies(&keys)).await;
    for (lookup, is_denied) in asking.iter_mut().zip(denials) {
        lookup.next = Next::Guard;
        if let (true, Some(null)) = (is_denied, cache.hooks().null) {
            cache.counters().filtered.add(1);
            lookup.basis = Basis::bare(Quality::Sound);
            lookup.share(Outcome::Loaded(null()), as_of);
        }
    }
}

/// One key during the read.
struct Reading<'a> {
    lookup: &'a mut Lookup,
    best: Option<(Record, Freshness)>,
    /// Where `best` is from.
    source: Hit,
    /// What to ask the store for, if anything.
    field: Option<Field>,
    /// What the read before this one found.
    last_revision: Option<Revision>,
    /// Those of the envelope that has just been read.
    dependencies: Dependencies,
}

async fn ask_store(store: &dyn Store, cache: &Cache, reading: &mut [Reading<'_>]) {
    let asked = cache.now();
    while reading.iter().any(|it| it.field.is_some()) {
        let keys = reading.iter().filter_map(Reading::query);
        // The reads move into the box, or every waiting call would have room for them.
        let check = {
            let mut reads = store.read(&keys.collect::<SmallVec<[_; 1]>>()).await;
            let mut envelopes = reads.iter().flatten().filter_map(|read| read.envelope.as_ref());
            if envelopes.all(|envelope| envelope.dependencies.is_none()) {
                take_in_all(reading, &reads, cache, asked);
                continue;
            }
            let reading = &mut *reading;
            Box::pin(async move {
                let asking = reading.iter_mut().filter(|it| it.field.is_some()).zip(&mut reads);
                check_dependencies(asking.collect(), (cache, store)).await;
                take_in_all(reading, &reads, cache, asked);
            })
        };
        check.await;
    }
}

fn take_in_all(reading: &mut [Reading<'_>], reads: &Each<Read>, cache: &Cache, asked: Moment) {
    for (reading, read) in reading.iter_mut().filter(|it| it.field.is_some()).zip(reads) {
        reading.field = None;
        match read {
            Ok(read) => {
                reading.take_grant(cache, read);
                reading.take_in(cache, read, asked);
            }
            Err(fault) => reading.fall_back(cache, *fault),
        }
    }
}

/// Takes each envelope out of its read if something that it depends on has been invalidated.
async fn check_dependencies(
    mut reads: Vec<(&mut Reading<'_>, &mut Result<Read, RedisFault>)>,
    on: (&Cache, &dyn Store),
) {
    fn listed(read: &Result<Read, RedisFault>) -> Option<(Arc<Listed>, Server)> {
        let Read { envelope, view, .. } = read.as_ref().ok()?;
        Some((envelope.as_ref()?.dependencies.clone()?, view.server))
    }
    // The values of one run have the same list, which is checked once.
    reads.sort_by_key(|(_, read)| listed(read).map(|(listed, _)| listed.stamp.0));
    let checks = reads.chunk_by_mut(|a, b| listed(a.1) == listed(b.1)).map(|alike| async move {
        let Some((listed, server)) = listed(alike[0].1) else { return };
        let checked = tokens::check(on, &listed, server).await;
        for (reading, read) in alike {
            match (&checked, &mut **read) {
                (Ok(Some(dependencies)), _) => reading.dependencies = dependencies.clone(),
                (Ok(None), Ok(read)) => read.envelope = None,
                (Ok(None), Err(_)) => {}
                (Err(fault), read) => *read = Err(*fault),
            }
        }
    });
    join_all(checks.collect::<Vec<_>>()).await;
}

/// The store cannot vouch for a copy that it does not hold. If only the subscription is behind, as
/// in a stall, catching up with it can.
async fn ask_subscription(cache: &Cache, reading: &mut [Reading<'_>]) {
    let is_doubted = |it: &Reading<'_>| it.best.as_ref().is_some_and(|(_, it)| !it.is_trusted());
    let Some(store) = cache.engine.store.as_ref().filter(|_| reading.iter().any(is_doubted)) else {
        return;
    };
    _ = Box::pin(tokio::time::timeout(cache.engine.config.redis_timeout, store.catch_up())).await;
    for reading in reading.iter_mut().filter(|it| is_doubted(it)) {
        reading.best = cache.copy(&reading.lookup.target, Freshness::is_trusted);
    }
}

impl Reading<'_> {
    fn query(&self) -> Option<Query<'_>> {
        let claim = self.lookup.claim.as_ref().map(|sent| &sent.claim);
        Some(Query { at: &self.lookup.target.at, field: self.field?, claim })
    }

    /// Keeps the claim that went with the read, if that was granted and guessed its stamp rightly.
    fn take_grant(&mut self, cache: &Cache, Read { view, grant, .. }: &Read) {
        if view.seen != Seen::Nothing {
            cache.instance.misses.count_hit();
        }
        let Some(grant) = *grant else { return self.lookup.claim = None };
        self.lookup.take_grant(cache, grant);
        if view.stamp != Some(grant.stamp) {
            self.lookup.release_claim(cache);
        }
    }

    fn take_in(&mut self, cache: &Cache, Read { envelope, view, .. }: &Read, asked: Moment) {
        self.lookup.last_read.view = Some(*view);
        let dependencies = std::mem::take(&mut self.dependencies);
        let stored = envelope.as_ref().and_then(|it| self.open(cache, (it, dependencies), asked));
        if let (Some(envelope), None) = (envelope, &stored) {
            cache.counters().decode_misses.add(1);
            if view.field == Field::Main && cache.now() < envelope.fresh_until {
                self.field = Some(Field::Spare);
                return;
            }
        }

        let Lookup { target, last_read, .. } = &*self.lookup;
        let trusted = self.best.as_ref().filter(|(_, it)| it.is_trusted()).map(|(copy, _)| copy);
        let is_outdone = |stored: &Record| {
            trusted.is_some_and(|copy| copy.home == Home::Process && copy.born > stored.born)
        };
        if let Some(stored) = stored.filter(|stored| !is_outdone(stored)) {
            let freshness = cache.judge(target, &stored);
            if self.best.is_some() || cache.admits(target, &stored) {
                cache.keep(self.lookup, (&stored, &freshness));
            }
            (self.best, self.source) = (Some((stored, freshness)), Hit::Redis);
        } else if trusted.is_some() {
            self.best = self.best.take().map(|(copy, _)| {
                let freshness = cache.judge(target, &copy);
                (copy, freshness)
            });
        } else if self.best.take().is_some() {
            cache.instance.copies.remove_if(target.key(), |copy| copy.as_of < last_read.as_of);
        }
    }

    /// The store has failed, so the copy is the best that there is.
    fn fall_back(&mut self, cache: &Cache, fault: RedisFault) {
        self.lookup.last_read.view = None;
        self.lookup.release_claim(cache);
        // Owing the store a replay is no outage, and excuses no unchecked copy.
        let will_do = |it: &Freshness| fault != RedisFault::Behind || it.is_trusted();
        // An invalidation may have come while the store kept us waiting.
        self.best = cache.copy(&self.lookup.target, will_do);
    }

    /// The envelope's value, unless it does not decode exactly.
    fn open(
        &self,
        cache: &Cache,
        (envelope, dependencies): (&Envelope, Dependencies),
        asked: Moment,
    ) -> Option<Record> {
        let copy = self.best.as_ref().map(|(copy, _)| copy);
        let same =
            copy.filter(|copy| copy.home == Home::Store && copy.revision == envelope.revision);
        let (value, class) = match (&envelope.payload, same) {
            (None, _) => (cache.hooks().null?(), Class::Null),
            (Some(_), Some(copy)) => (copy.value.clone(), copy.class),
            (Some(payload), None) => {
                let value = cache.hooks().codec.as_ref()?.open(payload)?;
                (value, cache.class(self.lookup.target.key()))
            }
        };
        Some(Record {
            value,
            dependencies,
            revision: envelope.revision,
            born: envelope.born,
            fresh_until: envelope.fresh_until,
            checked: asked,
            as_of: self.lookup.last_read.as_of,
            class,
            makeshift: envelope.makeshift,
            home: Home::Store,
        })
    }

    /// Answers with the best value or a kept error, or else sends the key on towards a load.
    fn conclude(&mut self, cache: &Cache, enclosing: &Enclosing) {
        let (lookup, source) = (&mut *self.lookup, self.source);
        let (role, was_asked) = (lookup.role(), lookup.last_read.view.is_some());
        if let Some((record, freshness)) = self.best.take() {
            let is_enough = match role {
                // A copy that is due for a check, and that the store has lost, is loaded again.
                Role::Refresh if was_asked && source == Hit::Local => !freshness.is_due(),
                Role::Refresh => !freshness.needs_reload(),
                Role::Reload if freshness.is_stale() => {
                    freshness.is_servable() && lookup.is_backing_off(cache)
                }
                _ => freshness.is_servable(),
            };
            let is_new = self.last_revision != Some(record.revision);
            let hit = is_enough.then(|| Outcome::Hit(record.value.clone(), freshness.hit(source)));
            if is_enough {
                lookup.basis = Basis::of(&record, freshness.quality());
            }
            lookup.last_read.record = Some(record);
            if let Some(hit) = hit {
                lookup.share(hit, lookup.last_read.as_of);
                return match role {
                    Role::Refresh => cache.instance.setbacks.forget(lookup.target.key()),
                    _ => refresh_if_due(lookup, cache, enclosing, &freshness),
                };
            }
            if is_new && freshness.is_servable() {
                // A refresh has found a new value that is due already, so its wait was not futile.
                lookup.lease_wait = None;
            }
        }

        let keeps_errors = role == Role::Caller && !cache.policy().error_ttl.is_zero();
        let kept = keeps_errors.then(|| cache.setback(&lookup.target)?.error).flatten();
        if let Some(kept) = kept.filter(|kept| cache.now() < kept.until) {
            lookup.basis = kept.basis;
            return lookup.fail(cache, Some(Outcome::Error(kept.error)));
        }
        // A store that has just failed this call is not waited for again.
        let can_ask = was_asked || cache.store().is_none();
        lookup.next = if cache.has_filter() && can_ask && lookup.is_first_read() {
            Next::Filter
        } else {
            Next::Guard
        };
    }
}

/// Turns a caller that has been served into the key's refresh, if that is due.
fn refresh_if_due(lookup: &mut Lookup, cache: &Cache, enclosing: &Enclosing, served: &Freshness) {
    if !served.is_due() || lookup.role() != Role::Caller {
        return;
    }
    if lookup.should_reload(cache) && lookup.hold_up(enclosing).is_ok() {
        lookup.begin_reload(cache);
    } else if cache.loads_in_background() {
        lookup.detach(cache);
        if lookup.begin_due_refresh(cache) {
            lookup.next = Next::Refresh;
        }
    } else if lookup.hold_up(enclosing).is_ok() && lookup.begin_due_refresh(cache) {
        lookup.next = Next::Read;
    }
}

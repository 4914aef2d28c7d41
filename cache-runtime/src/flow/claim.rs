//! The steps from "there is nothing to serve" to the right to load: guard, claim and wait.

use std::sync::Arc;

use smallvec::SmallVec;

use super::cache::Cache;
use super::call::{Call, at};
use super::flight::{Role, Stage, Turn};
use super::lookup::{Awaited, LeaseWait, Lookup, Next};
use crate::guard::{Origin, Patience, Rejected};
use crate::invalidation::{Floor, any_above};
use crate::store::{Claim, Claimed, Mode, Seen, View, random_word};

/// A waiter that is woken this often with nothing to read loads without the lease.
const MOST_FUTILE_WAKES: u32 = 2;
/// A fence outlasts this many leases, so that a late renewal does not void a load.
const LEASES_PER_FENCE: u32 = 4;

/// Lets each key wait for a load that this process has under way. For the others, it passes the
/// origin's breaker and `max_concurrent`: before the lease, so that a queue holds no process back.
pub(super) async fn guard(call: &mut Call) {
    at(&mut call.lookups, Next::Guard).for_each(|lookup| take_turn(lookup, &call.cache));
    let Some(origin) = origin(&call.cache).filter(|_| call.has(Next::Claim)).cloned() else {
        return;
    };
    let patience = patience(call);
    // A permit from an earlier pass may be for keys that could do without their load.
    call.permit.take_if(|permit| permit.patience != patience);
    if call.permit.is_some() {
        return;
    }

    let mut next = Next::Claim;
    let admitted = if let Some(at_once) = origin.try_admit(patience, &call.enclosing.held) {
        at_once
    } else {
        call.hold_back_waiting();
        for lookup in &mut call.lookups {
            lookup.release_claim(&call.cache);
        }
        at(&mut call.lookups, Next::Claim).for_each(|it| it.seat.set_stage(Stage::Queued));
        // Someone may load meanwhile.
        next = Next::Read;
        Box::pin(origin.admit(patience, &call.enclosing.held)).await
    };
    match admitted {
        Ok(permit) => call.permit = Some(permit),
        Err(why) => return refuse(call, Next::Claim, &why),
    }
    at(&mut call.lookups, Next::Claim).filter(|it| it.role().runs()).for_each(|it| it.next = next);
}

/// Asks the store for the keys' leases. Then it passes `max_qps`: after the lease, so that only a
/// load that will run uses a turn.
pub(super) async fn claim(call: &mut Call) {
    call.release_idle_claims();
    let Call { cache, lookups, .. } = call;
    let mut claiming: SmallVec<[(&mut Lookup, Claim); 1]> = SmallVec::new();
    for lookup in at(lookups, Next::Claim) {
        // Without an answer from the store, the process loads for itself.
        lookup.next = Next::Load;
        if let Some(claim) = claim_for(lookup, cache) {
            lookup.send_claim(claim);
            claiming.push((lookup, claim));
        }
    }
    if let (Some(store), false) = (cache.store(), claiming.is_empty()) {
        let claims: SmallVec<[_; 1]> =
            claiming.iter().map(|(it, claim)| (&it.target.at, *claim)).collect();
        let answers = store.claim(&claims).await;
        drop(claims);
        for ((lookup, _), answer) in claiming.iter_mut().zip(answers) {
            match answer {
                Ok(claimed) => take_answer(lookup, cache, &claimed),
                // Its load will store nothing, so no other process should wait for it.
                Err(_) => lookup.release_claim(cache),
            }
        }
    }
    drop(claiming);
    call.loading().for_each(|lookup| count_if_new(lookup, &call.cache));

    let (true, Some(permit)) = (call.has(Next::Load), &mut call.permit) else { return };
    for refresh in at(&mut call.lookups, Next::Load).filter(|it| it.role() == Role::Refresh) {
        refresh.seat.set_stage(Stage::Queued);
    }
    if let Err(why) = Box::pin(permit.pace()).await {
        refuse(call, Next::Load, &why);
    }
}

/// Sleeps until some key can go on. Each that can is set to its next step.
pub(super) async fn wait(call: &mut Call) {
    loop {
        let exposed = call.lookups.iter().any(is_exposed).then_some(&call.cache);
        // Read before the look, so that no change after it goes unnoticed.
        let ticks: SmallVec<[_; 4]> = floors(&call.lookups, exposed).map(Floor::get).collect();
        for lookup in &mut call.lookups {
            resume_if_over(lookup, &call.cache);
        }
        let waiting = call.lookups.iter().filter(|lookup| matches!(lookup.next, Next::Wait(_)));
        let Some(until) = waiting.map(|lookup| lookup.wait_until).min() else { return };
        if call.has(Next::Read) || call.is_over() {
            return;
        }
        call.permit = None;
        let _waiting = call.enclosing.held.waiting();
        let changed = any_above(floors(&call.lookups, exposed).zip(ticks));
        tokio::select! {
            biased;
            _ = changed => {}
            () = call.cache.engine.local.clock.sleep_until(until) => {}
        }
    }
}

/// Whether an invalidation or an outage can make its wait futile. A crowd that came before its
/// flight's load takes the outcome whatever happens, and so listens to the flight alone.
fn is_exposed(lookup: &Lookup) -> bool {
    lookup.next == Next::Wait(Awaited::Lease) || lookup.seat.came_during_load()
}

/// All that can end a wait early: the flights, and what reaches an `exposed` cache's keys.
fn floors<'a>(
    lookups: &'a [Lookup],
    exposed: Option<&'a Cache>,
) -> impl Iterator<Item = &'a Floor> {
    let wide = exposed.into_iter().flat_map(|cache| {
        let (local, tags) =
            (&cache.engine.local, lookups.iter().flat_map(|it| it.target.tags.iter()));
        tags.chain([&cache.function().floor, &local.gap, &local.outage])
    });
    lookups.iter().map(|lookup| &lookup.seat.flight.changes).chain(wide)
}

fn resume_if_over(lookup: &mut Lookup, cache: &Cache) {
    let Next::Wait(awaited) = lookup.next else { return };
    let (now, read_at) = (cache.flight_time(&lookup.target), lookup.last_read.as_of);
    let turn = match awaited {
        Awaited::Leader => lookup.seat.turn(now),
        Awaited::Load => lookup.seat.advance(now),
        Awaited::Lease => {
            let has_news = lookup.seat.news() != lookup.last_read.news
                || cache.floor(&lookup.target) > read_at;
            let was_cut_off = now.floor.max(cache.engine.local.outage.get()) > read_at;
            count_wake(lookup, has_news);
            match lookup.seat.outcome() {
                Some(outcome) => Turn::Take(outcome),
                None if has_news || was_cut_off || now.time >= lookup.wait_until => Turn::Go,
                None => Turn::Wait(lookup.wait_until),
            }
        }
    };
    lookup.follow(cache, turn, awaited);
}

fn count_if_new(lookup: &Lookup, cache: &Cache) {
    if let (Role::Caller, Some((claim, grant))) = (lookup.role(), lookup.granted())
        && claim.view.seen == Seen::Nothing
    {
        let ticker = &cache.engine.local.ticker;
        cache.instance.misses.count_miss(grant.stamp, lookup.last_read.as_of, ticker);
    }
}

fn count_wake(lookup: &mut Lookup, is_futile: bool) {
    if let Some(wait) = &mut lookup.lease_wait {
        wait.futile_wakes += u32::from(is_futile);
    }
}

fn take_turn(lookup: &mut Lookup, cache: &Cache) {
    lookup.next = Next::Claim;
    if !lookup.role().runs() {
        return;
    }
    let now = cache.flight_time(&lookup.target);
    let until = now.takeover + cache.engine.config.refresh.takeover_after;
    lookup.lease_wait.get_or_insert(LeaseWait { futile_wakes: 0, until });
    match lookup.seat.advance(now) {
        Turn::Go => {}
        Turn::Take(outcome) => lookup.take(cache, outcome),
        Turn::Wait(_) if lookup.role() == Role::Refresh => lookup.give_way(),
        Turn::Wait(until) => lookup.wait_for(Awaited::Load, until),
    }
}

fn origin(cache: &Cache) -> Option<&Arc<Origin>> {
    cache.engine.origins.get(cache.function().function.spec.origin)
}

/// What the load does when the guard has no room for it.
fn patience(call: &Call) -> Patience {
    let mut claiming = call.lookups.iter().filter(|lookup| lookup.next == Next::Claim);
    if claiming.clone().all(Lookup::is_unawaited) {
        Patience::Background
    } else if call.cache.hooks().refusable || claiming.all(|lookup| lookup.outcome.is_some()) {
        Patience::Refusable
    } else {
        Patience::Waits
    }
}

fn refuse(call: &mut Call, step: Next, why: &Rejected) {
    call.permit = None;
    call.cache.counters().count_refusal(why);
    at(&mut call.lookups, step).for_each(|lookup| lookup.refuse(&call.cache, why.clone()));
}

/// The claim to send with a key's first read, if that will probably find nothing.
pub(super) fn early_claim(lookup: &Lookup, cache: &Cache) -> Option<Claim> {
    let stamp = Some(cache.instance.misses.expected()?);
    // A filter or a gathering would come between the claim and the load.
    let is_direct = !cache.has_filter() && cache.policy().gather.is_none();
    (is_direct && lookup.is_first_read() && !lookup.target.at.variant.lasting)
        .then(|| new_claim(cache, View { stamp, ..View::default() }, Mode::Exclusive))
}

/// `None` where it has one, where there is no store to ask, or where that has just failed this call.
fn claim_for(lookup: &Lookup, cache: &Cache) -> Option<Claim> {
    cache.store().filter(|_| lookup.claim.is_none())?;
    let has_given_up =
        |wait: LeaseWait| wait.futile_wakes >= MOST_FUTILE_WAKES || cache.now() >= wait.until;
    let (view, mode) = match lookup.role() {
        Role::Bystander => return None,
        Role::Replacement => (View::default(), Mode::Beside),
        _ if lookup.lease_wait.is_some_and(has_given_up) => (lookup.last_read.view?, Mode::Beside),
        Role::Caller | Role::Refresh | Role::Reload => (lookup.last_read.view?, Mode::Exclusive),
    };
    Some(new_claim(cache, view, mode))
}

fn new_claim(cache: &Cache, view: View, mode: Mode) -> Claim {
    let settings = &cache.engine.config.refresh;
    Claim {
        view,
        process: cache.engine.process,
        number: random_word(),
        mode,
        lease: settings.lock_timeout.min(settings.takeover_after),
        fence_for: settings.lock_timeout.saturating_mul(LEASES_PER_FENCE),
    }
}

fn take_answer(lookup: &mut Lookup, cache: &Cache, claimed: &Claimed) {
    lookup.claim.take_if(|_| !matches!(claimed, Claimed::Granted(_)));
    match *claimed {
        Claimed::Granted(grant) => lookup.take_grant(cache, grant),
        Claimed::Changed => {
            count_wake(lookup, true);
            lookup.next = Next::Read;
        }
        // A caller that reloads a stale value has that to return.
        Claimed::Held(_) if lookup.role() == Role::Refresh && lookup.outcome.is_some() => {
            lookup.put_off(cache);
        }
        Claimed::Held(left) => {
            let ends = cache.now() + left;
            lookup.wait_for(
                Awaited::Lease,
                lookup.lease_wait.map_or(ends, |wait| wait.until.min(ends)),
            );
        }
    }
}

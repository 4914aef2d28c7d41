//! One key of a call: how far it has come, and the ways in which it can end.

use std::sync::Arc;
use std::time::Duration;

use super::cache::{Cache, Target};
use super::flight::{Ending, Member, Role, Seat, Stage, Turn};
use super::freshness::Freshness;
use super::inputs::{Basis, Inputs, Quality};
use super::nesting::{Cycle, Enclosing, WaitEdge};
use super::outcome::{Hit, Outcome, SharedError};
use super::renewal::SentClaim;
use super::scope;
use super::setback::{KeptError, Setback};
use crate::clock::Moment;
use crate::function::Tier;
use crate::function::policy::back_off;
use crate::guard::Rejected;
use crate::invalidation::Tick;
use crate::local::Record;
use crate::store::{Claim, Grant, View};

/// How long callers serve a due value before one asks again whether its reload is done.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);

/// The step that a key takes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Look,
    Join,
    Read,
    Filter,
    Guard,
    Claim,
    Load,
    Wait(Awaited),
    /// It stands aside, and holds nobody back, until its call has room and time for it.
    Later,
    /// It has its answer, and goes on to [`Next::Read`] in a background task.
    Refresh,
    Done,
}

impl Next {
    /// Where a key begins that is not to be cached. A transaction waits at no guard.
    pub(super) fn uncached() -> Self {
        if scope::in_transaction() { Self::Load } else { Self::Guard }
    }
}

/// What a key waits for, at most until its [`Lookup::wait_until`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaited {
    /// Another call of this process, before it has read anything itself.
    Leader,
    /// Another load of this process.
    Load,
    /// Another process's lease.
    Lease,
}

pub(super) struct Lookup {
    pub(super) target: Target,
    /// Among its call's keys. One that another call has handed over has none.
    pub(super) place: Option<usize>,
    pub(super) seat: Seat<(Outcome, Basis)>,
    pub(super) next: Next,
    /// A caller that reloads a due value has this already, and keeps it if the reload is put off.
    pub(super) outcome: Option<Outcome>,
    /// What the outcome rests on.
    pub(super) basis: Basis,
    /// The load that is to be told of that.
    input_of: Option<Arc<Inputs>>,
    pub(super) last_read: LastRead,
    pub(super) claim: Option<Box<SentClaim>>,
    pub(super) wait_until: Moment,
    /// Absent until it first needs a load.
    pub(super) lease_wait: Option<LeaseWait>,
    enclosing_waits: Option<WaitEdge>,
}

/// How long a key goes on waiting for other processes' leases, before it loads beside them.
#[derive(Clone, Copy)]
pub(super) struct LeaseWait {
    /// How often it has been woken with nothing to read.
    pub(super) futile_wakes: u32,
    pub(super) until: Moment,
}

/// What the last read found.
pub(super) struct LastRead {
    /// The best value, which may stand in if the load fails.
    pub(super) record: Option<Record>,
    /// What the store showed, if it was asked and answered.
    pub(super) view: Option<View>,
    /// When the read began.
    pub(super) as_of: Tick,
    /// The flight's count of news then.
    pub(super) news: u64,
}

impl Lookup {
    pub(super) fn new(
        cache: &Cache,
        (place, target): (usize, Target),
        (role, next): (Role, Next),
        within: &Enclosing,
    ) -> Self {
        let (local, instance) = (&cache.engine.local, &cache.instance);
        let input_of = within.inputs().cloned();
        input_of.as_ref().inspect(|inputs| inputs.note_call(&target, &local.floors));
        let since = local.ticker.current();
        let member = |id| Member { id, since, role, holds_permit: !within.held.is_empty() };
        let seat = instance.flights.join(target.key(), member);
        if let Some(identity) = &target.longer {
            instance.namesakes.add(identity, |key| instance.knows(key));
        }
        Self {
            seat,
            target,
            place: Some(place),
            next,
            outcome: None,
            basis: Basis::bare(Quality::Makeshift),
            input_of,
            last_read: LastRead { record: None, view: None, as_of: Tick::FIRST, news: 0 },
            claim: None,
            wait_until: Moment::PAST,
            lease_wait: None,
            enclosing_waits: None,
        }
    }

    pub(super) fn role(&self) -> Role {
        self.seat.member.role
    }

    /// Whether it is a refresh that no call is waiting for.
    pub(super) fn is_unawaited(&self) -> bool {
        self.role() == Role::Refresh && self.outcome.is_none()
    }

    /// Whether it is a caller that has yet to need a load.
    pub(super) fn is_first_read(&self) -> bool {
        self.role() == Role::Caller && self.lease_wait.is_none()
    }

    pub(super) fn has_answer(&self) -> bool {
        matches!(self.next, Next::Done | Next::Refresh)
    }

    /// Lets other members of its flight go first.
    pub(super) fn stand_aside(&mut self) {
        match self.role() {
            Role::Caller => self.seat.end(Ending::Abandoned),
            _ => self.seat.set_stage(Stage::Reading),
        }
        (self.next, self.lease_wait) = (Next::Later, None);
    }

    pub(super) fn come_back(&mut self) {
        self.next = match self.role() {
            Role::Caller => Next::Join,
            Role::Refresh | Role::Reload => Next::Read,
            Role::Bystander | Role::Replacement => Next::uncached(),
        };
    }

    /// Gives its run to another call, and stays behind as one that waits for that.
    pub(super) fn hand_over(&mut self, cache: &Cache) -> Self {
        // A refresh has its answer, if it needs one.
        let next =
            if self.role() == Role::Caller { Next::Wait(Awaited::Leader) } else { Next::Done };
        let key = (0, self.target.clone());
        let mut rest = Self::new(cache, key, (Role::Caller, next), &Enclosing::default());
        (rest.place, rest.outcome) = (self.place.take(), self.outcome.clone());
        rest.seat.member.since = self.seat.member.since;
        std::mem::replace(self, rest)
    }

    /// Notes that the enclosing load waits for this key, unless that would be waiting for itself.
    pub(super) fn hold_up(&mut self, within: &Enclosing) -> Result<(), Cycle> {
        if self.enclosing_waits.is_none() {
            self.enclosing_waits = within.wait_for(|| self.seat.flight.node())?;
        }
        Ok(())
    }

    /// Ceases to be part of the enclosing load, so as to go on in the background.
    pub(super) fn detach(&mut self, cache: &Cache) {
        if let Some(inputs) = self.input_of.take() {
            inputs.note_answer(&self.basis, &cache.engine.local.floors);
        }
        (self.enclosing_waits, self.seat.member.holds_permit) = (None, false);
    }

    /// Whether it would hand a stale value to a load, although a reload is not backing off.
    pub(super) fn should_reload(&self, cache: &Cache) -> bool {
        self.input_of.is_some()
            && self.role() == Role::Caller
            && matches!(self.outcome, Some(Outcome::Hit(_, Hit::Stale)))
            && !self.is_backing_off(cache)
    }

    pub(super) fn is_backing_off(&self, cache: &Cache) -> bool {
        cache.setback(&self.target).is_some_and(|it| it.failures > 0 && cache.now() < it.retry_at)
    }

    /// Goes on for a new value. It keeps the stale one, in case a guard refuses the load.
    pub(super) fn begin_reload(&mut self, cache: &Cache) {
        self.seat.begin_reload(cache.flight_time(&self.target));
        self.next = Next::Read;
    }

    /// Becomes the key's one refresh, unless a load is under way.
    pub(super) fn begin_refresh(&mut self, cache: &Cache) -> bool {
        let since = cache.engine.local.ticker.current();
        self.seat.begin_refresh(since, cache.flight_time(&self.target))
    }

    /// As [`Self::begin_refresh`], unless refreshes are backing off. Hits take the copy meanwhile.
    pub(super) fn begin_due_refresh(&mut self, cache: &Cache) -> bool {
        let now = cache.now();
        let retry_at = cache.setback(&self.target).map(|it| it.retry_at).filter(|&at| now < at);
        cache.quiet(&self.target, retry_at.unwrap_or(now + ASK_AGAIN_AFTER));
        retry_at.is_none() && self.begin_refresh(cache)
    }

    /// Does as its flight says.
    pub(super) fn follow(&mut self, cache: &Cache, turn: Turn<(Outcome, Basis)>, awaited: Awaited) {
        match turn {
            Turn::Take(outcome) => self.take(cache, outcome),
            Turn::Go => self.next = Next::Read,
            Turn::Wait(until) => self.wait_for(awaited, until),
        }
    }

    pub(super) fn wait_for(&mut self, awaited: Awaited, until: Moment) {
        (self.next, self.wait_until) = (Next::Wait(awaited), until);
    }

    /// Ends with an outcome that rests on [`Self::basis`], for itself and for every member that
    /// began by `as_of`.
    pub(super) fn share(&mut self, outcome: Outcome, as_of: Tick) {
        if self.seat.is_alone() {
            // Most flights have one member, and so need no copy of the outcome.
            self.seat.end(Ending::Abandoned);
        } else if self.role() != Role::Bystander {
            let is_stale = matches!(outcome, Outcome::Hit(_, Hit::Stale));
            let ending = if is_stale { Ending::Stale } else { Ending::Shared };
            self.seat.end(ending((outcome.clone(), self.basis.clone()), as_of));
        }
        (self.outcome, self.next) = (Some(outcome), Next::Done);
    }

    /// Ends with another member's outcome.
    pub(super) fn take(&mut self, cache: &Cache, (outcome, basis): (Outcome, Basis)) {
        cache.counters().coalesced.add(1);
        if self.outcome.is_none() || self.role() == Role::Reload {
            (self.outcome, self.basis) = (Some(outcome), basis);
        }
        self.give_way();
        if self.should_reload(cache) {
            self.begin_reload(cache);
        }
    }

    /// Ends, and leaves the key to the next member.
    pub(super) fn give_way(&mut self) {
        self.seat.end(Ending::Abandoned);
        self.next = Next::Done;
    }

    /// Ends a refresh until a little later: another process has the lease, or the queue is full.
    pub(super) fn put_off(&mut self, cache: &Cache) {
        let (as_of, retry_at) = (self.seat.member.since, cache.now() + ASK_AGAIN_AFTER);
        let before = cache.setback(&self.target);
        let (failures, error) = before.map_or((0, None), |it| (it.failures, it.error));
        self.remember(cache, Setback { as_of, failures, retry_at, error });
        self.give_way();
    }

    /// Ends because a guard has refused its load.
    pub(super) fn refuse(&mut self, cache: &Cache, why: Rejected) {
        self.release_claim(cache);
        if self.role() == Role::Caller {
            return self.fail(cache, Some(Outcome::Refused(why)));
        }
        // Callers that wait for a refresh may be more patient, so they do not get its refusal.
        self.set_back(cache, self.seat.member.since, None);
        self.outcome.get_or_insert(Outcome::Refused(why));
        self.give_way();
    }

    /// Ends without a new value: with a stale one if that may stand in, or else with `outcome`.
    /// Without either, the waiting members load for themselves.
    pub(super) fn fail(&mut self, cache: &Cache, outcome: Option<Outcome>) {
        (self.outcome, self.next, self.basis.quality) = (None, Next::Done, Quality::Makeshift);
        if matches!(self.role(), Role::Replacement | Role::Bystander) {
            self.outcome = outcome;
        } else if let Some((record, as_of)) = self.stand_in(cache) {
            cache.counters().stand_ins.add(1);
            self.basis = Basis::of(&record, Quality::Makeshift);
            self.share(Outcome::Loaded(record.value), as_of);
        } else if let Some(outcome) = outcome {
            self.share(outcome, cache.tick());
        } else {
            self.seat.end(Ending::Failed);
        }
    }

    /// Notes that a load that began at `as_of` has failed.
    pub(super) fn set_back(&self, cache: &Cache, as_of: Tick, error: Option<&SharedError>) {
        let error_ttl = cache.policy().error_ttl;
        let error = error.filter(|_| !error_ttl.is_zero());
        match self.role() {
            Role::Refresh | Role::Reload => {
                cache.counters().refresh_failures.add(1);
                cache.instance.pins.doubt_arguments(self.target.key());
            }
            Role::Caller if error.is_some() => {}
            Role::Caller | Role::Replacement | Role::Bystander => return,
        }
        let now = cache.now();
        let failures = cache.setback(&self.target).map_or(0, |it| it.failures).saturating_add(1);
        let error = error.map(|error| KeptError {
            error: error.clone(),
            basis: self.basis.clone(),
            until: now + error_ttl,
        });
        self.remember(
            cache,
            Setback { as_of, failures, retry_at: now + back_off(failures), error },
        );
    }

    fn remember(&self, cache: &Cache, setback: Setback) {
        let as_of = setback.as_of;
        cache
            .instance
            .setbacks
            .remember(self.target.key(), setback, || !self.seat.is_voided(as_of));
    }

    /// A stale value that may answer, and for the members that began by which tick.
    fn stand_in(&self, cache: &Cache) -> Option<(Record, Tick)> {
        let seen = self.last_read.record.as_ref();
        let (record, freshness, as_of) = if cache.policy().tier == Tier::Redis {
            let seen = seen?;
            (seen.clone(), cache.judge(&self.target, seen), seen.as_of)
        } else {
            let now = cache.tick();
            let (copy, freshness) = cache.copy(&self.target, Freshness::can_stand_in)?;
            if freshness.is_trusted() {
                (copy, freshness, now)
            } else {
                // The read has judged it, but only for those who had come by then.
                seen.filter(|seen| seen.as_of == copy.as_of)?;
                (copy, freshness, self.last_read.as_of)
            }
        };
        freshness.can_stand_in().then_some((record, as_of))
    }

    /// Notes a claim that is about to be sent.
    pub(super) fn send_claim(&mut self, claim: Claim) {
        self.claim = Some(Box::new(SentClaim { claim, grant: None }));
    }

    /// From now on the claim that it has sent is renewed.
    pub(super) fn take_grant(&mut self, cache: &Cache, grant: Grant) {
        if let (Some(sent), Some(renewals)) = (&mut self.claim, &cache.engine.renewals) {
            sent.grant = Some(grant);
            renewals.add(&self.target.at, sent.claim);
        }
    }

    pub(super) fn granted(&self) -> Option<(&Claim, &Grant)> {
        self.claim.as_ref().and_then(|sent| Some((&sent.claim, sent.grant.as_ref()?)))
    }

    pub(super) fn release_claim(&mut self, cache: &Cache) {
        if let (Some(claim), Some(renewals)) = (self.claim.take(), &cache.engine.renewals) {
            cache.instance.misses.forget();
            renewals.release(&self.target.at, *claim);
        }
    }

    /// Gives up all that it holds. Its call is ending, however that has come about.
    pub(super) fn leave(&mut self, cache: &Cache) {
        if std::thread::panicking() && self.seat.is_running() {
            cache.counters().load_failures.add(1);
            self.set_back(cache, self.seat.member.since, None);
            self.seat.end(Ending::Failed);
        }
        if self.next != Next::Done {
            self.give_way();
        }
        self.detach(cache);
        cache.instance.flights.leave(self.target.key());
        self.release_claim(cache);
        if self.role() == Role::Refresh {
            // The next call looks again at what the refresh has left, which may be nothing new.
            cache.instance.copies.end_quiet(self.target.key());
        }
    }
}

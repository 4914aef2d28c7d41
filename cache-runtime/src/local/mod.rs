//! The in-process tier: for each instantiation a map of copies that is read without a lock, and for the
//! runtime one [`Budget`].

mod budget;
mod copy;
mod eviction;
mod index;
mod table;
pub(crate) mod weight;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use papaya::{Guard, LocalGuard};
use parking_lot::Mutex;

pub(crate) use self::budget::Budget;
use self::budget::bring_forward;
pub(crate) use self::copy::{Home, LocalCopy, Record};
use self::eviction::{Place, Queues};
pub(crate) use self::index::Sought;
use self::index::{Stored, Ticket};
use self::table::Put;
pub(crate) use self::table::{Found, NewTable, Table, new_table};
use crate::clock::Moment;
use crate::function::AnyValue;
use crate::key::Key;

/// A copy that is replaced this seldom is freed at once, and not with a batch of others.
const SELDOM: Duration = Duration::from_millis(50);

/// What one function may hold, besides its share of the budget.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) entries: usize,
    pub(crate) bytes: usize,
    /// What the budget counts for each copy beyond its weight.
    pub(crate) surcharge: usize,
}

/// The copies of one instantiation.
pub(crate) struct Copies {
    pub(crate) table: Box<dyn Table>,
    limits: Limits,
    budget: Arc<Budget>,
    member: u32,
    /// The [`Moment`] at which one of them is next of no use.
    sweep_at: AtomicU64,
    /// Every write to the table holds this.
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// Only for a function with limits of its own.
    queues: Queues,
    /// Without those that are marked as removed.
    entries: usize,
    bytes: usize,
    /// With those.
    stored: usize,
    evictions: u64,
    /// The number of entries that the table was last sized for.
    room: usize,
    serial: u16,
    last_replaced: Option<Moment>,
}

/// The counts of one instantiation.
pub(crate) struct Holdings {
    pub(crate) entries: usize,
    pub(crate) bytes: usize,
    pub(crate) evictions: u64,
}

impl Copies {
    pub(crate) fn new(table: NewTable, limits: Limits, budget: &Arc<Budget>) -> Arc<Self> {
        Arc::new_cyclic(|own| Self {
            table: table(budget.collector.clone()),
            limits,
            member: budget.add_member(own.clone()),
            budget: budget.clone(),
            sweep_at: AtomicU64::new(Moment::NEVER.0),
            ledger: Mutex::default(),
        })
    }

    /// A small number that no other living thread has.
    pub(crate) fn thread(&self) -> usize {
        self.guard().thread_id()
    }

    /// Looks at a key's copy, if there is one.
    pub(crate) fn visit<T>(&self, key: &Key, look: impl FnOnce(Found<'_>) -> T) -> Option<T> {
        self.find_living(key, &self.guard()).map(look)
    }

    /// Lets hits take the key's copy for as long as `until` says of it.
    pub(crate) fn quiet(&self, key: &Key, until: impl Fn(&LocalCopy) -> Moment) {
        self.visit(key, |Found { copy, .. }| {
            if until(copy) != copy.quiet_until() {
                // Or this could undo an `expire` that has come since it was worked out.
                let _ledger = self.ledger.lock();
                copy.set_quiet_until(until(copy));
            }
        });
    }

    /// Has the key's next call look at more than its copy.
    pub(crate) fn end_quiet(&self, key: &Key) {
        self.visit(key, |found| found.copy.set_quiet_until(Moment::PAST));
    }

    /// Whether a key without a copy is worth one, where its value is easy to get again.
    pub(crate) fn admits(&self, key: &Key) -> bool {
        self.budget.admits(Sought::new(key.words()).ticket(0))
    }

    /// Keeps `copy` with a clone of `value` if it `is_current`, unless a later one is there. That is
    /// asked after any removal that does not see the copy.
    pub(crate) fn insert(
        &self,
        key: &Key,
        (copy, value): (LocalCopy, &AnyValue),
        now: Moment,
        is_current: &dyn Fn() -> bool,
    ) {
        if copy.weight() > self.limits.bytes || self.charge_for(&copy) > self.budget.limit() {
            return self.remove_if(key, |old| old.as_of <= copy.as_of && is_current());
        }
        let (guard, mut copy) = (self.guard(), Some(copy));
        self.table.offer(value, &guard, &mut |put| {
            let mut ledger = self.ledger.lock();
            let old = self.table.find(Sought::new(key.words()), &guard);
            let is_latest = |new: &LocalCopy| {
                old.is_none_or(|old| old.copy.is_removed() || old.copy.as_of <= new.as_of)
            };
            let Some(copy) = copy.take().filter(|copy| is_latest(copy) && is_current()) else {
                return;
            };
            let new = self.put_in(key, (copy, put), old, &mut ledger, &guard);
            let is_seldom = |last: Option<Moment>| last.is_none_or(|it| now.since(it) > SELDOM);
            if old.is_some() && is_seldom(ledger.last_replaced.replace(now)) {
                guard.flush();
            }
            drop(ledger);
            self.budget.make_room(new);
        });
    }

    /// Removes a key's copy if it is `outdated`. The next sweep frees it.
    pub(crate) fn remove_if(&self, key: &Key, outdated: impl FnOnce(&LocalCopy) -> bool) {
        let guard = self.guard();
        let mut ledger = self.ledger.lock();
        if let Some(found) = self.find_living(key, &guard).filter(|it| outdated(it.copy)) {
            // It stays in the table and in the budget, so that this thread need not free it.
            found.copy.mark_removed();
            ledger.entries -= 1;
            ledger.bytes -= found.copy.weight();
            self.sweep_by(Moment::PAST);
        }
    }

    /// Ends the freshness of a key's copy at `moment`, unless it ends sooner.
    pub(crate) fn expire(&self, key: &Key, moment: Moment) {
        let guard = self.guard();
        let _ledger = self.ledger.lock();
        if let Some(found) = self.find_living(key, &guard) {
            found.copy.expire(moment);
            self.sweep_by(Moment::PAST);
        }
    }

    /// Says that a copy may be of no use from `moment` on.
    pub(crate) fn sweep_by(&self, moment: Moment) {
        if bring_forward(&self.sweep_at, moment) {
            self.budget.sweep_by(moment);
        }
    }

    /// If a sweep is due, frees each copy that has been removed, or is past the `end` of its use.
    pub(crate) fn sweep(&self, now: Moment, end: impl Fn(&LocalCopy) -> Moment) {
        let guard = self.guard();
        let due = Moment(self.sweep_at.load(Ordering::SeqCst));
        if due > now {
            return self.budget.sweep_by(due);
        }
        self.sweep_at.store(Moment::NEVER.0, Ordering::SeqCst);
        let mut next = Moment::NEVER;
        self.table.for_each(&guard, &mut |ticket, copy| {
            let end = if copy.is_removed() { Moment::PAST } else { end(copy) };
            if end > now {
                return next = next.min(end);
            }
            let mut ledger = self.ledger.lock();
            if self.table.at(ticket, &guard).is_some_and(|it| std::ptr::eq(it, copy)) {
                self.take_out(ticket, &mut ledger, &guard);
            }
        });
        guard.flush();
        self.sweep_by(next);
    }

    pub(crate) fn holdings(&self) -> Holdings {
        let Ledger { entries, bytes, evictions, .. } = *self.ledger.lock();
        Holdings { entries, bytes, evictions }
    }

    /// Whether the copy had a use to spend; `None` if it has gone.
    fn spend_use(&self, place: Place) -> Option<bool> {
        self.at(place, &self.guard()).map(LocalCopy::spend_use)
    }

    fn holds(&self, place: Place) -> bool {
        self.at(place, &self.guard()).is_some()
    }

    fn evict(&self, place: Place) {
        let guard = self.guard();
        let mut ledger = self.ledger.lock();
        ledger.evictions += 1;
        self.take_out(place.ticket, &mut ledger, &guard);
    }

    /// Returns the copy's place, unless it takes that of the `old` one.
    fn put_in(
        &self,
        key: &Key,
        (mut copy, put): (LocalCopy, Put<'_>),
        old: Option<Found<'_>>,
        ledger: &mut Ledger,
        guard: &LocalGuard<'_>,
    ) -> Option<Place> {
        let ticket = old.map_or_else(|| self.new_ticket(key, ledger, guard), |old| old.ticket);
        let place = old.is_none().then(|| Place::new(ticket, self.member, self.charge_for(&copy)));
        ledger.stored += 1;
        ledger.entries += 1;
        ledger.bytes += copy.weight();
        self.budget.charge(self.charge_for(&copy));
        copy.uses = old.map(|old| old.copy.uses.clone()).unwrap_or_default();
        put(Stored::new(key.words(), ticket), copy);
        old.inspect(|old| self.write_off(old.copy, ledger, guard));
        if self.limits.entries < usize::MAX || self.limits.bytes < usize::MAX {
            self.keep_own_limits(place, ledger, guard);
        }
        place
    }

    fn keep_own_limits(&self, new: Option<Place>, ledger: &mut Ledger, guard: &LocalGuard<'_>) {
        let is_by_entries = self.limits.bytes == usize::MAX;
        let spend_use = |place| self.at(place, guard).map(LocalCopy::spend_use);
        if let Some(place) = new {
            ledger.queues.push(if is_by_entries { place.counted() } else { place }, spend_use);
        }
        while ledger.entries > self.limits.entries || ledger.bytes > self.limits.bytes {
            let Some(victim) = ledger.queues.victim(spend_use) else { break };
            ledger.evictions += 1;
            self.take_out(victim.ticket, ledger, guard);
        }
        ledger.queues.tidy(ledger.stored, |place| self.at(place, guard).is_some());
    }

    fn new_ticket(&self, key: &Key, ledger: &mut Ledger, guard: &LocalGuard<'_>) -> Ticket {
        if ledger.entries > ledger.room {
            // A sparse table spares most hits a second probe, and its mispredicted branch.
            ledger.room = ledger.entries + ledger.entries / 8;
            self.table.reserve(ledger.entries / 2, guard);
            // The table that it has outgrown.
            guard.flush();
        }
        ledger.serial = ledger.serial.wrapping_add(1);
        Sought::new(key.words()).ticket(ledger.serial)
    }

    fn take_out(&self, ticket: Ticket, ledger: &mut Ledger, guard: &LocalGuard<'_>) {
        if let Some(copy) = self.table.remove(ticket, guard) {
            self.write_off(copy, ledger, guard);
        }
    }

    /// For a copy that has left the table.
    fn write_off(&self, copy: &LocalCopy, ledger: &mut Ledger, guard: &LocalGuard<'_>) {
        ledger.stored -= 1;
        if !copy.is_removed() {
            ledger.entries -= 1;
            ledger.bytes -= copy.weight();
        }
        self.budget.refund(self.charge_for(copy), guard);
    }

    fn charge_for(&self, copy: &LocalCopy) -> usize {
        copy.weight().saturating_add(self.limits.surcharge)
    }

    fn at<'g>(&self, place: Place, guard: &'g LocalGuard<'_>) -> Option<&'g LocalCopy> {
        self.table.at(place.ticket, guard)
    }

    fn find_living<'g>(&self, key: &Key, guard: &'g LocalGuard<'_>) -> Option<Found<'g>> {
        self.table.find(Sought::new(key.words()), guard).filter(|it| !it.copy.is_removed())
    }

    fn guard(&self) -> LocalGuard<'_> {
        self.budget.collector.enter()
    }
}

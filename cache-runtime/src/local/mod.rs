//! The in-process tier: for each function a map of copies that is read without a lock, and for the
//! runtime one [`Budget`].

mod budget;
mod copy;
mod eviction;
mod index;
pub(crate) mod weight;

use std::hash::BuildHasherDefault;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use papaya::{Guard, HashMap, LocalGuard, ResizeMode};
use parking_lot::Mutex;

pub(crate) use self::budget::Budget;
use self::budget::bring_forward;
pub(crate) use self::copy::{Home, LocalCopy, Record};
use self::eviction::{Place, Queues};
use self::index::{Prehashed, Seed, Sought, Stored, Ticket};
use crate::clock::Moment;
use crate::envelope::Makeshift;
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
    map: HashMap<Stored, LocalCopy, BuildHasherDefault<Prehashed>>,
    seed: Seed,
    limits: Limits,
    budget: Arc<Budget>,
    member: u32,
    /// The [`Moment`] at which one of them is next of no use.
    sweep_at: AtomicU64,
    /// Every write to the map holds this.
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// Only for a function with limits of its own.
    queues: Queues,
    /// Without those that are marked as removed.
    entries: usize,
    bytes: usize,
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
    pub(crate) fn new(limits: Limits, budget: &Arc<Budget>) -> Arc<Self> {
        let map =
            HashMap::builder().hasher(BuildHasherDefault::new()).resize_mode(ResizeMode::Blocking);
        Arc::new_cyclic(|own| Self {
            map: map.shared_collector(budget.collector.clone()).build(),
            seed: Seed::random(),
            limits,
            member: budget.add_member(own.clone()),
            budget: budget.clone(),
            sweep_at: AtomicU64::new(Moment::NEVER.0),
            ledger: Mutex::default(),
        })
    }

    /// As [`Self::visit`], also giving [`Self::thread`], and also for a copy that is marked as
    /// removed. It takes no lock, allocates nothing and writes to no shared memory.
    #[inline]
    pub(crate) fn with(&self, key: &[u64], look: impl FnOnce(&LocalCopy, usize)) {
        let guard = self.map.guard();
        if let Some(copy) = self.map.get(&self.seek(key), &guard) {
            look(copy, guard.thread_id());
        }
    }

    /// A small number that no other living thread has.
    pub(crate) fn thread(&self) -> usize {
        self.map.guard().thread_id()
    }

    /// Looks at a key's copy, if there is one.
    pub(crate) fn visit<T>(&self, key: &Key, look: impl FnOnce(&LocalCopy) -> T) -> Option<T> {
        self.find_living(key, &self.map.guard()).map(|(_, copy)| look(copy))
    }

    /// Has the key's next call look at more than its copy.
    pub(crate) fn end_quiet(&self, key: &Key) {
        self.visit(key, |copy| copy.set_quiet_until(Moment::PAST));
    }

    /// Keeps `copy` if it `is_current`, unless a later one is there. That is asked after any removal
    /// that does not see the copy.
    pub(crate) fn insert(&self, key: &Key, mut copy: LocalCopy, is_current: impl FnOnce() -> bool) {
        let guard = self.map.guard();
        let mut ledger = self.ledger.lock();
        let old = self.find(key, &guard);
        let is_later = |old: &LocalCopy| !old.is_removed() && old.record.as_of > copy.record.as_of;
        if !is_current() || old.is_some_and(|(_, old)| is_later(old)) {
            return;
        }
        if copy.weight > self.limits.bytes || self.charge_for(&copy) > self.budget.limit() {
            return old.into_iter().for_each(|(_, old)| self.mark_removed(old, &mut ledger));
        }

        let (key, now) = (self.seek(key.words()), copy.record.checked);
        // A key that comes back before a sweep keeps its place.
        let is_new = old.is_none();
        let ticket = old.map_or_else(|| self.new_ticket(key, &mut ledger, &guard), |(it, _)| it);
        let place = Place::new(ticket, self.member, self.charge_for(&copy));
        ledger.entries += 1;
        ledger.bytes += copy.weight;
        self.budget.charge(self.charge_for(&copy));
        copy.uses = old.map(|(_, old)| old.uses.clone()).unwrap_or_default();
        self.map.insert(key.stored(ticket), copy, &guard);
        if let Some((_, old)) = old {
            let is_seldom =
                ledger.last_replaced.replace(now).is_none_or(|it| now.since(it) > SELDOM);
            self.write_off(old, &mut ledger, &guard);
            if is_seldom {
                guard.flush();
            }
        }
        if self.limits.entries < usize::MAX || self.limits.bytes < usize::MAX {
            self.keep_own_limits(is_new.then_some(place), &mut ledger, &guard);
        }
        drop(ledger);
        self.budget.make_room(is_new.then_some(place));
    }

    /// Removes a key's copy if it is `outdated`. The next sweep frees it.
    pub(crate) fn remove_if(&self, key: &Key, outdated: impl FnOnce(&Record) -> bool) {
        let guard = self.map.guard();
        let mut ledger = self.ledger.lock();
        if let Some((_, copy)) =
            self.find_living(key, &guard).filter(|(_, it)| outdated(&it.record))
        {
            self.mark_removed(copy, &mut ledger);
        }
    }

    /// Ends the freshness of a key's copy at `moment`, unless it ends sooner.
    pub(crate) fn expire(&self, key: &Key, moment: Moment) {
        let guard = self.map.guard();
        let _ledger = self.ledger.lock();
        if let Some((ticket, old)) = self.find_living(key, &guard) {
            let record = Record {
                fresh_until: old.record.fresh_until.min(moment),
                makeshift: old.record.makeshift.or(Some(Makeshift::EXPIRED)),
                ..old.record.clone()
            };
            let mut copy = LocalCopy::new(record, old.tags.clone(), old.weight, Moment::PAST);
            copy.uses = old.uses.clone();
            self.map.insert(self.seek(key.words()).stored(ticket), copy, &guard);
            // The old one holds the value too.
            guard.flush();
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
        let guard = self.map.guard();
        let due = Moment(self.sweep_at.load(Ordering::SeqCst));
        if due > now {
            return self.budget.sweep_by(due);
        }
        self.sweep_at.store(Moment::NEVER.0, Ordering::SeqCst);
        let mut next = Moment::NEVER;
        for (stored, copy) in self.map.iter(&guard) {
            let end = if copy.is_removed() { Moment::PAST } else { end(copy) };
            if end > now {
                next = next.min(end);
                continue;
            }
            let mut ledger = self.ledger.lock();
            if self.map.get(&stored.ticket, &guard).is_some_and(|it| std::ptr::eq(it, copy)) {
                self.take_out(stored.ticket, &mut ledger, &guard);
            }
        }
        guard.flush();
        self.sweep_by(next);
    }

    pub(crate) fn holdings(&self) -> Holdings {
        let Ledger { entries, bytes, evictions, .. } = *self.ledger.lock();
        Holdings { entries, bytes, evictions }
    }

    /// Whether the copy had a use to spend; `None` if it has gone.
    fn spend_use(&self, place: Place) -> Option<bool> {
        self.at(place, &self.map.guard()).map(LocalCopy::spend_use)
    }

    fn holds(&self, place: Place) -> bool {
        self.at(place, &self.map.guard()).is_some()
    }

    fn evict(&self, place: Place) {
        let guard = self.map.guard();
        let mut ledger = self.ledger.lock();
        ledger.evictions += 1;
        self.take_out(place.ticket, &mut ledger, &guard);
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
        ledger.queues.tidy(self.map.len(), |place| self.at(place, guard).is_some());
    }

    fn new_ticket(&self, key: Sought<'_>, ledger: &mut Ledger, guard: &impl Guard) -> Ticket {
        if ledger.entries > ledger.room {
            // A sparse table spares most hits a second probe, and its mispredicted branch.
            ledger.room = ledger.entries + ledger.entries / 4;
            self.map.reserve(ledger.entries * 3 / 2, guard);
        }
        ledger.serial = ledger.serial.wrapping_add(1);
        key.ticket(ledger.serial)
    }

    fn take_out(&self, ticket: Ticket, ledger: &mut Ledger, guard: &impl Guard) {
        if let Some(copy) = self.map.remove(&ticket, guard) {
            self.write_off(copy, ledger, guard);
        }
    }

    /// For a copy that has left the map.
    fn write_off(&self, copy: &LocalCopy, ledger: &mut Ledger, guard: &impl Guard) {
        if !copy.is_removed() {
            ledger.entries -= 1;
            ledger.bytes -= copy.weight;
        }
        self.budget.refund(self.charge_for(copy), guard);
    }

    /// It stays in the map and in the budget, so that it is not this thread that must free it.
    fn mark_removed(&self, copy: &LocalCopy, ledger: &mut Ledger) {
        if !copy.is_removed() {
            copy.mark_removed();
            ledger.entries -= 1;
            ledger.bytes -= copy.weight;
            self.sweep_by(Moment::PAST);
        }
    }

    fn charge_for(&self, copy: &LocalCopy) -> usize {
        copy.weight.saturating_add(self.limits.surcharge)
    }

    #[inline]
    fn seek<'a>(&self, key: &'a [u64]) -> Sought<'a> {
        Sought::new(key, &self.seed)
    }

    fn at<'g>(&self, place: Place, guard: &'g LocalGuard<'_>) -> Option<&'g LocalCopy> {
        self.map.get(&place.ticket, guard)
    }

    fn find<'g>(&self, key: &Key, guard: &'g LocalGuard<'_>) -> Option<(Ticket, &'g LocalCopy)> {
        let (stored, copy) = self.map.get_key_value(&self.seek(key.words()), guard)?;
        Some((stored.ticket, copy))
    }

    fn find_living<'g>(
        &self,
        key: &Key,
        guard: &'g LocalGuard<'_>,
    ) -> Option<(Ticket, &'g LocalCopy)> {
        self.find(key, guard).filter(|(_, copy)| !copy.is_removed())
    }
}

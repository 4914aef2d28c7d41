//! An in-memory stand-in for Redis that the runtimes of one test share, under the scripts' rules.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{
    Address, Change, Claim, Claimed, Effect, Event, Field, Grant, InMemory, Listener, Made, Mode,
    Pending, PendingEach, ProcessId, Query, Read, Seen, Server, Settled, Settlement, Store,
    Subject, View, Write, random_word,
};
use crate::clock::{Clock, Moment, ServerTime};
use crate::envelope::{Envelope, Makeshift, Revision, Stamp};
use crate::error::RedisFault;
use crate::redis::LinkEvent;

/// The data and subscribers of one namespace.
pub(crate) struct MemoryServer {
    clock: Clock,
    data: Mutex<Data>,
    subscribers: Mutex<HashMap<ProcessId, Subscriber>>,
    features: Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
}

#[derive(Default)]
pub(crate) struct Data {
    keys: HashMap<Subject, Keyed>,
    issued: u64,
    /// What the running command has announced, and to all but whom.
    announced: Vec<(Event, ProcessId)>,
}

struct Subscriber {
    listener: Listener,
    connected: bool,
}

/// What one Redis key holds.
#[derive(Default)]
struct Keyed {
    /// An entry's is its fence.
    token: Option<u64>,
    /// By their ids and namesakes' slots.
    variants: HashMap<(String, Option<u8>, Field), Fields>,
}

/// One variant's part of a hash.
#[derive(Default)]
pub(crate) struct Fields {
    pub(crate) value: Option<(Envelope, Stamp)>,
    pub(crate) revision: Option<Revision>,
    /// The claim that has the lease, its stamp, and when it ends.
    lease: Option<(Claim, Stamp, Moment)>,
    is_unshared: bool,
}

impl Fields {
    /// The process that has the lease, and until when.
    pub(crate) fn holder(&self, stamp: Stamp, now: Moment) -> Option<(ProcessId, Moment)> {
        let (claim, _, ends) = self.lease.filter(|&(_, of, ends)| of == stamp && ends > now)?;
        Some((claim.process, ends))
    }

    fn is_held_by(&self, claim: &Claim) -> bool {
        self.lease.is_some_and(|(it, ..)| (it.process, it.number) == (claim.process, claim.number))
    }
}

impl Data {
    pub(crate) fn stamp(&mut self, at: &Address) -> Stamp {
        at.stamp(self.mint(at.wide_subjects()))
    }

    fn mint(&mut self, subjects: impl Iterator<Item = Subject>) -> Stamp {
        let tokens = subjects
            .map(|it| *self.keys.entry(it).or_default().token.get_or_insert_with(random_word));
        Stamp(tokens.fold(0, u64::wrapping_add))
    }

    pub(crate) fn next_revision(&mut self) -> Revision {
        self.issued += 1;
        Revision(self.issued)
    }

    /// The key's fence, and the variant's fields.
    pub(crate) fn entry(&mut self, at: &Address, field: Field) -> (&mut Option<u64>, &mut Fields) {
        let [entry, _] = at.untagged_subjects();
        let hash = self.keys.entry(entry).or_default();
        let variant = (at.variant.id.clone(), at.namesake.map(|it| it.slot), field);
        (&mut hash.token, hash.variants.entry(variant).or_default())
    }

    fn wake(&mut self, at: &Address) {
        let wake = Event::Wake { function: at.variant.function.clone(), key: at.key.clone() };
        self.announced.push((wake, ProcessId::NOBODY));
    }
}

impl MemoryServer {
    pub(crate) fn new(clock: Clock) -> Arc<Self> {
        let (data, subscribers, features) = Default::default();
        Arc::new(Self { clock, data, subscribers, features })
    }

    pub(crate) fn join(self: &Arc<Self>, process: ProcessId, listener: Listener) -> MemoryStore {
        listener(Event::Link(LinkEvent::HeardUpTo(Moment::NEVER)));
        self.subscribers.lock().insert(process, Subscriber { listener, connected: true });
        MemoryStore { server: self.clone(), process }
    }

    /// Connects or cuts off `process`, if it has joined.
    pub(crate) fn set_connected(&self, process: ProcessId, connected: bool) {
        let listener = self.subscribers.lock().get_mut(&process).map(|subscriber| {
            subscriber.connected = connected;
            subscriber.listener.clone()
        });
        let events =
            if connected { &[LinkEvent::Gap, LinkEvent::Up][..] } else { &[LinkEvent::Down] };
        if let Some(listener) = listener {
            for &event in events {
                listener(Event::Link(event));
            }
        }
    }

    fn publish(&self, event: &Event, sender: ProcessId) {
        let subscribers = self.subscribers.lock();
        let others = subscribers.iter().filter(|(id, it)| **id != sender && it.connected);
        let listeners: Vec<_> = others.map(|(_, it)| it.listener.clone()).collect();
        drop(subscribers);
        for listener in listeners {
            listener(event.clone());
        }
    }
}

/// One runtime's connection to a [`MemoryServer`].
pub(crate) struct MemoryStore {
    server: Arc<MemoryServer>,
    process: ProcessId,
}

impl MemoryStore {
    /// The fleet's one `T`, which `make` makes for the first to ask.
    pub(crate) fn share<T: Any + Send + Sync>(
        self: &Arc<Self>,
        make: impl FnOnce() -> T,
    ) -> InMemory<T> {
        let mut features = self.server.features.lock();
        let state = features.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(make())).clone();
        InMemory { state: state.downcast().expect("kept by its type"), through: Some(self.clone()) }
    }

    /// Runs `script` for each item when it is awaited, and then publishes what it has announced.
    pub(crate) fn run<'a, T: Sync, R>(
        &'a self,
        items: &'a [T],
        script: impl Fn(&mut Data, &T, Moment) -> R + Send + 'a,
    ) -> PendingEach<'a, R> {
        Box::pin(async move {
            if !self.is_up() {
                return items.iter().map(|_| Err(RedisFault::Down)).collect();
            }
            let (mut data, now) = (self.server.data.lock(), self.server.clock.now());
            let results = items.iter().map(|item| Ok(script(&mut data, item, now))).collect();
            let announced = std::mem::take(&mut data.announced);
            drop(data);
            for (event, sender) in &announced {
                self.server.publish(event, *sender);
            }
            results
        })
    }
}

impl Store for MemoryStore {
    fn read<'a>(&'a self, keys: &'a [Query<'a>]) -> PendingEach<'a, Read> {
        self.run(keys, |data, &Query { at, field, .. }, _| {
            let stamp = data.stamp(at);
            let value = data.entry(at, field).1.value.clone();
            let seen = value.as_ref().map_or(Seen::Nothing, |(it, _)| Seen::Revision(it.revision));
            let envelope = value.filter(|(_, stamped)| *stamped == stamp).map(|(it, _)| it);
            Read {
                envelope,
                view: View { field, seen, stamp: Some(stamp), ..View::default() },
                grant: None,
            }
        })
    }

    fn claim<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, Claimed> {
        self.run(claims, |data, &(at, claim), now| {
            let stamp = claim.view.stamp.unwrap_or_else(|| data.stamp(at));
            let revision = data.next_revision();
            let (fence, fields) = data.entry(at, claim.view.field);
            let stored = fields.value.as_ref().map(|(it, _)| Seen::Revision(it.revision));
            if claim.mode == Mode::Exclusive && (stored.is_some() || !fields.is_unshared) {
                if stored.is_some_and(|stored| stored != claim.view.seen) {
                    return Claimed::Changed;
                }
                let holder = fields.holder(stamp, now);
                if let Some((_, ends)) = holder.filter(|&(process, _)| process != claim.process) {
                    return Claimed::Held(ends.since(now));
                }
                fields.lease = Some((claim, stamp, now + claim.lease));
            }
            let made = if fence.is_none() { Made::Fence } else { Made::Nothing };
            let fence = *fence.get_or_insert_with(random_word);
            let time = ServerTime { millis: 0, local: now };
            Claimed::Granted(Grant { fence, made, revision, stamp, time })
        })
    }

    fn settle<'a>(&'a self, loads: &'a [Settlement<'a>]) -> PendingEach<'a, Settled> {
        self.run(loads, |data, &Settlement { at, claim, grant, write, .. }, _| {
            let stamp = data.stamp(at);
            let (fence, fields) = data.entry(at, claim.view.field);
            let settled = if *fence != Some(grant.fence) || stamp != grant.stamp {
                Settled::Fenced
            } else if fields.revision > Some(grant.revision) {
                Settled::Outrun
            } else {
                Settled::Accepted
            };
            if settled == Settled::Accepted {
                fields.revision = Some(grant.revision);
                fields.value = match write {
                    Write::Fill { envelope, .. } => Some((envelope.clone(), stamp)),
                    Write::Remove => None,
                };
                fields.is_unshared = fields.value.is_none();
            }
            let had_lease = fields.is_held_by(claim);
            fields.lease.take_if(|_| had_lease);
            if had_lease || settled == Settled::Accepted {
                data.wake(at);
            }
            settled
        })
    }

    fn renew<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, ()> {
        self.run(claims, |data, &(at, claim), now| {
            let (_, fields) = data.entry(at, claim.view.field);
            if let (true, Some((.., ends))) = (fields.is_held_by(&claim), &mut fields.lease) {
                *ends = now + claim.lease;
                if claim.lease.is_zero() {
                    data.wake(at);
                }
            }
        })
    }

    fn invalidate<'a>(&'a self, changes: &'a [Change], sender: ProcessId) -> PendingEach<'a, ()> {
        self.run(changes, move |data, change, now| {
            data.announced.push((Event::Changed(change.clone()), sender));
            let Change::Key { effect: effect @ (Effect::Expire | Effect::KeepOnly(_)), .. } =
                *change
            else {
                data.keys.remove(&change.subject());
                return;
            };
            let Some(hash) = data.keys.get_mut(&change.subject()) else { return };
            hash.token = None;
            for fields in hash.variants.values_mut() {
                fields.lease = None;
                match (effect, &mut fields.value) {
                    (Effect::Expire, Some((it, _))) => {
                        it.fresh_until = it.fresh_until.min(now);
                        it.makeshift.get_or_insert(Makeshift::EXPIRED);
                    }
                    (Effect::KeepOnly(kept), Some((it, _))) if it.revision == kept => {}
                    _ => fields.value = None,
                }
            }
        })
    }

    fn mint<'a>(&'a self, _: Server, subjects: &'a [Subject], _: Duration) -> Pending<'a, Stamp> {
        let minted = self.run(&[()], |data, (), _| data.mint(subjects.iter().cloned()));
        Box::pin(async { minted.await[0] })
    }

    fn stamp<'a>(&'a self, _: Server, subjects: &'a [Subject]) -> Pending<'a, Option<Stamp>> {
        let read = self.run(&[()], |data, (), _| {
            let add = |sum: u64, subject| Some(sum.wrapping_add(data.keys.get(subject)?.token?));
            subjects.iter().try_fold(0, add).map(Stamp)
        });
        Box::pin(async { read.await[0] })
    }

    /// Messages arrive at once.
    fn catch_up(&self) -> Pending<'_, ()> {
        Box::pin(std::future::ready(Ok(())))
    }

    fn is_up(&self) -> bool {
        self.server.subscribers.lock().get(&self.process).is_some_and(|it| it.connected)
    }
}

impl Drop for MemoryStore {
    fn drop(&mut self) {
        // Dropped after the lock, since a listener owns values of the user's.
        let _subscriber = self.server.subscribers.lock().remove(&self.process);
    }
}

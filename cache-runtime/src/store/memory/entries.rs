//! Shared values in memory, under the rules of the Redis scripts.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::clock::{Clock, Moment, ServerTime};
use crate::envelope::{Envelope, Revision, Stamp};
use crate::error::RedisFault;
use crate::key::Key;
use crate::store::{
    Address, Change, Claim, Claimed, Effect, Entries, Event, Grant, Lane, Listener, Mode, Offer,
    Offered, ProcessId, Read, Reply, Seen, Settled, View, Write, random_word,
};

/// The data and subscribers of one namespace.
pub(crate) struct MemoryServer {
    clock: Clock,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    records: HashMap<(Arc<str>, Key), Record>,
    /// By the change that replaces them.
    tokens: HashMap<Change, u64>,
    issued: u64,
    members: HashMap<ProcessId, Member>,
}

struct Member {
    listener: Listener,
    connected: bool,
}

#[derive(Default)]
struct Record {
    fence: Option<u64>,
    slots: HashMap<(String, Lane), Slot>,
}

#[derive(Default)]
struct Slot {
    value: Option<(Envelope, Stamp)>,
    revision: Option<Revision>,
    lease: Option<Lease>,
}

#[derive(Clone, Copy)]
struct Lease {
    owner: (ProcessId, u64),
    stamp: Stamp,
    ends: Moment,
}

impl State {
    fn stamp(&mut self, at: &Address) -> Stamp {
        let changes = at.wide_changes();
        let tokens = changes.map(|change| *self.tokens.entry(change).or_insert_with(random_word));
        Stamp(tokens.fold(0, u64::wrapping_add))
    }

    fn record(&mut self, at: &Address, lane: Lane) -> (&mut Option<u64>, &mut Slot) {
        let record = self.records.entry((at.variant.function.clone(), at.key.clone())).or_default();
        (&mut record.fence, record.slots.entry((at.variant.id.clone(), lane)).or_default())
    }
}

impl MemoryServer {
    pub(crate) fn new(clock: Clock) -> Arc<Self> {
        Arc::new(Self { clock, state: Mutex::default() })
    }

    pub(crate) fn join(self: &Arc<Self>, process: ProcessId, listener: Listener) -> MemoryEntries {
        listener(Event::HeardUpTo(Moment::NEVER));
        self.state.lock().members.insert(process, Member { listener, connected: true });
        MemoryEntries { server: self.clone(), process }
    }

    /// Connects or cuts off `process`, if it is a member.
    pub(crate) fn set_connected(&self, process: ProcessId, connected: bool) {
        let listener = self.state.lock().members.get_mut(&process).map(|member| {
            member.connected = connected;
            member.listener.clone()
        });
        let events = if connected { vec![Event::Gap, Event::Up] } else { vec![Event::Down] };
        if let Some(listener) = listener {
            events.into_iter().for_each(&*listener);
        }
    }

    pub(crate) fn is_connected(&self, process: ProcessId) -> bool {
        self.state.lock().members.get(&process).is_some_and(|member| member.connected)
    }

    fn publish(&self, event: &Event, sender: ProcessId) {
        let state = self.state.lock();
        let others = state.members.iter().filter(|(id, member)| **id != sender && member.connected);
        let listeners: Vec<_> = others.map(|(_, member)| member.listener.clone()).collect();
        drop(state);
        for listener in listeners {
            listener(event.clone());
        }
    }
}

/// One runtime's connection to a [`MemoryServer`].
pub(crate) struct MemoryEntries {
    server: Arc<MemoryServer>,
    process: ProcessId,
}

impl MemoryEntries {
    /// Runs `command` when it is awaited, and then publishes the event that it gives.
    fn run<'a, T: Send + 'a>(
        &'a self,
        command: impl FnOnce(&mut State, Moment) -> (T, Option<(Event, ProcessId)>) + Send + 'a,
    ) -> Reply<'a, T> {
        if !self.is_up() {
            return Box::pin(ready(Err(RedisFault::Down)));
        }
        Box::pin(async move {
            let (reply, announcement) =
                command(&mut self.server.state.lock(), self.server.clock.now());
            if let Some((event, sender)) = announcement {
                self.server.publish(&event, sender);
            }
            Ok(reply)
        })
    }
}

fn wake(at: &Address) -> (Event, ProcessId) {
    (Event::Wake { function: at.variant.function.clone(), key: at.key.clone() }, ProcessId::NOBODY)
}

impl Entries for MemoryEntries {
    fn read<'a>(&'a self, at: &'a Address, lane: Lane) -> Reply<'a, Read> {
        self.run(move |state, _| {
            let stamp = state.stamp(at);
            let value = state.record(at, lane).1.value.clone();
            let seen = value.as_ref().map_or(Seen::Nothing, |(it, _)| Seen::Revision(it.revision));
            let envelope = value.filter(|(_, stamped)| *stamped == stamp).map(|(it, _)| it);
            (
                Read { envelope, view: View { lane, seen, stamp: Some(stamp), ..View::default() } },
                None,
            )
        })
    }

    fn claim<'a>(&'a self, at: &'a Address, claim: Claim) -> Reply<'a, Claimed> {
        self.run(move |state, now| {
            let stamp = claim.view.stamp.unwrap_or_else(|| state.stamp(at));
            state.issued += 1;
            let revision = Revision(state.issued);
            let (fence, slot) = state.record(at, claim.view.lane);
            if claim.mode == Mode::Exclusive {
                let stored = slot.value.as_ref().map(|(it, _)| Seen::Revision(it.revision));
                if stored.is_some_and(|stored| stored != claim.view.seen) {
                    return (Claimed::Changed, None);
                }
                let binds =
                    |it: &Lease| it.ends > now && it.stamp == stamp && it.owner.0 != claim.process;
                if let Some(lease) = slot.lease.filter(binds) {
                    return (Claimed::Held(lease.ends.since(now)), None);
                }
                let owner = (claim.process, claim.number);
                slot.lease = Some(Lease { owner, stamp, ends: now + claim.lease });
            }
            let fence = *fence.get_or_insert_with(random_word);
            let time = ServerTime { millis: 0, local: now };
            (Claimed::Granted(Grant { claim, fence, revision, stamp, time }), None)
        })
    }

    fn settle<'a>(&'a self, at: &'a Address, grant: &'a Grant, write: Write) -> Reply<'a, Settled> {
        self.run(move |state, _| {
            let stamp = state.stamp(at);
            let (fence, slot) = state.record(at, grant.claim.view.lane);
            let settled = if *fence != Some(grant.fence) || stamp != grant.stamp {
                Settled::Fenced
            } else if slot.revision > Some(grant.revision) {
                Settled::Outrun
            } else {
                Settled::Accepted
            };
            let owner = (grant.claim.process, grant.claim.number);
            let mut wakes = slot.lease.take_if(|lease| lease.owner == owner).is_some();
            if settled == Settled::Accepted {
                slot.revision = Some(grant.revision);
                slot.value = match write {
                    Write::Fill { envelope, .. } => Some((envelope, stamp)),
                    Write::Remove => None,
                };
                wakes |= slot.value.is_some();
            }
            (settled, wakes.then(|| wake(at)))
        })
    }

    fn renew<'a>(&'a self, at: &'a Address, claim: Claim) -> Reply<'a, ()> {
        self.run(move |state, now| {
            let lease = state.record(at, claim.view.lane).1.lease.as_mut();
            let Some(lease) = lease.filter(|it| it.owner == (claim.process, claim.number)) else {
                return ((), None);
            };
            lease.ends = now + claim.lease;
            ((), claim.lease.is_zero().then(|| wake(at)))
        })
    }

    fn offer(&self, offers: Vec<Offer>) -> Reply<'_, Vec<Offered>> {
        self.run(move |state, now| {
            let store = |Offer { at, mut envelope, .. }| {
                let stamp = state.stamp(&at);
                state.issued += 1;
                envelope.revision = Revision(state.issued);
                let (_, slot) = state.record(&at, Lane::Main);
                let is_fresh = |(it, of): &(Envelope, Stamp)| *of == stamp && it.fresh_until > now;
                if slot.value.as_ref().is_some_and(is_fresh)
                    || slot.lease.is_some_and(|it| it.stamp == stamp && it.ends > now)
                {
                    return Ok(false);
                }
                slot.revision = Some(envelope.revision);
                slot.value = Some((envelope, stamp));
                Ok(true)
            };
            (offers.into_iter().map(store).collect(), None)
        })
    }

    fn apply<'a>(&'a self, change: &'a Change, sender: ProcessId) -> Reply<'a, ()> {
        self.run(move |state, now| {
            match change {
                Change::Overflow(function) => state.tokens.remove(&Change::Clear(function.clone())),
                _ => state.tokens.remove(change),
            };
            if let Change::Key { function, key, effect } = change
                && let Some(record) = state.records.get_mut(&(function.clone(), key.clone()))
            {
                record.fence = None;
                for slot in record.slots.values_mut() {
                    slot.lease = None;
                    match (effect, &mut slot.value) {
                        (Effect::Expire, Some((it, _))) => it.fresh_until = it.fresh_until.min(now),
                        (Effect::KeepOnly(kept), Some((it, _))) if it.revision == *kept => {}
                        _ => slot.value = None,
                    }
                }
            }
            ((), Some((Event::Changed(change.clone()), sender)))
        })
    }

    fn is_up(&self) -> bool {
        self.server.is_connected(self.process)
    }
}

impl Drop for MemoryEntries {
    fn drop(&mut self) {
        // Dropped after the lock, since a listener owns values of the user's.
        let _member = self.server.state.lock().members.remove(&self.process);
    }
}

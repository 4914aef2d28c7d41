//! A second server that mirrors the first, answers in its place, and restores it.
//!
//! A value is copied either way by claiming on the target, then reading the source, then filling.
//! An invalidation goes to the primary, the backup and the primary again. So a copy that read an
//! old value has claimed before the invalidation reached its target, and is fenced or dropped.
//! A server that has just come back is passed over while the fleet replays what it missed.

mod copy;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use smallvec::smallvec;

use self::copy::Copier;
use crate::envelope::{Author, Provenance, Stamp};
use crate::error::RedisFault;
use crate::invalidation::{Backlog, Follower, Replaying};
use crate::store::{
    Address, Change, Claim, Claimed, Each, Pending, PendingEach, ProcessId, Query, Read, Server,
    Settled, Settlement, Store, Subject, View, pick,
};
use crate::tasks::Tasks;

pub(crate) struct Backed {
    primary: Arc<Replaying>,
    backup: Arc<Replaying>,
    copier: Copier,
    /// This process.
    author: Author,
}

impl Backed {
    /// Starts each server's replays. Each goes on to the other server, since an old value may have
    /// been copied there before it.
    pub(crate) fn start(
        primary: Arc<Replaying>,
        backup: Arc<Replaying>,
        process: ProcessId,
        tasks: &Tasks,
    ) -> Self {
        tasks.keep(primary.clone().replay(Some(Arc::new(Owing(backup.backlog.clone())))));
        tasks.keep(backup.clone().replay(Some(Arc::new(Sending(primary.clone())))));
        Self { primary, backup, copier: Copier::new(tasks.clone()), author: process.into() }
    }

    /// The server, and the other one.
    fn pair(&self, server: Server) -> (&Arc<Replaying>, &Arc<Replaying>) {
        match server {
            Server::Primary => (&self.primary, &self.backup),
            Server::Backup => (&self.backup, &self.primary),
        }
    }

    /// Reads one server, so that a load which follows takes its lease there too.
    async fn read_on(&self, server: Server, keys: &[Query<'_>]) -> Each<Read> {
        let (own, other) = self.pair(server);
        let was_owed: Vec<_> = keys.iter().map(|it| other.backlog.covers(it.at)).collect();
        let mut reads = own.read(keys).await;
        for ((read, Query { at, .. }), was_owed) in reads.iter_mut().zip(keys).zip(was_owed) {
            let Ok(Read { envelope, view, .. }) = read else { continue };
            // Others go on copying from a server that has yet to take this process's invalidation.
            if was_owed || other.backlog.covers(at) {
                envelope.take_if(|envelope| envelope.provenance == Provenance::Copy);
            }
            // They also build values from what they read there.
            envelope.take_if(|envelope| {
                let inputs =
                    envelope.dependencies.iter().flat_map(|it| it.subjects.iter().cloned());
                envelope.author != self.author && other.backlog.covers_any(inputs)
            });
            view.server = server;
        }
        reads
    }

    /// Runs `operation` on each server, for the items whose read was made there.
    async fn where_read<T: Clone + Sync, R: Send>(
        &self,
        items: &[T],
        view: fn(&T) -> View,
        operation: impl for<'a> Fn(&'a Replaying, &'a [T]) -> PendingEach<'a, R>,
    ) -> Each<R> {
        let mut results: Each<R> = items.iter().map(|_| Err(RedisFault::Down)).collect();
        for server in [Server::Primary, Server::Backup] {
            let (places, picked) = pick(items, |_, item| view(item).server == server);
            let done = operation(self.pair(server).0, &picked).await;
            places.into_iter().zip(done).for_each(|(place, result)| results[place] = result);
        }
        results
    }
}

impl Store for Backed {
    fn read<'a>(&'a self, keys: &'a [Query<'a>]) -> PendingEach<'a, Read> {
        Box::pin(async move {
            // No claim, since the other server may have the value.
            let keys: &Vec<_> = &keys.iter().map(|it| Query::new(it.at, it.field)).collect();
            if !self.backup.backlog.is_settled() {
                return self.read_on(Server::Primary, keys).await;
            }
            let (first, second) = if self.primary.backlog.is_settled() {
                (Server::Primary, Server::Backup)
            } else {
                (Server::Backup, Server::Primary)
            };
            let mut reads = self.read_on(first, keys).await;
            let is_found = |read: &Read| read.envelope.is_some() || first == Server::Backup;
            let (places, again) = pick(keys, |place, _| !reads[place].as_ref().is_ok_and(is_found));
            let mut restored = Vec::new();
            for (place, other) in places.into_iter().zip(self.read_on(second, &again).await) {
                match (&mut reads[place], other) {
                    (Ok(missed), Ok(Read { envelope: Some(found), .. }))
                        if found.dependencies.is_none() =>
                    {
                        missed.envelope = Some(found);
                        restored.push(keys[place]);
                    }
                    (Ok(_), _) => {}
                    (failed, other) => *failed = other,
                }
            }
            self.copier.copy_later(&restored, Server::Primary, self.pair(Server::Primary));
            reads
        })
    }

    fn claim<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, Claimed> {
        Box::pin(self.where_read(claims, |(_, claim)| claim.view, |on, claims| on.claim(claims)))
    }

    fn settle<'a>(&'a self, loads: &'a [Settlement<'a>]) -> PendingEach<'a, Settled> {
        Box::pin(async move {
            // An invalidation must go to both servers, in its order.
            let loads: Vec<_> =
                loads.iter().map(|it| Settlement { replaces: false, ..*it }).collect();
            self.where_read(&loads, |load| load.claim.view, |on, loads| on.settle(loads)).await
        })
    }

    fn renew<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, ()> {
        Box::pin(self.where_read(claims, |(_, claim)| claim.view, |on, claims| on.renew(claims)))
    }

    fn invalidate<'a>(&'a self, changes: &'a [Change], sender: ProcessId) -> PendingEach<'a, ()> {
        Box::pin(async move {
            let first = self.primary.invalidate(changes, sender).await;
            let backup = self.backup.invalidate(changes, sender).await;
            let mut results: Each<()> =
                first.into_iter().zip(backup).map(|(a, b)| a.and(b)).collect();
            // Whichever failed is replayed, and goes on from there in the same order.
            let (places, taken) = pick(changes, |place, _| results[place].is_ok());
            let again = self.primary.invalidate(&taken, sender).await;
            places.into_iter().zip(again).for_each(|(place, result)| results[place] = result);
            results
        })
    }

    fn mint<'a>(
        &'a self,
        on: Server,
        subjects: &'a [Subject],
        keep_for: Duration,
    ) -> Pending<'a, Stamp> {
        self.pair(on).0.mint(on, subjects, keep_for)
    }

    fn stamp<'a>(&'a self, on: Server, subjects: &'a [Subject]) -> Pending<'a, Option<Stamp>> {
        self.pair(on).0.stamp(on, subjects)
    }

    fn stored(&self, keys: &[(&Address, View)]) {
        let on_primary = keys.iter().filter(|(_, view)| view.server == Server::Primary);
        let keys: Vec<_> = on_primary.map(|&(at, view)| Query::new(at, view.field)).collect();
        self.copier.copy_later(&keys, Server::Backup, self.pair(Server::Backup));
    }

    /// Every invalidation is announced on both.
    fn catch_up(&self) -> Pending<'_, ()> {
        let either = select_ok([self.primary.catch_up(), self.backup.catch_up()]);
        Box::pin(async { either.await.map(drop) })
    }

    fn is_up(&self) -> bool {
        self.primary.is_up() || self.backup.is_up()
    }
}

/// Has the backup replay what the primary has.
struct Owing(Arc<Backlog>);

impl Follower for Owing {
    fn follow<'a>(&'a self, changes: &'a [Change]) -> PendingEach<'a, ()> {
        self.0.owe(changes.iter().cloned());
        Box::pin(std::future::ready(smallvec![Ok(()); changes.len()]))
    }
}

/// Sends the primary what the backup has replayed. A failure is the primary's backlog from there.
struct Sending(Arc<Replaying>);

impl Follower for Sending {
    fn follow<'a>(&'a self, changes: &'a [Change]) -> PendingEach<'a, ()> {
        self.0.invalidate(changes, ProcessId::NOBODY)
    }
}

//! A second server that mirrors the first, answers in its place, and restores it.
//!
//! A value is copied either way by claiming on the target, then reading the source, then filling.
//! An invalidation goes to the primary, the backup and the primary again. So a copy that read an
//! old value has claimed before the invalidation reached its target, and is fenced or dropped.
//! A server that has just come back is passed over while the fleet replays what it missed.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::replay::Replaying;
use super::{
    Address, Change, Claim, Claimed, Entries, Grant, Lane, Mode, Offer, Offered, ProcessId, Read,
    Reply, Server, Settled, View, Write,
};
use crate::envelope::Source;
use crate::error::RedisFault;
use crate::tasks::Tasks;

/// Copies that wait or run at once. Further ones are left out, which costs a load at worst.
const MOST_COPIES: usize = 16_384;
const COPIES_AT_ONCE: usize = 128;
const COPY_FENCE: Duration = Duration::from_secs(10);

pub(crate) struct Backed {
    primary: Arc<Replaying>,
    backup: Arc<Replaying>,
    tasks: Tasks,
    queue: Arc<Semaphore>,
    workers: Arc<Semaphore>,
}

impl Backed {
    pub(crate) fn new(primary: Arc<Replaying>, backup: Arc<Replaying>, tasks: Tasks) -> Self {
        let [queue, workers] = [MOST_COPIES, COPIES_AT_ONCE].map(|n| Arc::new(Semaphore::new(n)));
        Self { primary, backup, tasks, queue, workers }
    }

    fn server(&self, server: Server) -> &Arc<Replaying> {
        match server {
            Server::Primary => &self.primary,
            Server::Backup => &self.backup,
        }
    }

    /// Reads one server, so that a load which follows takes its lease there too.
    async fn read_on(&self, server: Server, at: &Address, lane: Lane) -> Result<Read, RedisFault> {
        let other = if server == Server::Primary { &self.backup } else { &self.primary };
        let was_behind = other.backlog.check(at).is_err();
        let mut read = self.server(server).read(at, lane).await?;
        // Others go on copying from a server that has yet to take this process's invalidation.
        if was_behind || other.backlog.check(at).is_err() {
            read.envelope.take_if(|envelope| envelope.source == Source::Copy);
        }
        read.view.server = server;
        Ok(read)
    }

    fn copy_later(&self, target: Server, at: &Address, lane: Lane) {
        let (from, to) = match target {
            Server::Primary => (self.backup.clone(), self.primary.clone()),
            Server::Backup => (self.primary.clone(), self.backup.clone()),
        };
        let Ok(queued) = self.queue.clone().try_acquire_owned() else { return };
        let (at, workers) = (at.clone(), self.workers.clone());
        self.tasks.keep(async move {
            let _permits = (queued, workers.acquire().await);
            if from.is_up() && to.is_up() {
                _ = copy(&*from, &*to, target, &at, lane).await;
            }
        });
    }
}

async fn copy(
    from: &dyn Entries,
    to: &dyn Entries,
    target: Server,
    at: &Address,
    lane: Lane,
) -> Result<(), RedisFault> {
    let claim = Claim {
        view: View { lane, ..View::default() },
        process: ProcessId::NOBODY,
        number: 0,
        mode: Mode::Beside,
        lease: Duration::ZERO,
        fence_for: COPY_FENCE,
    };
    let Claimed::Granted(mut grant) = to.claim(at, claim).await? else { return Ok(()) };
    let write = match (from.read(at, lane).await?.envelope, target) {
        (Some(envelope), Server::Backup) if envelope.source == Source::Copy => return Ok(()),
        (Some(mut envelope), _) => {
            envelope.source = Source::Copy;
            // It keeps its place in the order of loads, so it never replaces a later one.
            grant.revision = envelope.revision;
            let keep_for = envelope.keep_for(grant.time.local, at.variant.grace);
            Write::Fill { envelope, keep_for }
        }
        (None, Server::Backup) => Write::Remove,
        (None, Server::Primary) => return Ok(()),
    };
    to.settle(at, &grant, write).await.map(drop)
}

impl Entries for Backed {
    fn read<'a>(&'a self, at: &'a Address, lane: Lane) -> Reply<'a, Read> {
        Box::pin(async move {
            let read = |server| self.read_on(server, at, lane);
            if !self.backup.is_settled() {
                return read(Server::Primary).await;
            }
            if !self.primary.is_settled() {
                return match read(Server::Backup).await {
                    Err(_) => read(Server::Primary).await,
                    found => found,
                };
            }
            match read(Server::Primary).await {
                Ok(Read { envelope: None, view }) => {
                    let envelope = read(Server::Backup).await.ok().and_then(|it| it.envelope);
                    if envelope.is_some() {
                        self.copy_later(Server::Primary, at, lane);
                    }
                    Ok(Read { envelope, view })
                }
                Ok(found) => Ok(found),
                Err(_) => read(Server::Backup).await,
            }
        })
    }

    fn claim<'a>(&'a self, at: &'a Address, claim: Claim) -> Reply<'a, Claimed> {
        self.server(claim.view.server).claim(at, claim)
    }

    fn settle<'a>(&'a self, at: &'a Address, grant: &'a Grant, write: Write) -> Reply<'a, Settled> {
        self.server(grant.claim.view.server).settle(at, grant, write)
    }

    fn renew<'a>(&'a self, at: &'a Address, claim: Claim) -> Reply<'a, ()> {
        self.server(claim.view.server).renew(at, claim)
    }

    fn offer(&self, offers: Vec<Offer>) -> Reply<'_, Vec<Offered>> {
        Box::pin(async move {
            let offered = self.primary.offer(offers.clone()).await?;
            let taken = offers.into_iter().zip(&offered).filter(|(_, it)| **it == Ok(true));
            // Not through the queue of copies, which a bulk of offers would overflow.
            _ = self.backup.offer(taken.map(|(offer, _)| offer).collect()).await;
            Ok(offered)
        })
    }

    fn apply<'a>(&'a self, change: &'a Change, sender: ProcessId) -> Reply<'a, ()> {
        Box::pin(async move {
            let first = self.primary.apply(change, sender).await;
            let backup = self.backup.apply(change, sender).await;
            // Whichever failed is replayed, and goes on from there in the same order.
            first.and(backup)?;
            self.primary.apply(change, sender).await
        })
    }

    fn stored(&self, at: &Address, view: View) {
        if view.server == Server::Primary {
            self.copy_later(Server::Backup, at, view.lane);
        }
    }

    fn is_up(&self) -> bool {
        self.primary.is_up() || self.backup.is_up()
    }
}

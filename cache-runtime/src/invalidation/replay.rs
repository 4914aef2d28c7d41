//! A store that owes its server each failed invalidation, and until then does not trust it with
//! the keys concerned.

use std::sync::Arc;
use std::time::Duration;

use super::backlog::Backlog;
use super::queue::QUEUE_LIMIT;
use crate::envelope::Stamp;
use crate::error::RedisFault;
use crate::store::{
    Address, Change, Claim, Claimed, Each, Effect, Pending, PendingEach, ProcessId, Query, Read,
    Server, Settled, Settlement, Store, Subject, pick,
};

/// The changes in one request. A burst then leaves room for calls between its requests.
pub(super) const SLICE: usize = 256;
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// From this many on, senders wait for the replay. The rest is for those who are sending already.
const NEARLY_FULL: usize = QUEUE_LIMIT / 10 * 9;

/// Something else that must take the invalidations that a server does.
pub(crate) trait Follower: Send + Sync {
    fn follow<'a>(&'a self, changes: &'a [Change]) -> PendingEach<'a, ()>;
}

pub(crate) struct Replaying {
    server: Arc<dyn Store>,
    pub(crate) backlog: Arc<Backlog>,
    /// Takes each change before the server does. Its failure is owed like the server's.
    first: Option<Arc<dyn Follower>>,
}

impl Replaying {
    pub(crate) fn new(
        server: Arc<dyn Store>,
        backlog: Arc<Backlog>,
        first: Option<Arc<dyn Follower>>,
    ) -> Arc<Self> {
        Arc::new(Self { server, backlog, first })
    }

    /// Replays whatever becomes owed, for ever. `then` takes each change after the server has.
    pub(crate) async fn replay(self: Arc<Self>, then: Option<Arc<dyn Follower>>) {
        loop {
            if self.backlog.len() == 0 {
                self.backlog.work.notified().await;
            } else {
                _ = tokio::time::timeout(RETRY_AFTER, self.backlog.work.notified()).await;
            }
            let mut owed = if self.is_up() { self.backlog.owed() } else { Vec::new() };
            // Or those for a dead shard would always come first, and keep the others from theirs.
            fastrand::shuffle(&mut owed);
            for slice in owed.chunks(SLICE) {
                if !self.replay_slice(slice, then.as_deref()).await {
                    break;
                }
            }
        }
    }

    /// False if the server took none of them.
    async fn replay_slice(&self, owed: &[(Change, u64)], then: Option<&dyn Follower>) -> bool {
        let changes: Vec<_> = owed.iter().map(|(change, _)| change.clone()).collect();
        let sent = self.send(&changes, ProcessId::NOBODY).await;
        let (places, taken) = pick(&changes, |place, _| sent[place].is_ok());
        if let Some(then) = then {
            then.follow(&taken).await;
        }
        self.backlog.replayed(places.iter().map(|&place| &owed[place]));
        !taken.is_empty()
    }

    async fn send(&self, changes: &[Change], sender: ProcessId) -> Each<()> {
        let masters = self.backlog.masters();
        let followed = match &self.first {
            Some(first) => first.follow(changes).await,
            None => Each::new(),
        };
        // In a cluster the value's shard may answer while the follower's does not.
        let mut sent = self.server.invalidate(changes, sender).await;
        sent.iter_mut().zip(followed).for_each(|(sent, followed)| *sent = sent.and(followed));
        let taken = changes.iter().zip(&sent).filter(|(_, sent)| sent.is_ok());
        self.backlog.taken(taken.map(|(change, _)| change.clone()), masters);
        sent
    }

    /// Runs `operation` for the items at which nothing is owed. If the master changes meanwhile, the
    /// new one may answer before it has had the replay, even if that is over when the answer is read.
    async fn unless_owed<T: Clone + Sync, R: Send>(
        &self,
        items: &[T],
        address: fn(&T) -> &Address,
        operation: impl for<'a> Fn(&'a dyn Store, &'a [T]) -> PendingEach<'a, R>,
    ) -> Each<R> {
        let masters = self.backlog.masters();
        let is_owed = |item: &T| self.backlog.covers(address(item));
        let mut results = if items.iter().any(is_owed) {
            let (places, clear) = pick(items, |_, item| !is_owed(item));
            let done = operation(&*self.server, &clear).await;
            let mut results: Each<R> = items.iter().map(|_| Err(RedisFault::Behind)).collect();
            places.into_iter().zip(done).for_each(|(place, result)| results[place] = result);
            results
        } else {
            operation(&*self.server, items).await
        };
        for (item, result) in items.iter().zip(&mut results) {
            if result.is_ok() && (is_owed(item) || self.backlog.masters() != masters) {
                *result = Err(RedisFault::Behind);
            }
        }
        results
    }

    /// As [`Self::unless_owed`], for an operation on the tokens of `subjects`.
    async fn unless_any_owed<R>(
        &self,
        subjects: &[Subject],
        operation: Pending<'_, R>,
    ) -> Result<R, RedisFault> {
        let masters = self.backlog.masters();
        let is_clear = || {
            !self.backlog.covers_any(subjects.iter().cloned()) && self.backlog.masters() == masters
        };
        let result = if is_clear() { Some(operation.await?) } else { None };
        result.filter(|_| is_clear()).ok_or(RedisFault::Behind)
    }
}

impl Store for Replaying {
    fn read<'a>(&'a self, keys: &'a [Query<'a>]) -> PendingEach<'a, Read> {
        Box::pin(self.unless_owed(keys, |query| query.at, |server, keys| server.read(keys)))
    }

    fn claim<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, Claimed> {
        self.server.claim(claims)
    }

    fn settle<'a>(&'a self, loads: &'a [Settlement<'a>]) -> PendingEach<'a, Settled> {
        Box::pin(async move {
            let masters = self.backlog.masters();
            let settled =
                self.unless_owed(loads, |load| load.at, |server, loads| server.settle(loads)).await;
            for (load, _) in loads.iter().zip(&settled).filter(|it| *it.1 == Ok(Settled::Replaced))
            {
                self.backlog.taken([load.at.change(Effect::Drop)].into_iter(), masters);
            }
            settled
        })
    }

    fn renew<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, ()> {
        self.server.renew(claims)
    }

    fn invalidate<'a>(&'a self, changes: &'a [Change], sender: ProcessId) -> PendingEach<'a, ()> {
        Box::pin(async move {
            let sent = self.send(changes, sender).await;
            if sent.iter().any(Result::is_err) {
                self.backlog.owe(pick(changes, |place, _| sent[place].is_err()).1);
            }
            // A server that is only slow is worth waiting for, rather than widening.
            let is_slow = sent.contains(&Err(RedisFault::Timeout));
            while is_slow && self.is_up() && self.backlog.len() >= NEARLY_FULL {
                tokio::time::sleep(RETRY_AFTER).await;
            }
            sent
        })
    }

    fn mint<'a>(
        &'a self,
        on: Server,
        subjects: &'a [Subject],
        keep_for: Duration,
    ) -> Pending<'a, Stamp> {
        Box::pin(self.unless_any_owed(subjects, self.server.mint(on, subjects, keep_for)))
    }

    fn stamp<'a>(&'a self, on: Server, subjects: &'a [Subject]) -> Pending<'a, Option<Stamp>> {
        Box::pin(self.unless_any_owed(subjects, self.server.stamp(on, subjects)))
    }

    fn catch_up(&self) -> Pending<'_, ()> {
        self.server.catch_up()
    }

    fn is_up(&self) -> bool {
        self.server.is_up()
    }
}

#[cfg(all(test, feature = "test-util"))]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::clock::Clock;
    use crate::invalidation::Overflow;
    use crate::key::Key;
    use crate::redis::LinkEvent;
    use crate::store::Variant;
    use crate::store::memory::MemoryServer;

    #[test]
    fn an_answer_from_across_a_change_of_master_is_not_used() {
        let (function, id, grace) = ("f".into(), String::new(), Duration::ZERO);
        let variant = Arc::new(Variant { function, index: 0, id, lasting: false, grace });
        let at =
            [Address { variant, key: Key::from_words(&[1]), tags: Vec::new(), namesake: None }];
        let backlog = Backlog::new(Clock::System, Arc::new(Overflow::new("", Clock::System)));
        let server = MemoryServer::new(Clock::System).join(ProcessId(1), Arc::new(|_| {}));
        let store = Replaying::new(Arc::new(server), backlog.clone(), None);
        let answer_after = |event| {
            let answer = store.unless_owed(
                &at,
                |at| at,
                |_, _| {
                    backlog.hear(event);
                    Box::pin(async { smallvec::smallvec![Ok(())] })
                },
            );
            answer.now_or_never().unwrap()[0]
        };
        assert_eq!(answer_after(LinkEvent::Up), Ok(()));
        assert_eq!(answer_after(LinkEvent::MasterChanged), Err(RedisFault::Behind));
    }
}

//! Sends invalidations again when Redis did not take them, or may have lost them in a failover.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::filter::Filters;
use super::{
    Address, Change, Claim, Claimed, Entries, Event, Grant, Lane, Listener, Offer, Offered,
    ProcessId, QUEUE_LIMIT, Read, Reply, Settled, Write,
};
use crate::clock::{Clock, Moment};
use crate::error::RedisFault;

/// How far back a new master may have lost acknowledged writes.
const FAILOVER_WINDOW: Duration = Duration::from_secs(30);
/// How long the whole fleet takes to find a server back, and to replay what it owes there.
const SETTLING: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(250);
const REPLAYS_AT_ONCE: usize = 256;

/// The invalidations that one server is owed, and those that it took lately.
pub(crate) struct Backlog {
    clock: Clock,
    state: Mutex<State>,
    /// The length of `owed`, for the calls that find it empty.
    owed_count: AtomicUsize,
    work: Notify,
    /// How often the master has changed. Raised while `state` is locked.
    masters: AtomicU64,
    /// The [`Moment`] from which other processes should owe the server nothing either.
    settled_from: AtomicU64,
}

#[derive(Default)]
struct State {
    /// Each with a serial number, so that a replay does not write off one owed again meanwhile.
    owed: HashMap<Change, u64>,
    serial: u64,
    recent: VecDeque<(Moment, Change)>,
    /// What overflowed from `recent`, widened.
    recent_overflow: HashMap<Change, Moment>,
}

impl State {
    fn owe(&mut self, change: Change) {
        self.serial += 1;
        // A replay comes late, when the revision to keep may be old itself.
        let change = change.keeping_nothing().fitted(self.owed.len());
        self.owed.insert(change, self.serial);
    }

    fn forget_before(&mut self, horizon: Moment) {
        while self.recent.pop_front_if(|(taken, _)| *taken < horizon).is_some() {}
        self.recent_overflow.retain(|_, taken| *taken >= horizon);
    }
}

impl Backlog {
    pub(crate) fn new(clock: Clock) -> Arc<Self> {
        let (state, owed_count, work, masters, settled_from) = Default::default();
        Arc::new(Self { clock, state, owed_count, work, masters, settled_from })
    }

    /// Wraps `listener`, to see the server's events first.
    pub(crate) fn listen(self: &Arc<Self>, listener: Listener) -> Listener {
        let backlog = self.clone();
        Arc::new(move |event| {
            match event {
                // Only a living master ages the window: an outage can outlast it.
                Event::HeardUpTo(moment) => {
                    backlog.update(|state| state.forget_before(moment - FAILOVER_WINDOW));
                }
                Event::MasterChanged => backlog.update(|state| {
                    backlog.masters.fetch_add(1, Ordering::AcqRel);
                    let recent = std::mem::take(&mut state.recent).into_iter().map(|(_, it)| it);
                    let overflow = std::mem::take(&mut state.recent_overflow).into_keys();
                    recent.chain(overflow).for_each(|change| state.owe(change));
                }),
                Event::Down => backlog.settled_from.store(Moment::NEVER.0, Ordering::Release),
                _ => {}
            }
            if matches!(event, Event::Up | Event::MasterChanged) {
                backlog.settled_from.store((backlog.clock.now() + SETTLING).0, Ordering::Release);
                backlog.work.notify_one();
            }
            listener(event);
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.owed_count.load(Ordering::Acquire)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        let was_empty = state.owed.is_empty();
        change(&mut state);
        self.owed_count.store(state.owed.len(), Ordering::Release);
        if was_empty && !state.owed.is_empty() {
            self.work.notify_one();
        }
    }

    /// Notes a change that was sent when the master had changed `masters` times.
    fn taken(&self, change: &Change, masters: u64) {
        let now = self.clock.now();
        self.update(|state| {
            if self.masters.load(Ordering::Acquire) != masters {
                // The old master may have taken it, after the recent ones were owed to the new.
                state.owe(change.clone());
            } else if state.recent.len() < QUEUE_LIMIT {
                state.recent.push_back((now, change.clone()));
            } else {
                state.recent_overflow.insert(change.widened(), now);
            }
        });
    }

    /// Fails if the server may still hold something at `at` that this process has invalidated.
    pub(super) fn check(&self, at: &Address) -> Result<(), RedisFault> {
        if self.len() == 0 {
            return Ok(());
        }
        let state = self.state.lock();
        if at.covering_changes().any(|change| state.owed.contains_key(&change)) {
            return Err(RedisFault::Behind);
        }
        Ok(())
    }

    /// Sends `request` only if nothing at `at` is owed. If the master changes meanwhile, the new
    /// one may answer before it has had the replay, even if that is over when the answer is read.
    fn checked<'a, T: Send + 'a>(&'a self, at: &'a Address, request: Reply<'a, T>) -> Reply<'a, T> {
        Box::pin(async move {
            let masters = self.masters.load(Ordering::Acquire);
            self.check(at)?;
            let reply = request.await?;
            self.check(at)?;
            let is_same_master = self.masters.load(Ordering::Acquire) == masters;
            is_same_master.then_some(reply).ok_or(RedisFault::Behind)
        })
    }
}

/// A store that owes its server each failed invalidation, and until then does not trust it with
/// the keys concerned.
pub(crate) struct Replaying {
    pub(crate) server: Arc<dyn Entries>,
    pub(crate) backlog: Arc<Backlog>,
    /// For a backup, the primary: an old value may have been restored to it before the replay.
    pub(crate) restores: Option<Arc<Replaying>>,
    /// For a primary, what its backup is owed: an old value may have been copied there meanwhile.
    pub(crate) backed_by: OnceLock<Arc<Backlog>>,
    /// For the primary, its filters, which take each change before the server does.
    pub(crate) filters: Option<Filters>,
}

impl Replaying {
    /// Replays whatever becomes owed, for ever.
    pub(crate) async fn attend(self: Arc<Self>) {
        loop {
            if self.backlog.len() == 0 {
                self.backlog.work.notified().await;
            } else {
                _ = tokio::time::timeout(RETRY_AFTER, self.backlog.work.notified()).await;
            }
            self.replay().await;
        }
    }

    /// Sends what is owed now, up to the first failures.
    pub(crate) async fn replay(&self) {
        if !self.server.is_up() {
            return;
        }
        let mut owed = Vec::from_iter(self.backlog.state.lock().owed.clone());
        // Or those for a dead shard would always come first, and keep the others from theirs.
        fastrand::shuffle(&mut owed);
        let replays = stream::iter(owed).map(|(change, serial)| self.replay_one(change, serial));
        let failures = replays.buffer_unordered(REPLAYS_AT_ONCE).filter(|sent| {
            let failed = sent.is_err();
            async move { failed }
        });
        failures.take(REPLAYS_AT_ONCE).count().await;
    }

    /// False in an outage and just after it, when the server may hold what another process has
    /// invalidated meanwhile.
    pub(crate) fn is_settled(&self) -> bool {
        self.backlog.clock.now().0 >= self.backlog.settled_from.load(Ordering::Acquire)
    }

    async fn send(&self, change: &Change, sender: ProcessId) -> Result<(), RedisFault> {
        let masters = self.backlog.masters.load(Ordering::Acquire);
        let followed = match &self.filters {
            Some(filters) => filters.follow(change).await,
            None => Ok(()),
        };
        // In a cluster the value's shard may answer while the filter's does not.
        self.server.apply(change, sender).await.and(followed)?;
        self.backlog.taken(change, masters);
        Ok(())
    }

    async fn replay_one(&self, change: Change, serial: u64) -> Result<(), RedisFault> {
        self.send(&change, ProcessId::NOBODY).await?;
        if let Some(backup) = self.backed_by.get() {
            backup.update(|state| state.owe(change.clone()));
        }
        if let Some(primary) = &self.restores {
            // A failure is the primary's backlog from here on.
            _ = primary.apply(&change, ProcessId::NOBODY).await;
        }
        self.backlog.update(|state| {
            if state.owed.get(&change) == Some(&serial) {
                state.owed.remove(&change);
            }
        });
        Ok(())
    }
}

impl Entries for Replaying {
    fn read<'a>(&'a self, at: &'a Address, lane: Lane) -> Reply<'a, Read> {
        self.backlog.checked(at, self.server.read(at, lane))
    }

    fn claim<'a>(&'a self, at: &'a Address, claim: Claim) -> Reply<'a, Claimed> {
        self.server.claim(at, claim)
    }

    fn settle<'a>(&'a self, at: &'a Address, grant: &'a Grant, write: Write) -> Reply<'a, Settled> {
        self.backlog.checked(at, self.server.settle(at, grant, write))
    }

    fn renew<'a>(&'a self, at: &'a Address, claim: Claim) -> Reply<'a, ()> {
        self.server.renew(at, claim)
    }

    fn offer(&self, offers: Vec<Offer>) -> Reply<'_, Vec<Offered>> {
        self.server.offer(offers)
    }

    fn apply<'a>(&'a self, change: &'a Change, sender: ProcessId) -> Reply<'a, ()> {
        Box::pin(async move {
            let applied = self.send(change, sender).await;
            if applied.is_err() {
                self.backlog.update(|state| state.owe(change.clone()));
            }
            applied
        })
    }

    fn is_up(&self) -> bool {
        self.server.is_up()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::key::Key;
    use crate::store::Variant;

    #[test]
    fn an_answer_from_across_a_change_of_master_is_not_used() {
        let (function, id, grace) = ("f".into(), String::new(), Duration::ZERO);
        let variant =
            Arc::new(Variant { function, id, lasting: false, grace, names: OnceLock::new() });
        let at = Address { variant, key: Key::from_words(&[1]), tags: Vec::new() };
        let backlog = Backlog::new(Clock::System);
        let listener = backlog.listen(Arc::new(|_| {}));
        let answer_after = |event| {
            let request = Box::pin(async {
                listener(event);
                Ok(())
            });
            backlog.checked(&at, request).now_or_never()
        };
        assert_eq!(answer_after(Event::Up), Some(Ok(())));
        assert_eq!(answer_after(Event::MasterChanged), Some(Err(RedisFault::Behind)));
    }
}

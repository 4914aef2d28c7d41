//! Sends a runtime's invalidations: at once, again later, and to the last at shutdown.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::backlog::Backlog;
use super::queue::{Overflow, QUEUE_LIMIT, Timeline};
use super::replay::{Follower, SLICE};
use super::sending::Sending;
use crate::clock::{Clock, Moment};
use crate::error::{Error, RedisFault};
use crate::store::{Change, ProcessId, Store};
use crate::tasks::Tasks;

const SLICES_AT_ONCE: usize = 4;
/// How often a sender that waits for room, or a shutdown, looks again.
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// What an invalidation must reach.
pub(crate) struct Reach {
    /// Applies it to this process.
    pub(crate) process: Box<dyn Fn(&Change) + Send + Sync>,
    /// With the name by which this process knows its own announcements. Absent without a fleet.
    pub(crate) store: Option<(Arc<dyn Store>, ProcessId)>,
    /// What each of the store's servers is owed.
    pub(crate) backlogs: Vec<Arc<Backlog>>,
    /// Takes it where no store passes it on.
    pub(crate) filters: Arc<dyn Follower>,
}

pub(crate) struct Invalidator {
    pub(super) reach: Reach,
    pub(super) again_after: Duration,
    pub(crate) overflow: Arc<Overflow>,
    pub(crate) sending: Sending,
    clock: Clock,
    /// Of replays and repeats. They outlast the runtime's other work.
    tasks: Tasks,
    /// What is to be sent again, by when. `None` while no task is there to send it.
    repeats: Mutex<Option<Timeline>>,
    sooner_repeat: Notify,
    /// The changes of all promises.
    promised: AtomicUsize,
}

/// Invalidations that are sent even if their sender is cancelled.
pub(crate) struct Promise {
    invalidator: Arc<Invalidator>,
    changes: Vec<Change>,
}

impl Promise {
    /// Applies and sends them, and then repeats them if that is configured.
    pub(crate) async fn send(self) -> Result<(), Error> {
        let sent = self.invalidator.send(&self.changes).await;
        self.leave_to_repeat().await;
        Ok(sent?)
    }

    /// As [`Self::send`], for changes that the store has taken with a fill.
    pub(crate) async fn confirm(self) {
        self.changes.iter().for_each(&self.invalidator.reach.process);
        self.leave_to_repeat().await;
    }

    async fn leave_to_repeat(mut self) {
        let invalidator = &self.invalidator;
        if !invalidator.again_after.is_zero() {
            let due = invalidator.clock.now() + invalidator.again_after;
            while !self.changes.is_empty() {
                let slice = self.changes.len().saturating_sub(SLICE)..;
                Box::pin(invalidator.wait_for_room(self.changes[slice.clone()].len())).await;
                let changes: Vec<_> = self.changes.drain(slice).collect();
                invalidator.repeat(&changes, due);
                invalidator.promised.fetch_sub(changes.len(), Ordering::AcqRel);
            }
        }
        self.withdraw();
    }

    /// Ends it without sending anything more.
    pub(crate) fn withdraw(mut self) {
        self.invalidator.promised.fetch_sub(self.changes.len(), Ordering::AcqRel);
        self.changes.clear();
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if !self.changes.is_empty() {
            self.invalidator.send_unawaited(&self.changes);
            self.invalidator.promised.fetch_sub(self.changes.len(), Ordering::AcqRel);
        }
    }
}

impl Invalidator {
    pub(crate) fn new(
        reach: Reach,
        again_after: Duration,
        overflow: Arc<Overflow>,
        clock: Clock,
        tasks: Tasks,
    ) -> Arc<Self> {
        let (sending, repeats, sooner_repeat, promised) = Default::default();
        Arc::new(Self {
            reach,
            again_after,
            overflow,
            sending,
            clock,
            tasks,
            repeats,
            sooner_repeat,
            promised,
        })
    }

    pub(crate) fn promise(self: &Arc<Self>, changes: Vec<Change>) -> Promise {
        self.promised.fetch_add(changes.len(), Ordering::AcqRel);
        Promise { invalidator: self.clone(), changes }
    }

    /// Invalidations that a server has yet to take, or that are to be sent again.
    pub(crate) fn pending(&self) -> usize {
        self.repeat_count() + self.reach.backlogs.iter().map(|it| it.len()).sum::<usize>()
    }

    /// Waits up to `grace` for all that is pending, sends the repeats that are left, and stops.
    /// Returns how many invalidations have not been delivered.
    pub(crate) async fn close(self: &Arc<Self>, grace: Duration) -> usize {
        let (deadline, promised) =
            (self.clock.now() + grace, || self.promised.load(Ordering::Acquire));
        // A change passes from a promise to a queue and back, so that one count can miss it.
        let is_done = || promised() + self.pending() + promised() == 0 && self.pending() == 0;
        while !is_done() && !self.tasks.is_stopped() && self.clock.now() < deadline {
            sleep(LOOK_EVERY).await;
        }
        self.send_repeats(Moment::NEVER).await;
        self.tasks.stop();
        let owed = self.reach.backlogs.iter().flat_map(|backlog| backlog.owed());
        owed.map(|(change, _)| change).collect::<foldhash::HashSet<_>>().len() + promised()
    }

    /// For a sender that cannot wait. Until a server has taken it, its keys are not read there.
    pub(crate) fn owe(&self, change: &Change) {
        self.reach.backlogs.iter().for_each(|backlog| backlog.owe([change.clone()]));
        (self.reach.process)(change);
    }

    /// For a sender that is gone.
    pub(super) fn send_unawaited(self: &Arc<Self>, changes: &[Change]) {
        changes.iter().for_each(&self.reach.process);
        self.repeat(changes, Moment::PAST);
        if !self.again_after.is_zero() {
            self.repeat_after(changes, self.again_after);
        }
    }

    pub(super) fn repeat_after(self: &Arc<Self>, changes: &[Change], delay: Duration) {
        self.repeat(changes, self.clock.now() + delay);
    }

    /// A failure is the store's to replay.
    async fn send(&self, changes: &[Change]) -> Result<(), RedisFault> {
        changes.iter().for_each(&self.reach.process);
        if changes.len() <= SLICE {
            return self.send_slice(changes).await;
        }
        let slices: Vec<_> = changes.chunks(SLICE).map(|slice| self.send_slice(slice)).collect();
        let sent = stream::iter(slices).buffer_unordered(SLICES_AT_ONCE);
        sent.fold(Ok(()), |all, slice| std::future::ready(all.and(slice))).await
    }

    async fn send_slice(&self, changes: &[Change]) -> Result<(), RedisFault> {
        let Some((store, process)) = &self.reach.store else {
            return self.reach.filters.follow(changes).await.into_iter().collect();
        };
        let _being_sent = self.sending.begin(changes);
        let sent = store.invalidate(changes, *process).await;
        // Again, for what was read from the store before the changes reached it.
        changes.iter().for_each(&self.reach.process);
        sent.into_iter().collect()
    }

    fn repeat_count(&self) -> usize {
        self.repeats.lock().as_ref().map_or(0, Timeline::len)
    }

    /// While Redis is up, a sender had better wait than have its keys widened.
    async fn wait_for_room(&self, count: usize) {
        let is_up = || self.reach.store.as_ref().is_none_or(|(store, _)| store.is_up());
        while self.repeat_count() + count > QUEUE_LIMIT && is_up() {
            sleep(LOOK_EVERY).await;
        }
    }

    fn repeat(self: &Arc<Self>, changes: &[Change], due: Moment) {
        if self.tasks.is_stopped() {
            return;
        }
        let mut repeats = self.repeats.lock();
        let has_task = repeats.is_some();
        let timeline = repeats.get_or_insert_default();
        if timeline.earliest().is_some_and(|earliest| due.rounded_up() < earliest) {
            self.sooner_repeat.notify_one();
        }
        for change in changes {
            timeline
                .insert(due, self.overflow.fit(change.clone().keeping_nothing(), timeline.len()));
        }
        drop(repeats);
        if !has_task {
            self.tasks.keep(self.clone().keep_repeating());
        }
    }

    /// Ends when no repeat is left. Until then it keeps a dropped runtime's store alive.
    async fn keep_repeating(self: Arc<Self>) {
        loop {
            let earliest = {
                let mut repeats = self.repeats.lock();
                repeats.take_if(|timeline| timeline.len() == 0);
                repeats.as_ref().and_then(Timeline::earliest)
            };
            let Some(due) = earliest else { return };
            tokio::select! {
                () = self.clock.sleep_until(due) => self.send_repeats(self.clock.now()).await,
                () = self.sooner_repeat.notified() => {}
            }
        }
    }

    async fn send_repeats(self: &Arc<Self>, up_to: Moment) {
        let take = |timeline: &mut Timeline| self.promise(timeline.take_until(up_to).collect());
        let Some(promise) = self.repeats.lock().as_mut().map(take) else { return };
        _ = self.send(&promise.changes).await;
        promise.withdraw();
    }
}

impl Drop for Invalidator {
    fn drop(&mut self) {
        self.tasks.stop();
    }
}

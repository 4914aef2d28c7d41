//! What the flow does for hot keys: it counts calls, reloads early, and reads ahead at start-up.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::Handle;

use super::caches::Caches;
use super::run::Run;
use super::site::Site;
use super::tally::Called;
use crate::clock::Moment;
use crate::function::{Strategy, Tier};
use crate::key::Key;
use crate::local::Known;
use crate::store::Address;

impl Caches {
    /// Has the next call of a key that has turned hot work out again when to reload it.
    pub(super) fn turn_hot(&self, function: usize, key: &Key) {
        let family = &self.families[function];
        if family.policy.strategy == Strategy::LogicalExpire {
            for cache in family.caches() {
                cache.copies.visit(key, |copy| copy.set_quiet_until(Moment::PAST));
            }
        }
    }
}

impl Site {
    /// Lets the detector see a call that was not a local hit.
    pub(super) fn count_call(&self) {
        let call = Called { engine: &self.engine, function: self.index, key: self.key().words() };
        self.cache.tallies.count_call(self.cache.copies.thread(), call);
    }

    /// How long before the end of its freshness the value is reloaded.
    pub(super) fn lead(&self, known: &Known) -> Duration {
        let is_hot =
            || self.engine.hotspot.as_ref().is_some_and(|it| it.is_hot(self.index, self.key()));
        if self.policy().strategy != Strategy::LogicalExpire
            || !self.loads_in_background()
            || !is_hot()
        {
            return Duration::ZERO;
        }
        let life = known.fresh_until.since(known.born);
        self.family().load_time.lead(life, self.engine.config.hotspot.refresh_before)
    }

    /// At a function's first call, copies its other hot keys from the store.
    ///
    /// Only a call can tell the value's type. A tagged value cannot be checked without its tags,
    /// which only its own arguments give.
    pub(super) fn read_ahead(self: &Arc<Self>) {
        let done = &self.cache.has_read_ahead;
        if done.load(Relaxed) || done.swap(true, Relaxed) {
            return;
        }
        let (Some(hotspot), Ok(host)) = (&self.engine.hotspot, Handle::try_current()) else {
            return;
        };
        if self.policy().tier != Tier::Both || !self.address.tags.is_empty() {
            return;
        }
        let others = hotspot.keys_of(self.index).into_iter().filter(|key| key != self.key());
        let reads: Vec<_> = others.map(|key| self.with_key(key).read_into_memory()).collect();
        if !reads.is_empty() {
            self.engine.tasks.spawn_on(&host, async { _ = join_all(reads).await });
        }
    }

    fn with_key(&self, key: Key) -> Self {
        Self {
            engine: self.engine.clone(),
            cache: self.cache.clone(),
            index: self.index,
            address: Address { key, ..self.address.clone() },
            marks: self.marks.clone(),
        }
    }

    async fn read_into_memory(self) {
        Run::apart(&Arc::new(self)).look().await;
    }
}

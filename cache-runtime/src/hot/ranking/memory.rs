//! The rankings of an in-memory fleet.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Count, CountStore, Window};
use crate::clock::{Clock, Moment};
use crate::key::Key;
use crate::store::{InMemory, Pending};

type Ranking = HashMap<(usize, Key), u64>;

pub(crate) struct MemoryCounts {
    clock: Clock,
    rankings: Mutex<HashMap<Window, Ranking>>,
}

impl MemoryCounts {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, rankings: Mutex::default() }
    }
}

impl CountStore for InMemory<MemoryCounts> {
    fn now(&self) -> Pending<'_, Duration> {
        self.ask(|fleet| fleet.clock.now().since(Moment::PAST))
    }

    fn add<'a>(&'a self, window: Window, counts: &'a [Count]) -> Pending<'a, ()> {
        self.ask(move |fleet| {
            let mut rankings = fleet.rankings.lock();
            rankings.retain(|old, _| old.start() + old.kept_for() > window.start());
            let ranking = rankings.entry(window).or_default();
            for count in counts {
                *ranking.entry((count.function, count.key.clone())).or_default() += count.calls;
            }
        })
    }

    fn top(&self, window: Window, limit: usize, least: u64) -> Pending<'_, Vec<Count>> {
        self.ask(move |fleet| {
            let ranking = fleet.rankings.lock().get(&window).cloned().unwrap_or_default();
            let counts =
                ranking.into_iter().map(|((function, key), calls)| Count { function, key, calls });
            let mut top: Vec<_> = counts.filter(|count| count.calls >= least).collect();
            top.sort_by_key(|count| Reverse(count.calls));
            top.truncate(limit);
            top
        })
    }
}

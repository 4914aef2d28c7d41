//! Explores the flight's interleavings with `shuttle`, on a small model of the flow around it.

use std::sync::Arc;

use shuttle::future::{block_on, spawn, yield_now};
use shuttle::sync::Mutex;
use shuttle::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::{Ending, Flights, Member, Now, Role, Seat, Stage, Turn};
use crate::clock::Moment;
use crate::invalidation::{Tick, Ticker};
use crate::key::Key;

const NOW: Now = Now { time: Moment::PAST, floor: Tick::FIRST, takeover: Moment::NEVER };

#[derive(Clone, Copy)]
enum Fate {
    Succeeds,
    Fails,
    IsCancelled,
}

struct Model {
    flights: Flights<u64>,
    key: Key,
    ticker: Ticker,
    copy: Mutex<Option<u64>>,
    origin: AtomicU64,
    /// The latest write whose invalidation has returned.
    invalidated: AtomicU64,
    loads: AtomicU64,
}

impl Model {
    async fn call(&self, fate: Fate) -> Option<u64> {
        let since = self.ticker.current();
        let member = |id| Member { id, since, role: Role::Caller, holds_permit: false };
        let seat = self.flights.join(&self.key, member);
        let answer = self.fly(&seat, fate).await;
        seat.end(Ending::Abandoned);
        self.flights.leave(&self.key);
        answer
    }

    async fn fly(&self, seat: &Seat<u64>, fate: Fate) -> Option<u64> {
        if let Some(value) = decide(seat, Seat::turn).await {
            return Some(value);
        }
        let as_of = self.ticker.take();
        let copy = *self.copy.lock().unwrap();
        if let Some(value) = copy {
            seat.end(Ending::Shared(value, as_of));
            return Some(value);
        }
        if let Some(value) = decide(seat, Seat::advance).await {
            return Some(value);
        }
        let began = self.ticker.take();
        seat.set_stage(Stage::Loading { began, takeover: Moment::NEVER });
        self.loads.fetch_add(1, SeqCst);
        let value = self.origin.load(SeqCst);
        yield_now().await;
        match fate {
            Fate::Succeeds => {
                let (ended, mut copy) = (self.ticker.take(), self.copy.lock().unwrap());
                let is_current = !seat.is_voided(began);
                *copy = if is_current { Some(value) } else { *copy };
                drop(copy);
                seat.end(Ending::Shared(value, if is_current { ended } else { began }));
                return Some(value);
            }
            Fate::Fails => seat.end(Ending::Failed),
            Fate::IsCancelled => {}
        }
        None
    }

    fn write(&self) {
        let written = self.origin.fetch_add(1, SeqCst) + 1;
        self.flights.void(&self.key, self.ticker.current());
        *self.copy.lock().unwrap() = None;
        self.invalidated.fetch_max(written, SeqCst);
    }
}

async fn decide(seat: &Seat<u64>, ask: fn(&Seat<u64>, Now) -> Turn<u64>) -> Option<u64> {
    loop {
        let changes = seat.flight.changes.get();
        match ask(seat, NOW) {
            Turn::Take(value) => return Some(value),
            Turn::Go => return None,
            Turn::Wait(_) => seat.flight.changes.above(changes).await,
        }
    }
}

/// Runs a call for each fate beside `writes` invalidations. A stranded waiter is a deadlock, which
/// `shuttle` reports.
fn explore(fates: &'static [Fate], writes: usize, most_loads: u64) {
    let schedule = move || {
        let model = Arc::new(Model {
            flights: Flights::new(),
            key: Key::from_words(&[1]),
            ticker: Ticker::default(),
            copy: Mutex::new(None),
            origin: AtomicU64::new(0),
            invalidated: AtomicU64::new(0),
            loads: AtomicU64::new(0),
        });
        let calls = fates.iter().map(|&fate| {
            let model = model.clone();
            spawn(async move {
                let oldest_allowed = model.invalidated.load(SeqCst);
                match model.call(fate).await {
                    Some(value) => assert!(value >= oldest_allowed, "got an invalidated value"),
                    None => assert!(!matches!(fate, Fate::Succeeds), "got no value"),
                }
            })
        });
        let calls: Vec<_> = calls.collect();
        (0..writes).for_each(|_| model.write());
        for call in calls {
            block_on(call).unwrap();
        }
        assert!(model.loads.load(SeqCst) <= most_loads);
        assert!(model.copy.lock().unwrap().is_none_or(|copy| copy == model.origin.load(SeqCst)));
        assert!(model.flights.by_key.lock().unwrap().is_empty(), "the flight outlived its members");
    };
    let scheduler = shuttle::scheduler::RandomScheduler::new_from_seed(7, 4_000);
    shuttle::Runner::new(scheduler, shuttle::Config::default()).run(schedule);
}

#[test]
fn callers_share_one_load() {
    explore(&[Fate::Succeeds; 4], 0, 1);
}

#[test]
fn no_new_call_gets_an_invalidated_value() {
    explore(&[Fate::Succeeds; 5], 2, 3);
}

#[test]
fn failure_and_cancellation_strand_nobody() {
    explore(&[Fate::Fails, Fate::IsCancelled, Fate::Succeeds, Fate::Succeeds], 0, 3);
    explore(&[Fate::Fails, Fate::Fails, Fate::IsCancelled, Fate::Succeeds, Fate::Succeeds], 1, 5);
}

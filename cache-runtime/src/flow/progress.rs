//! What a batch function is told to do. Unlike a call for one key, it may load more than once.

use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::background::Refresh;
use super::binding::Binding;
use super::call::Call;
use super::fill::Absences;
use super::lease::{Lease, Spawned};
use super::load::Load;
use super::lookup::Next;
use super::nesting::{Enclosing, Interest};
use super::outcome::{Failure, Loader, Outcome, OwnError, OwnedId, Unasked, Values};
use super::run::run;
use super::step::Step;
use crate::guard::Rejected;

/// How far a call for several keys has come.
pub(crate) enum Progress {
    Missing(Run),
    Answered(Answers),
}

pub(crate) type PendingProgress = BoxFuture<'static, Progress>;

pub(crate) struct Answers {
    /// Each with its key's place. In the end all keys have had one, unless one of them has failed.
    pub(crate) outcomes: Vec<(usize, Outcome)>,
    pub(crate) refresh: Option<Refresh>,
    /// Absent when the call is over.
    pub(crate) rest: Option<PendingProgress>,
}

impl Progress {
    /// Calls one function for some keys, of which there is at least one.
    pub(crate) fn of_call(keys: Vec<Binding>) -> PendingProgress {
        let cache = keys[0].cache.clone();
        let enclosing = Enclosing::of_call(cache.function());
        if matches!(enclosing.interest, Interest::Uncached) {
            return Self::of_run(Run {
                lease: Lease::BARE,
                bare: (0..keys.len(), cache.max_ids()),
            });
        }
        let keys = keys.into_iter().map(|key| {
            let start = key.start_of_call();
            (key.target, start)
        });
        let mut call = Call::of_each(cache, keys, enclosing);
        Box::pin(async move {
            run(&mut call).await;
            call.count();
            Self::of(call)
        })
    }

    /// For a lease that has no keys of its own, and is to load all `count`.
    pub(crate) fn of_lease(lease: Lease, count: usize) -> PendingProgress {
        Self::of_run(Run::of(lease, count))
    }

    fn of_run(run: Run) -> PendingProgress {
        Box::pin(std::future::ready(Self::Missing(run)))
    }

    /// That of a call for one key.
    pub(crate) fn of_step(step: BoxFuture<'static, Step>) -> PendingProgress {
        Box::pin(async move {
            let (outcome, refresh) = match step.await {
                Step::Fresh(outcome) => (outcome, None),
                Step::Stale(outcome, refresh) => (outcome, Some(refresh)),
                Step::Missing(lease) => return Self::Missing(Run::of(lease, 1)),
            };
            Self::Answered(Answers { outcomes: vec![(0, outcome)], refresh, rest: None })
        })
    }

    /// Takes a call through the steps.
    pub(crate) fn after(mut call: Call) -> PendingProgress {
        Box::pin(async move {
            run(&mut call).await;
            Self::of(call)
        })
    }

    fn of(mut call: Call) -> Self {
        if call.has(Next::Refresh) && !call.is_over() {
            let stale = call.split_off(|lookup| lookup.next == Next::Refresh);
            return Self::answered(stale, Some(Self::after(call)));
        }
        Lease::of(call).map_or_else(
            |call| Self::answered(call, None),
            |lease| Self::Missing(Run::of(lease, 0)),
        )
    }

    fn answered(mut call: Call, rest: Option<PendingProgress>) -> Self {
        let answered = call.lookups.iter_mut().filter(|lookup| lookup.has_answer());
        let outcomes =
            answered.filter_map(|lookup| lookup.place.zip(lookup.outcome.take())).collect();
        Self::Answered(Answers { outcomes, refresh: Refresh::of(call), rest })
    }

    fn after_bare((mut places, most): BareKeys, values: Values) -> Self {
        let values = values.into_iter().zip(&mut places);
        let outcomes = values.map(|(value, place)| (place, Outcome::Loaded(value))).collect();
        let rest = (!places.is_empty())
            .then(|| Self::of_run(Run { lease: Lease::BARE, bare: (places, most) }));
        Self::Answered(Answers { outcomes, refresh: None, rest })
    }
}

/// A key that a run is to load.
pub(crate) enum Wanted<'a> {
    /// By its place in the call.
    Own(usize),
    Guest(&'a OwnedId),
}

/// The right to run a batch function's body once.
pub struct Run {
    pub(crate) lease: Lease,
    bare: BareKeys,
}

/// The places that are left for a lease that has no keys of its own, and the most for one run.
type BareKeys = (Range<usize>, usize);

impl Run {
    fn of(lease: Lease, count: usize) -> Self {
        Self { lease, bare: (0..count, count) }
    }

    pub(crate) fn is_bare(&self) -> bool {
        self.lease.load().is_none()
    }

    /// The keys to load, in the order of their values.
    pub(crate) fn wanted(&self) -> Vec<Wanted<'_>> {
        let (places, most) = self.bare.clone();
        let Some(load) = self.lease.load() else {
            return places.take(most).map(Wanted::Own).collect();
        };
        let wanted = load.call.loading().map(|lookup| {
            let guest =
                || Wanted::Guest(lookup.target.id.as_ref().expect("only an owned id gathers"));
            lookup.place.map_or_else(guest, Wanted::Own)
        });
        wanted.collect()
    }

    /// Stores the values, and goes on with the call's other keys.
    pub(crate) fn fill(self, values: Values, absences: Absences) -> PendingProgress {
        Box::pin(async move {
            let Some(mut load) = self.lease.into_load() else {
                return Progress::after_bare(self.bare, values);
            };
            _ = load.fill(values, absences).await;
            go_on(*load).await
        })
    }

    /// `None` unless stale values stand in for the error.
    pub(crate) fn fail(self, failure: &Failure) -> Option<PendingProgress> {
        let mut load = self.lease.into_load()?;
        load.fail(failure).then(|| go_on(*load))
    }

    pub(crate) fn time_out(self, why: &Rejected) -> PendingProgress {
        let mut load = self.lease.into_load().expect("only a load has a timeout");
        load.time_out(why);
        go_on(*load)
    }

    /// Runs the body in a task of its own. Only a bare one needs `ids`.
    pub(crate) async fn spawn(
        self,
        ids: &[Arc<OwnedId>],
        loader: Arc<dyn Loader>,
    ) -> Result<(PendingProgress, Option<Unasked>), OwnError> {
        let (spawned, unasked) = self.lease.spawn_for(ids, loader).await?;
        let progress = match spawned {
            Spawned::Load(load) => go_on(*load),
            Spawned::Bare(values) => {
                Box::pin(std::future::ready(Progress::after_bare(self.bare, values)))
            }
        };
        Ok((progress, unasked))
    }
}

fn go_on(load: Load) -> PendingProgress {
    Progress::after(load.into_call())
}

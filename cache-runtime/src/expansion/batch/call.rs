//! A call of a batch function that process memory has not answered whole.

use std::cell::LazyCell;
use std::sync::Arc;

use super::output::{BatchOutput, ValueOf};
use super::site::{
    Batching, Erasure, Rows, distinct, error_of, put_together, take_apart, value_of,
};
use crate::expansion::typing::Typing;
use crate::flow::{
    Absences, Answers, Lease, Loader, Outcome, PendingProgress, Progress, Refresh, Run, Wanted,
};
use crate::function::OWN_TYPE;
use crate::guard::Rejected;

pub struct BatchCall<B: Batching> {
    batching: B,
    /// Each once, in the caller's order.
    ids: Vec<B::Id>,
    /// One for each of them.
    values: Vec<Option<ValueOf<B::Output>>>,
    /// For each key in the flow, its place among the ids.
    places: Vec<usize>,
    unanswered: usize,
    unasked: Rows<B>,
    pending: Option<PendingProgress>,
    /// An error of another call's run, or a refusal.
    failure: Option<Outcome>,
}

/// The right to run the body, with the id of each value that the flow expects of it.
pub struct BatchLease<K> {
    run: Run,
    ids: Vec<K>,
}

impl<K> BatchLease<K> {
    /// Runs the body in this task.
    ///
    /// # Errors
    ///
    /// If it outlasts the function's `timeout`.
    pub fn run<F: Future>(
        &self,
        body: F,
    ) -> impl Future<Output = Result<F::Output, Rejected>> + use<K, F> {
        Lease::run(&self.run.lease, body)
    }
}

impl<B: Batching> BatchCall<B> {
    pub(super) fn new(
        batching: B,
        ids: Vec<B::Id>,
        values: Vec<Option<ValueOf<B::Output>>>,
        places: Vec<usize>,
        pending: PendingProgress,
    ) -> Self {
        let (unanswered, unasked) = (places.len(), Rows::<B>::default());
        Self {
            batching,
            ids,
            values,
            places,
            unanswered,
            unasked,
            pending: Some(pending),
            failure: None,
        }
    }

    /// A call whose ids are all in the flow.
    pub(super) fn of_all(batching: B, ids: Vec<B::Id>, pending: PendingProgress) -> Self {
        let (values, places) = (ids.iter().map(|_| None).collect(), (0..ids.len()).collect());
        Self::new(batching, ids, values, places, pending)
    }

    /// For a `fallback` that names the list.
    pub fn ids(&self) -> Vec<B::Id> {
        self.ids.clone()
    }

    /// Reads, waits and takes leases, until the body must run for these ids, or the call is over.
    pub async fn next_run(&mut self) -> Option<(BatchLease<B::Id>, Vec<B::Id>)> {
        loop {
            match self.pending.take()?.await {
                Progress::Missing(run) => {
                    let ids = self.ids_of(&run);
                    let list = distinct(&ids).cloned().collect();
                    return Some((BatchLease { run, ids }, list));
                }
                Progress::Answered(answers) => _ = self.take_in(answers),
            }
        }
    }

    /// Stores what a run has loaded. Gives its error back, unless stale values stand in for it.
    pub fn store(
        &mut self,
        BatchLease { run, ids }: BatchLease<B::Id>,
        loaded: Result<B::Output, Rejected>,
    ) -> Option<B::Output> {
        self.pending = match loaded.map(|output| take_apart(self.batching, &ids, output)) {
            Ok(Ok((values, unasked))) => {
                let absences = Absences::beside(unasked.as_ref());
                self.unasked.extend(unasked.into_iter().flatten());
                Some(run.fill(values, absences))
            }
            Ok(Err((error, failure))) => match run.fail(&failure) {
                None => return Some(error_of(error)),
                rest => rest,
            },
            Err(why) => Some(run.time_out(&why)),
        };
        None
    }

    /// Has each run made in a task of its own, and starts one refresh for the stale ids.
    pub async fn load_in_background<L: Loader>(
        mut self,
        loader: impl FnOnce() -> L,
    ) -> Result<B::Output, Rejected>
    where
        Rows<B>: 'static,
    {
        // The arguments are copied only if something is to be loaded.
        let made = LazyCell::new(|| Arc::new(loader()) as Arc<dyn Loader>);
        while let Some(pending) = self.pending.take() {
            let run = match pending.await {
                Progress::Missing(run) => run,
                Progress::Answered(answers) => {
                    if let Some(refresh) = self.take_in(answers) {
                        refresh.start_erased(made.clone());
                    }
                    continue;
                }
            };
            let erasure = self.batching.erasure().filter(|_| run.is_bare());
            let erase =
                |it: &_| self.ids_of(&run).iter().map(|id| Erasure::erase(it, id, None)).collect();
            let bare_ids: Vec<_> = erasure.as_ref().map_or_else(Vec::new, erase);
            let loader = made.clone();
            let (rest, unasked) = match run.spawn(&bare_ids, loader).await {
                Ok(ended) => ended,
                Err(error) => return Ok(error_of(B::Typing::error(error))),
            };
            let unasked = unasked.map(|rows| *rows.downcast::<Rows<B>>().expect(OWN_TYPE));
            self.unasked.extend(unasked.into_iter().flatten());
            self.pending = Some(rest);
        }
        self.outcome()
    }

    /// The output, unless a load has been refused.
    pub fn outcome(self) -> Result<B::Output, Rejected> {
        if let Some(failure) = self.failure {
            return B::Typing::open(failure).map(error_of);
        }
        // An id without an outcome would pass for an absent one.
        assert_eq!(self.unanswered, 0, "only a refresh ends without an outcome");
        let mut rows = put_together::<B>(self.ids.iter().zip(self.values));
        rows.extend(self.unasked);
        Ok(B::Output::of_rows(rows))
    }

    fn ids_of(&self, run: &Run) -> Vec<B::Id> {
        let id = |wanted| match wanted {
            Wanted::Own(place) => self.ids[self.places[place]].clone(),
            Wanted::Guest(id) => self.batching.erasure().expect(OWN_TYPE).restore(id),
        };
        run.wanted().into_iter().map(id).collect()
    }

    fn take_in(&mut self, Answers { outcomes, refresh, rest }: Answers) -> Option<Refresh> {
        (self.unanswered, self.pending) = (self.unanswered - outcomes.len(), rest);
        for (place, outcome) in outcomes {
            match outcome {
                Outcome::Hit(value, _) | Outcome::Loaded(value) => {
                    self.values[self.places[place]] =
                        value_of::<B::Output>(B::Typing::output(value));
                }
                Outcome::Error(_) | Outcome::Refused(_) => self.failure = Some(outcome),
            }
        }
        refresh
    }
}

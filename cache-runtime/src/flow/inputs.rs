//! What a value rests on: the answers that the cached functions gave its load.

use std::sync::Arc;

use parking_lot::Mutex;

use super::cache::{Cache, Target};
use crate::clock::Moment;
use crate::function::Value;
use crate::invalidation::{Dependencies, Dependency, DependencySet, Floors, Tick, Watch};
use crate::local::Record;
use crate::store::{Subject, any_tag};

/// What an answer rests on, and so passes on to a load that uses it.
#[derive(Clone)]
pub(crate) struct Basis {
    pub(crate) dependencies: Dependencies,
    /// The oldest of what went into it: a gap after this may have hidden an invalidation.
    pub(super) as_of: Tick,
    /// The oldest sign that none had been made.
    pub(super) checked: Moment,
    pub(super) quality: Quality,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Quality {
    #[default]
    Sound,
    /// It is, or was made from, a stale value, a stand-in, an error or a refusal.
    Makeshift,
}

impl Basis {
    /// Of an answer that no cached value went into.
    pub(super) fn bare(quality: Quality) -> Self {
        let dependencies = Dependencies::default();
        Self { dependencies, as_of: Tick::LAST, checked: Moment::NEVER, quality }
    }

    /// For work that began at this tick and moment.
    pub(crate) fn no_later_than(self, tick: Tick, moment: Moment) -> Self {
        Self { as_of: self.as_of.min(tick), checked: self.checked.min(moment), ..self }
    }

    /// Of an answer from `record`, that is at best of this quality.
    pub(super) fn of(record: &Record, quality: Quality) -> Self {
        let Record { as_of, checked, .. } = *record;
        let quality = if record.makeshift.is_some() { Quality::Makeshift } else { quality };
        Self { dependencies: record.dependencies.clone(), as_of, checked, quality }
    }
}

/// Where the calls inside one load report.
#[derive(Default)]
pub(super) struct Inputs(Mutex<Used>);

/// All that a load has used.
#[derive(Clone)]
pub(crate) struct Used {
    dependencies: DependencySet,
    as_of: Tick,
    checked: Moment,
    quality: Quality,
    /// A body that gives up on a call, as at a timeout of its own, makes do without the answer.
    unanswered: usize,
}

impl Default for Used {
    fn default() -> Self {
        let (dependencies, quality, unanswered) = Default::default();
        Self { dependencies, as_of: Tick::LAST, checked: Moment::NEVER, quality, unanswered }
    }
}

impl Inputs {
    /// Notes a call before it looks at anything, so that no invalidation falls in between.
    pub(super) fn note_call(&self, target: &Target, floors: &Floors) {
        let own = target.at.untagged_subjects().map(|subject| floors.depend_on(subject));
        let mut used = self.0.lock();
        used.dependencies.extend(own.into_iter().chain(target.tags.depend_on()), floors);
        used.unanswered += 1;
    }

    pub(super) fn note_answer(&self, basis: &Basis, floors: &Floors) {
        let mut used = self.0.lock();
        used.dependencies.extend(basis.dependencies.members().iter().cloned(), floors);
        (used.as_of, used.checked) = (used.as_of.min(basis.as_of), used.checked.min(basis.checked));
        used.quality = used.quality.max(basis.quality);
        used.count_answer();
    }

    /// Awaits a call that goes on in another task, and so answers even if the body gives up on it.
    pub(super) async fn await_task<F: Future>(inputs: Option<Arc<Self>>, task: F) -> F::Output {
        inputs.as_ref().inspect(|inputs| inputs.0.lock().unanswered += 1);
        let output = task.await;
        inputs.as_ref().inspect(|inputs| inputs.0.lock().count_answer());
        output
    }

    pub(super) fn take(&self) -> Used {
        std::mem::take(&mut self.0.lock())
    }
}

impl Used {
    fn count_answer(&mut self) {
        // The load may have ended, and taken the count.
        self.unanswered = self.unanswered.saturating_sub(1);
    }

    /// Adds the tags that `tags_from` finds in `value`, if the function has that and so a `watch`.
    pub(crate) fn with_tags(mut self, cache: &Cache, value: &Value, watch: Option<&Watch>) -> Self {
        let (Some(tags_from), Some(watch)) = (&cache.hooks().tags_from, watch) else { return self };
        let floors = &cache.engine.local.floors;
        if let Ok(mut tags) = tags_from(&**value) {
            tags.extend((!tags.is_empty()).then(any_tag));
            let tags = tags.into_iter().map(|tag| watch.depend_on(Subject::Tag(tag)));
            self.dependencies.extend(tags, floors);
        } else {
            cache.report_unkeyed();
            self.dependencies.extend([Dependency::outdated()], floors);
        }
        self
    }

    /// The basis of what the load has made for `target`.
    pub(crate) fn into_basis(self, target: &Target) -> Basis {
        self.finish(|subject| target.at.is(subject))
    }

    /// One basis for several keys. None of them may be a replacement, which would outdate itself.
    pub(super) fn into_basis_of_many(self) -> Basis {
        self.finish(|_| false)
    }

    fn finish(self, is_own: impl Fn(&Subject) -> bool) -> Basis {
        let Self { dependencies, as_of, checked, quality, unanswered } = self;
        let quality = if unanswered > 0 { Quality::Makeshift } else { quality };
        let dependencies = dependencies.finish(is_own);
        Basis { dependencies, as_of, checked, quality }
    }
}

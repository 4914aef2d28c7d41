//! Warming the entries of a batch function, with one run for many of them.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::items::{Context, Outcomes, WarmItem, to_cache, without_load};
use super::report::{WarmCause, Warmed};
use crate::expansion::{BatchEntry, BatchOutput, BatchSource, Collection};
use crate::flow::{Binding, Call, Progress, Wanted};
use crate::key::Key;

/// Entries that one run can load, with the arguments of the first.
struct Group<S: BatchSource> {
    first: BatchEntry<S>,
    other_parts: Option<Key>,
    ids: Vec<S::Id>,
    keys: Vec<Binding>,
    /// Among the items.
    places: Vec<usize>,
}

impl<'a, S: BatchSource<Flow: Send, Id: Send> + Send + 'a> WarmItem<'a> for BatchEntry<S> {
    const CONCURRENCY: usize = 1024;
    const BATCH_SIZE: usize = 256;

    fn warm(batch: Vec<Self>, _: &Context) -> BoxFuture<'a, Outcomes> {
        Box::pin(async move {
            let mut outcomes = vec![Warmed::Skipped; batch.len()];
            for group in groups(batch, &mut outcomes) {
                let places = group.places.clone();
                let loaded = AssertUnwindSafe(load(group)).catch_unwind().await;
                let warmed =
                    loaded.unwrap_or_else(|_| vec![Warmed::Failed(WarmCause::Panic); places.len()]);
                places.into_iter().zip(warmed).for_each(|(place, warmed)| outcomes[place] = warmed);
            }
            Outcomes(outcomes)
        })
    }
}

/// An entry that is not to be loaded gets its outcome instead.
fn groups<S: BatchSource>(entries: Vec<BatchEntry<S>>, outcomes: &mut [Warmed]) -> Vec<Group<S>> {
    let mut groups = Vec::<Group<S>>::new();
    for (place, entry) in entries.into_iter().enumerate() {
        let key = match to_cache(entry.bind_to_load()) {
            Ok(key) => key,
            Err(warmed) => {
                outcomes[place] = warmed;
                continue;
            }
        };
        let (id, other_parts) = (entry.id().clone(), entry.group());
        let fits =
            |it: &Group<S>| it.other_parts == other_parts && it.ids.len() < key.cache.max_ids();
        let index =
            groups.iter().rposition(fits).filter(|_| other_parts.is_some()).unwrap_or_else(|| {
                let (ids, keys, places) = Default::default();
                groups.push(Group { first: entry, other_parts, ids, keys, places });
                groups.len() - 1
            });
        groups[index].ids.push(id);
        groups[index].keys.push(key);
        groups[index].places.push(place);
    }
    groups
}

/// Loads the ids that nobody else does, and leaves the others to whoever has their leases.
async fn load<S: BatchSource>(Group { first, ids, keys, .. }: Group<S>) -> Vec<Warmed> {
    let mut outcomes = vec![Warmed::Skipped; ids.len()];
    let cache = keys[0].cache.clone();
    let Some(call) = Call::refresh(cache, keys.into_iter().map(|key| key.target)) else {
        return outcomes;
    };
    let run = match Progress::after(call).await {
        Progress::Missing(run) => run,
        Progress::Answered(answers) => {
            for (place, outcome) in answers.outcomes {
                outcomes[place] = without_load(Some(outcome));
            }
            return outcomes;
        }
    };
    let own = |wanted| if let Wanted::Own(place) = wanted { Some(place) } else { None };
    let places: Vec<_> = run.wanted().into_iter().filter_map(own).collect();
    let wanted = places.iter().map(|&place| ids[place].clone()).collect();
    let warmed = if first.load(run, wanted).await {
        Warmed::Stored
    } else {
        Warmed::Failed(WarmCause::Load)
    };
    for place in places {
        outcomes[place] = warmed.clone();
    }
    outcomes
}

impl<'a, S, Content> WarmItem<'a> for (BatchEntry<S>, Content)
where
    S: BatchSource<Output: BatchOutput<Rows: Collection<Content = Content>>> + Send + 'a,
    Content: Send + 'static,
{
    const CONCURRENCY: usize = 1024;
    const BATCH_SIZE: usize = 256;

    fn warm(batch: Vec<Self>, context: &Context) -> BoxFuture<'a, Outcomes> {
        let bound = batch
            .into_iter()
            .map(|(entry, content)| Ok((to_cache(entry.bind_to_load())?, entry.value_of(content))));
        context.0.clone().store(bound.collect()).map(Outcomes).boxed()
    }
}

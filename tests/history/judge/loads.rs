//! Guarantee 1: with nothing to disturb it, a key is loaded once for each expiry.

use std::collections::HashMap;
use std::time::Duration;

use super::TRUST_FOR;
use super::evidence::{Dossier, Evidence};
use crate::record::{Finds, Load, Span, Time};
use crate::subjects::{Item, SUBJECTS, Subject, Tier};

/// The workers only sample for stalls, and one that they miss can cost a reply or date a value
/// early. So one load in this many may be needless, and a few more in a short run.
const LOADS_PER_NEEDLESS: u64 = 100;
const FEW: u64 = 3;
/// A stall this long before a load can have held up its claim.
const CLAIMING: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Count {
    pub all: u64,
    /// Those that followed a good load of their key, with no fault, stall, invalidation, failure or
    /// cancellation since a while before that.
    pub in_peace: u64,
    /// Those of them that began while that load ran, or in the first half of its `ttl`.
    pub needless: u64,
    example: Option<(Load, Load)>,
}

impl Count {
    pub fn excess(&self) -> Option<String> {
        let is_excessive = self.needless > FEW + self.in_peace / LOADS_PER_NEEDLESS;
        is_excessive.then(|| format!("such as {:?}", self.example))
    }
}

impl Evidence<'_> {
    pub fn count_loads(&self) -> Count {
        let mut count = Count::default();
        let stalls: Vec<_> = SUBJECTS.iter().map(|it| self.stalls_that_matter(it)).collect();
        // What is made from another item is also reloaded for that one's failures and stale values,
        // and a key of a batch for what disturbs the others.
        let stands_alone = |item: &Item| item.input().is_none() && !item.subject().is_batch;
        for (item, dossier) in self.items.iter().filter(|(item, _)| stands_alone(item)) {
            let subject = item.subject();
            let stalls = &stalls[usize::from(item.function)];
            let disturbances = self.disturbances(dossier);
            let mut latest = HashMap::new();
            for &load in dossier.loads.iter().filter(|load| !load.is_set) {
                count.all += 1;
                let sharers = (subject.tier == Tier::Local).then_some(load.id.0);
                let Some(last) = latest.insert(sharers, load) else { continue };
                // A late message voids the loads that it finds running.
                let since = Span { began: last.span.began - TRUST_FOR, ended: load.span.began };
                let lately = Span { began: last.span.began - CLAIMING, ..since };
                if disturbances.overlap(since) || stalls.overlap(lately) {
                    continue;
                }
                count.in_peace += 1;
                if load.span.began < last.span.ended + subject.lifetime.ttl / 2 {
                    count.needless += 1;
                    count.example = Some((last, load));
                }
            }
        }
        count
    }

    /// Those that could add up to half a `ttl`, or to a timeout.
    fn stalls_that_matter(&self, subject: &Subject) -> Spans {
        let shortest = (subject.lifetime.ttl / 4).min(self.timeline.redis_timeout / 2);
        let long = self.stalls.iter().filter(|stall| stall.ended.since(stall.began) >= shortest);
        Spans::new(long.copied().collect())
    }

    fn disturbances(&self, dossier: &Dossier) -> Spans {
        let changes = dossier.changes.iter().map(|&(change, ended)| Span {
            ended: if ended == Time::NEVER { change.span.ended } else { ended },
            ..change.span
        });
        let failures = dossier.loads.iter().filter(|load| load.finds == Finds::Error);
        let outages = self.outages.iter().flat_map(|(process, servers)| {
            let death = self.timeline.deaths.get(process).copied().unwrap_or(Time::NEVER);
            servers.values().flatten().map(move |it| Span { ended: it.ended.min(death), ..*it })
        });
        let spans = changes
            .chain(failures.map(|load| load.span))
            .chain(dossier.abandoned.iter().copied())
            .chain(self.timeline.strikes.iter().map(|strike| strike.span))
            .chain(outages);
        Spans::new(spans.collect())
    }
}

/// In the order of their beginnings, each lengthened to the latest end so far.
struct Spans(Vec<Span>);

impl Spans {
    fn new(mut spans: Vec<Span>) -> Self {
        spans.sort_by_key(|span| span.began);
        for index in 1..spans.len() {
            spans[index].ended = spans[index].ended.max(spans[index - 1].ended);
        }
        Self(spans)
    }

    fn overlap(&self, span: Span) -> bool {
        let begun = &self.0[..self.0.partition_point(|it| it.began <= span.ended)];
        begun.last().is_some_and(|last| last.ended >= span.began)
    }
}

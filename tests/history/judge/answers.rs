//! Guarantees 3 to 5, for one answer.

use std::time::Duration;

use super::evidence::Evidence;
use super::{Kind, TRUST_FOR};
use crate::origin::Broken;
use crate::record::{Call, Change, Effect, Finds, Load, Time};
use crate::subjects::{Strategy, Tier};

/// From best to worst.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Right,
    /// Another process's invalidation had returned this long before, and its message was due.
    InTransit(Duration),
    /// The invalidation had returned `Err`, or a failover could have lost it.
    BeforeReplay,
    /// The caller's process could not ask Redis about its copy.
    CutOff,
    Wrong(Kind, String),
}

impl Evidence<'_> {
    pub fn verdict(&self, call: &Call) -> Verdict {
        let unknown = || Verdict::Wrong(Kind::WrongValue, "no load of this key gave that".into());
        let made_it = |load: &&Load| load.item == call.item && load.answer() == call.answer;
        match call.answer {
            Ok(Some(row)) => {
                let load = self.loads.get(&row.load).filter(made_it);
                load.map_or_else(unknown, |load| self.verdict_on(call, load))
            }
            // `None` does not say which load gave it, so the kindest reading counts.
            Ok(None) => {
                let mut best = None;
                for load in self.items[&call.item].loads_before(call.span.ended, Finds::Nothing) {
                    match self.verdict_on(call, load) {
                        Verdict::Right => return Verdict::Right,
                        Verdict::Wrong(..) if best.is_some() => {}
                        verdict => best = best.into_iter().chain([verdict]).min(),
                    }
                }
                best.unwrap_or_else(unknown)
            }
            Err(Broken(id)) => match self.loads.get(&id).filter(made_it) {
                Some(load) if load.span.overlaps(call.span) => Verdict::Right,
                load => Verdict::Wrong(Kind::Failed, format!("the error is that of {load:?}")),
            },
        }
    }

    fn verdict_on(&self, call: &Call, load: &Load) -> Verdict {
        let grace = self.grace(call, load);
        let limit = call.item.subject().lifetime.ttl.saturating_add(grace);
        let age = call.span.began.since(load.span.ended);
        if age > limit {
            return Verdict::Wrong(Kind::TooOld, format!("{age:?} old, not {limit:?}: {load:?}"));
        }

        let changes = &self.items[&call.item].changes;
        let up_to = |revision| changes.partition_point(|(change, _)| change.revision <= revision);
        let unseen = changes.get(up_to(load.revision)..up_to(call.revision)).unwrap_or_default();
        let mut worst = Verdict::Right;
        for (change, lasting) in unseen {
            // A `set` takes effect at any time before its return.
            if !load.is_set || load.span.ended < change.span.began {
                worst = worst.max(self.verdict_after(call, load, grace, change, *lasting));
            }
            if matches!(worst, Verdict::Wrong(..)) {
                break;
            }
        }
        worst
    }

    /// How long past its freshness the value may answer this call.
    fn grace(&self, call: &Call, load: &Load) -> Duration {
        let subject = call.item.subject();
        if load.finds == Finds::Nothing {
            return Duration::ZERO;
        }
        if subject.strategy == Strategy::NeverExpire {
            return Duration::MAX;
        }
        if call.called_fresh {
            return Duration::ZERO;
        }
        let mut failures = self.items[&call.item].loads_before(call.span.ended, Finds::Error);
        let stands_in = failures.any(|it| it.id.0 == call.process && it.span.overlaps(call.span));
        let if_error = if stands_in { subject.lifetime.stale_if_error } else { Duration::ZERO };
        subject.lifetime.max_stale.max(if_error)
    }

    /// Judges a value whose load began before `change`, which Redis has from `lasting` on.
    fn verdict_after(
        &self,
        call: &Call,
        load: &Load,
        grace: Duration,
        change: &Change,
        lasting: Time,
    ) -> Verdict {
        let (kind, grace) = match change.effect {
            Effect::Drop => (Kind::Invalidated, Duration::ZERO),
            Effect::Expire => (Kind::Expired, grace),
        };
        let began = call.span.began - grace;
        if began <= change.span.ended {
            return Verdict::Right;
        }
        let wrong = || Verdict::Wrong(kind, format!("{load:?}\n      {change:?} from {lasting:?}"));
        let is_own = call.process == change.process;
        if began <= lasting {
            // A replayed `expire` starts the stale time in Redis only when it arrives.
            return if is_own && grace.is_zero() { wrong() } else { Verdict::BeforeReplay };
        }
        if is_own || call.item.subject().tier == Tier::Redis {
            return wrong();
        }
        if began <= lasting + TRUST_FOR {
            return Verdict::InTransit(began.since(lasting));
        }
        let has_timed_out = call.span.ended.since(call.span.began) >= self.timeline.redis_timeout;
        if has_timed_out || self.is_cut_off(call.process, call.span) {
            return Verdict::CutOff;
        }
        wrong()
    }
}

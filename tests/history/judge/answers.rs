//! Guarantees 3 to 5 and 10, for one answer.

use std::time::Duration;

use super::evidence::Evidence;
use super::{Kind, TRUST_FOR};
use crate::origin::Broken;
use crate::record::{Call, Change, Effect, Finds, Load, Scope, Time};
use crate::subjects::{Strategy, Tags, Tier};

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

/// A call's answer, or a value that went into it.
#[derive(Clone, Copy)]
struct Ingredient<'a> {
    /// The outermost call.
    call: &'a Call,
    /// The call that got this one, if that was a load's.
    input: Option<&'a Call>,
    /// Whether it, or a value on the way from it to the answer, can have been a copy in a process.
    has_copies: bool,
}

impl Evidence<'_> {
    pub fn verdict(&self, call: &Call) -> Verdict {
        let Err(Broken(id)) = call.answer else {
            let has_copies = call.item.subject().tier != Tier::Redis;
            return self.verdict_on_value(Ingredient { call, input: None, has_copies });
        };
        // A batch fails with the run of any of its keys.
        let is_of_batch =
            |load: &Load| call.item.subject().is_batch && load.item.function == call.item.function;
        match self.loads.get(&id).filter(|load| made(load, call) || is_of_batch(load)) {
            Some(load) if load.span.overlaps(call.span) => Verdict::Right,
            load => Verdict::Wrong(Kind::Failed, format!("the error is that of {load:?}")),
        }
    }

    fn verdict_on_value(&self, ingredient: Ingredient<'_>) -> Verdict {
        let got = ingredient.input.unwrap_or(ingredient.call);
        let unknown = || Verdict::Wrong(Kind::WrongValue, "no load of this key gave that".into());
        if let Ok(Some(row)) = got.answer {
            let load = self.loads.get(&row.load).filter(|load| made(load, got));
            return load.map_or_else(unknown, |load| self.verdict_on(ingredient, load));
        }
        // `None` does not say which load gave it, so the kindest reading counts.
        let mut best = None;
        for load in self.items[&got.item].loads_before(got.span.ended, Finds::Nothing) {
            match self.verdict_on(ingredient, load) {
                Verdict::Right => return Verdict::Right,
                Verdict::Wrong(..) if best.is_some() => {}
                verdict => best = best.into_iter().chain([verdict]).min(),
            }
        }
        best.unwrap_or_else(unknown)
    }

    fn verdict_on(&self, ingredient: Ingredient<'_>, load: &Load) -> Verdict {
        let Ingredient { call, input, has_copies } = ingredient;
        // Time does not pass upwards, and an input's own call is judged by itself.
        let grace = if input.is_some() { Duration::ZERO } else { self.grace(call, load) };
        let limit = load.item.subject().lifetime.ttl.saturating_add(grace);
        let age = call.span.began.since(load.span.ended);
        if input.is_none() && age > limit {
            return Verdict::Wrong(Kind::TooOld, format!("{age:?} old, not {limit:?}: {load:?}"));
        }

        let changes = &self.items[&load.item].changes;
        let up_to = |revision| changes.partition_point(|(change, _)| change.revision <= revision);
        let unseen = changes.get(up_to(load.revision)..up_to(call.revision)).unwrap_or_default();
        let mut worst = Verdict::Right;
        for (change, lasting) in unseen.iter().filter(|(change, _)| concerns(change, load, input)) {
            worst = worst.max(self.verdict_after(ingredient, load, grace, change, *lasting));
            if matches!(worst, Verdict::Wrong(..)) {
                return worst;
            }
        }
        let input = self.inputs.get(&load.id).filter(|input| input.answer.is_ok());
        input
            .map_or(Verdict::Right, |input| {
                let has_copies = has_copies || input.item.subject().tier != Tier::Redis;
                self.verdict_on_value(Ingredient { call, input: Some(input), has_copies })
            })
            .max(worst)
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
        Ingredient { call, input, has_copies }: Ingredient<'_>,
        load: &Load,
        grace: Duration,
        change: &Change,
        lasting: Time,
    ) -> Verdict {
        let (kind, grace) = match change.effect {
            _ if input.is_some() => (Kind::InvalidatedInput, Duration::ZERO),
            Effect::Drop => (Kind::Invalidated, Duration::ZERO),
            Effect::Expire => (Kind::Expired, grace),
        };
        let began = call.span.began - grace;
        if began <= change.span.ended {
            return Verdict::Right;
        }
        let wrong = || {
            Verdict::Wrong(
                kind,
                format!("{load:?}\n      used in {input:?}\n      {change:?} from {lasting:?}"),
            )
        };
        let is_own = call.process == change.process;
        if began <= lasting {
            // A replayed `expire` starts the stale time in Redis only when it arrives.
            return if is_own && grace.is_zero() { wrong() } else { Verdict::BeforeReplay };
        }
        if is_own || !has_copies {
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

fn made(load: &Load, call: &Call) -> bool {
    load.item == call.item && load.answer() == call.answer
}

/// Whether `change`, which is later than `load`, outdates its value as `input` used it, if one did.
fn concerns(change: &Change, load: &Load, input: Option<&Call>) -> bool {
    let carries = match (change.scope, load.item.subject().tags) {
        (Scope::Tag(tag), Tags::OfValue) => {
            matches!(load.answer(), Ok(Some(it)) if it.tag() == tag)
        }
        _ => true,
    };
    // A `set` takes effect at any time before its return.
    let is_earlier = !load.is_set || load.span.ended < change.span.began;
    // What is made from a value after its `expire` is a makeshift, with a lifetime of its own.
    let is_makeshift = change.effect == Effect::Expire
        && input.is_some_and(|input| input.span.ended >= change.span.began);
    carries && is_earlier && !is_makeshift
}

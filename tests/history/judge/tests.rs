//! The judge on made-up histories: each bound, from both sides.

use std::time::Duration;

use super::{Kind, Strike, Timeline, judge};
use crate::deployment::Form;
use crate::faults::{Excuse, Fault};
use crate::origin::{LoadId, Revision};
use crate::record::{Call, Change, Effect, Fact, Finds, Load, Process, Receipt, Scope, Span, Time};
use crate::subjects::{Item, SUBJECTS};

const WRITER: Process = Process(0);
const OTHER: Process = Process(1);

fn span(began: u64, ended: u64) -> Span {
    let at = |millis| Time(0) + Duration::from_secs(100) + Duration::from_millis(millis);
    Span { began: at(began), ended: at(ended) }
}

/// A history of one key, whose first load ends at 10 ms.
struct Story {
    timeline: Timeline,
    facts: Vec<Fact>,
    load: Load,
}

impl Story {
    fn of(module: &str, finds: Finds) -> Self {
        let function = SUBJECTS.iter().position(|it| it.name.starts_with(module)).unwrap();
        let item = Item { function: function.try_into().unwrap(), key: 0 };
        let (id, revision) = (LoadId(OTHER, 0), Revision(0));
        let load = Load { id, item, revision, span: span(0, 10), finds, is_set: false };
        let timeline = Timeline::new(Form::Single, Duration::from_millis(250));
        Self { timeline, facts: Vec::new(), load }.loaded(0, 0, finds)
    }

    fn loaded(mut self, number: u32, at: u64, finds: Finds) -> Self {
        let load = Load { id: LoadId(OTHER, number), span: span(at, at + 10), finds, ..self.load };
        self.facts.extend([Fact::LoadBegan(load), Fact::LoadEnded(load.id, load.span.ended)]);
        self
    }

    /// The change returns at 100 ms.
    fn changed(mut self, scope: fn(Item) -> Scope, effect: Effect, receipt: Receipt) -> Self {
        let (scope, revision, span) = (scope(self.load.item), Revision(1), span(90, 100));
        let change = Change { process: WRITER, scope, effect, revision, span, receipt };
        self.facts.push(Fact::Changed(change));
        self
    }

    fn invalidated(module: &str) -> Self {
        Self::of(module, Finds::Row).changed(Scope::Item, Effect::Drop, Receipt::Taken)
    }

    fn struck(mut self, excuse: Excuse, began: u64, ended: u64) -> Self {
        let span = span(began, ended);
        self.timeline.strikes.push(Strike { fault: Fault::Freeze, excuse, span });
        self
    }

    fn call(&self, process: Process, at: u64) -> Call {
        let (item, answer) = (self.load.item, self.load.answer());
        Call {
            process,
            item,
            span: span(at, at),
            revision: Revision(1),
            answer,
            called_fresh: false,
        }
    }

    fn violations(&self, calls: impl IntoIterator<Item = Call>) -> Vec<Kind> {
        judge(&self.timeline, self.facts.clone(), calls).violations.into_keys().collect()
    }

    /// The first load's answer is right for a call at `last`, and wrong a millisecond later.
    #[track_caller]
    fn allows_until(&self, process: Process, last: u64, then: Kind) {
        assert_eq!(self.violations([self.call(process, last)]), []);
        assert_eq!(self.violations([self.call(process, last + 1)]), [then]);
    }
}

#[test]
fn an_invalidation_binds_at_once_or_after_the_transit() {
    for finds in [Finds::Row, Finds::Nothing] {
        for scope in [Scope::Item, |_| Scope::Tag(0), |it: Item| Scope::Function(it.function)] {
            let story = Story::of("mutex_both", finds).changed(scope, Effect::Drop, Receipt::Taken);
            story.allows_until(WRITER, 100, Kind::Invalidated);
            story.allows_until(OTHER, 2_100, Kind::Invalidated);
        }
    }
    Story::invalidated("mutex_redis").allows_until(OTHER, 100, Kind::Invalidated);
}

#[test]
fn an_outage_excuses_only_the_copies_of_who_is_cut_off() {
    let cut_off = |module, who| Story::invalidated(module).struck(Excuse::CutOff(who), 50, 5_000);
    cut_off("mutex_both", OTHER).allows_until(OTHER, 5_000, Kind::Invalidated);
    cut_off("mutex_both", WRITER).allows_until(OTHER, 2_100, Kind::Invalidated);
    cut_off("mutex_both", WRITER).allows_until(WRITER, 100, Kind::Invalidated);
    cut_off("mutex_redis", OTHER).allows_until(OTHER, 100, Kind::Invalidated);
    let outage = Story::of("brief_mutex_local", Finds::Row).struck(Excuse::Outage, 50, 5_000);
    outage.allows_until(OTHER, 210, Kind::TooOld);
}

#[test]
fn a_failover_or_an_error_excuses_only_others_until_the_replay() {
    let failover = |began| Story::invalidated("mutex_redis").struck(Excuse::Failover, began, 900);
    failover(50).allows_until(OTHER, 900, Kind::Invalidated);
    failover(50).allows_until(WRITER, 100, Kind::Invalidated);
    failover(101).allows_until(OTHER, 100, Kind::Invalidated);

    let mut owed =
        Story::of("mutex_redis", Finds::Row).changed(Scope::Item, Effect::Drop, Receipt::Owed);
    owed.facts.extend([95, 700].map(|at| Fact::Drained(WRITER, span(at, at).began)));
    owed.allows_until(OTHER, 700, Kind::Invalidated);
    owed.allows_until(WRITER, 100, Kind::Invalidated);
}

#[test]
fn a_demotion_excuses_lost_writes_until_the_replay_and_later_ones_for_two_seconds() {
    let demoted = |module, at| {
        Story::invalidated(module).struck(Excuse::Demotion(span(at, at).began), 20, 9_000)
    };
    demoted("mutex_redis", 95).allows_until(OTHER, 9_000, Kind::Invalidated);
    demoted("mutex_redis", 50).allows_until(OTHER, 2_050, Kind::Invalidated);
    demoted("mutex_redis", 50).allows_until(WRITER, 100, Kind::Invalidated);
    demoted("mutex_both", 50).allows_until(OTHER, 4_050, Kind::Invalidated);
}

#[test]
fn a_shutdown_delivers_what_is_owed_or_is_a_violation() {
    let shut_down = |undelivered| {
        let mut story =
            Story::of("mutex_redis", Finds::Row).changed(Scope::Item, Effect::Drop, Receipt::Owed);
        story.facts.push(Fact::ShutDown(WRITER, undelivered, span(700, 700).began));
        story
    };
    shut_down(0).allows_until(OTHER, 700, Kind::Invalidated);
    assert_eq!(shut_down(1).violations([]), [Kind::Undelivered]);
}

#[test]
fn age_is_bounded_by_the_options_that_apply() {
    let story = || Story::of("brief_logical_both", Finds::Row);
    story().allows_until(OTHER, 810, Kind::TooOld);
    story().loaded(1, 1_405, Finds::Error).allows_until(OTHER, 1_410, Kind::TooOld);
    Story::of("brief_logical_both", Finds::Nothing).allows_until(OTHER, 510, Kind::TooOld);
    let peek = Call { called_fresh: true, ..story().call(OTHER, 511) };
    assert_eq!(story().violations([peek]), [Kind::TooOld]);
    let expired =
        Story::of("logical_both", Finds::Row).changed(Scope::Item, Effect::Expire, Receipt::Taken);
    expired.allows_until(WRITER, 400, Kind::Expired);
}

#[test]
fn another_keys_value_an_old_error_and_a_stampede_are_violations() {
    let story = Story::of("mutex_both", Finds::Row);
    let stray = Call { item: Item { key: 1, ..story.load.item }, ..story.call(OTHER, 20) };
    assert_eq!(story.violations([stray]), [Kind::WrongValue]);
    Story::of("mutex_both", Finds::Error).allows_until(OTHER, 10, Kind::Failed);
    let mut stampede = (1..9).fold(story, |story, number| story.loaded(number, 5, Finds::Row));
    assert_eq!(stampede.violations([]), [Kind::NeedlessLoads]);
    stampede.facts.push(Fact::Stalled(span(1, 200)));
    assert_eq!(stampede.violations([]), []);
}

#[test]
fn an_input_binds_like_its_weakest_tier_at_any_depth() {
    let built_on = |mut story: Story, module: &str| {
        let outer = Story::of(module, Finds::Row).load;
        let outer = Load { id: LoadId(OTHER, story.load.id.1 + 1), span: span(20, 30), ..outer };
        story.facts.extend([
            Fact::LoadBegan(outer),
            Fact::Used(outer.id, story.call(OTHER, 25)),
            Fact::LoadEnded(outer.id, outer.span.ended),
        ]);
        Story { load: outer, ..story }
    };
    let at = |story: &Story, process, at| story.violations([story.call(process, at)]);

    let remote =
        built_on(built_on(Story::invalidated("mutex_redis"), "nested_redis"), "deep_redis");
    assert_eq!(
        (at(&remote, OTHER, 100), at(&remote, OTHER, 101)),
        (vec![], vec![Kind::InvalidatedInput])
    );

    let copied = built_on(Story::invalidated("late_local"), "nested_late");
    assert_eq!(at(&copied, WRITER, 101), [Kind::InvalidatedInput]);
    assert_eq!(
        (at(&copied, OTHER, 2100), at(&copied, OTHER, 2101)),
        (vec![], vec![Kind::InvalidatedInput])
    );
}

#[test]
fn a_tag_from_the_value_binds_only_the_values_that_carry_it() {
    let tagged =
        |scope| Story::of("late_both", Finds::Row).changed(scope, Effect::Drop, Receipt::Taken);
    let (own, other) = (tagged(|_| Scope::Tag(0)), tagged(|_| Scope::Tag(1)));
    assert_eq!(own.violations([own.call(WRITER, 101)]), [Kind::Invalidated]);
    assert_eq!(other.violations([other.call(WRITER, 101)]), []);
}

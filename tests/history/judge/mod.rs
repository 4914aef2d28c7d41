//! Judges a history: a pure function of what the conductor did and the workers wrote down.

mod answers;
mod evidence;
mod loads;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use self::answers::Verdict;
use self::evidence::Evidence;
use crate::deployment::Form;
use crate::faults::{Excuse, Fault};
use crate::record::{Call, Fact, Process, Span, Time};

/// How long after an invalidation another process that can reach Redis may still serve its copy.
pub const TRUST_FOR: Duration = Duration::from_secs(2);
/// How long a process may take to notice that its master has become a replica.
const NOTICE_WITHIN: Duration = Duration::from_secs(2);
const EXAMPLES: usize = 3;

/// What the conductor did.
pub struct Timeline {
    pub redis_timeout: Duration,
    /// How many servers a process can turn to: two with a backup, and else one.
    pub servers: usize,
    pub strikes: Vec<Strike>,
    pub deaths: HashMap<Process, Time>,
}

/// A fault, from just before it until every worker has reached Redis and replayed what it owed.
#[derive(Clone, Copy, Debug)]
pub struct Strike {
    pub fault: Fault,
    pub excuse: Excuse,
    pub span: Span,
}

impl Timeline {
    pub fn new(form: Form, redis_timeout: Duration) -> Self {
        let servers = if form == Form::Backup { 2 } else { 1 };
        Self { redis_timeout, servers, strikes: Vec::new(), deaths: HashMap::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// No load of the key gave this answer.
    WrongValue,
    TooOld,
    Invalidated,
    /// It was made from a value that has been invalidated.
    InvalidatedInput,
    /// It was served as fresh after `expire`, or for longer than a stale value may be.
    Expired,
    NeedlessLoads,
    /// A call hung, panicked, or got an error that no load beside it made.
    Failed,
    NoExpiry,
    /// `shutdown` gave up on invalidations, although Redis returned within its grace.
    Undelivered,
}

#[derive(Default)]
pub struct Report {
    pub calls: u64,
    pub changes: u64,
    pub faults: BTreeMap<Fault, usize>,
    /// How many there are of each kind, and the first few.
    pub violations: BTreeMap<Kind, (u64, Vec<String>)>,
    /// Those of the calls that were made from another function's answer.
    pub nested: u64,
    owed_changes: u64,
    loads: loads::Count,
    /// Answers that an invalidation had outdated, and that were allowed.
    in_transit: u64,
    before_replay: u64,
    cut_off: u64,
    /// The longest after an invalidation's return that one of `in_transit` began.
    longest_transit: Duration,
}

pub fn judge(
    timeline: &Timeline,
    facts: impl IntoIterator<Item = Fact>,
    calls: impl IntoIterator<Item = Call>,
) -> Report {
    let mut report = Report::default();
    let evidence = Evidence::gather(timeline, facts, &mut report);
    for strike in &timeline.strikes {
        *report.faults.entry(strike.fault).or_default() += 1;
    }
    for call in calls {
        report.calls += 1;
        report.nested += u64::from(call.item.input().is_some());
        match evidence.verdict(&call) {
            Verdict::Right => {}
            Verdict::InTransit(lag) => {
                report.in_transit += 1;
                report.longest_transit = report.longest_transit.max(lag);
            }
            Verdict::BeforeReplay => report.before_replay += 1,
            Verdict::CutOff => report.cut_off += 1,
            Verdict::Wrong(kind, why) => report.note(kind, || {
                let has_begun = |span: &Span| span.began <= call.span.ended;
                let strike = timeline.strikes.iter().rfind(|it| has_begun(&it.span));
                let outages = evidence.outages.get(&call.process).into_iter().flatten();
                let outages: Vec<_> =
                    outages.filter_map(|(_, all)| all.iter().rfind(|it| has_begun(it))).collect();
                let name = call.item.subject().name;
                format!(
                    "{name}: {call:?}\n      {why}\n      after {strike:?}, outages {outages:?}"
                )
            }),
        }
    }
    report.loads = evidence.count_loads();
    if let Some(excess) = report.loads.excess() {
        report.note(Kind::NeedlessLoads, || excess);
    }
    report
}

impl Report {
    /// `keyspace` is a database's line of `INFO`: `keys=3,expires=3,...`.
    pub fn check_expiries(&mut self, keyspace: &str) {
        let mut counts = keyspace.split(',').map(|pair| pair.split('=').nth(1));
        if counts.next().flatten() != counts.next().flatten() {
            self.note(Kind::NoExpiry, || keyspace.to_owned());
        }
    }

    fn note(&mut self, kind: Kind, example: impl FnOnce() -> String) {
        let (count, examples) = self.violations.entry(kind).or_default();
        *count += 1;
        if examples.len() < EXAMPLES {
            examples.push(example());
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            calls, nested, changes, owed_changes, in_transit, before_replay, cut_off, ..
        } = self;
        let loads::Count { all, in_peace, needless, .. } = self.loads;
        writeln!(
            out,
            "{calls} calls ({nested} nested), {changes} invalidations ({owed_changes} left to replay)"
        )?;
        writeln!(out, "  {} faults: {:?}", self.faults.values().sum::<usize>(), self.faults)?;
        writeln!(
            out,
            "  {all} loads; {needless} needless of {in_peace} with nothing to disturb them"
        )?;
        writeln!(
            out,
            "  old answers within the limits: {in_transit} in transit (at most {:?}), \
             {before_replay} before a replay, {cut_off} while cut off",
            self.longest_transit
        )?;
        for (kind, (count, examples)) in &self.violations {
            writeln!(out, "  VIOLATION {kind:?}, {count} times:\n    {}", examples.join("\n    "))?;
        }
        Ok(())
    }
}

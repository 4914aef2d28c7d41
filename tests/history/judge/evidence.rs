//! The facts of a history, arranged for looking up.

use std::collections::HashMap;

use super::{Kind, NOTICE_WITHIN, Report, Timeline};
use crate::faults::Excuse;
use crate::origin::LoadId;
use crate::record::{Call, Change, Fact, Finds, Load, Process, Receipt, Scope, Span, Time};
use crate::subjects::Item;

pub struct Evidence<'a> {
    pub timeline: &'a Timeline,
    /// Without those that were dropped.
    pub loads: HashMap<LoadId, Load>,
    /// The call that a load made.
    pub inputs: HashMap<LoadId, Call>,
    pub items: HashMap<Item, Dossier>,
    /// The outages that each process logged, by server.
    pub outages: HashMap<Process, HashMap<String, Vec<Span>>>,
    pub stalls: Vec<Span>,
}

/// All that concerns one item.
#[derive(Default)]
pub struct Dossier {
    /// In the order of their beginnings.
    pub loads: Vec<Load>,
    /// In the order of their revisions, each with the time from which Redis has it for good.
    pub changes: Vec<(Change, Time)>,
    /// Loads that were dropped, and calls that were.
    pub abandoned: Vec<Span>,
}

impl<'a> Evidence<'a> {
    pub fn gather(
        timeline: &'a Timeline,
        facts: impl IntoIterator<Item = Fact>,
        report: &mut Report,
    ) -> Self {
        let items = Item::all().map(|item| (item, Dossier::default())).collect();
        let (loads, inputs, outages, stalls) = Default::default();
        let mut evidence = Self { timeline, loads, inputs, items, outages, stalls };
        let (mut changes, mut drains) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for fact in facts {
            match fact {
                Fact::LoadBegan(mut load) => {
                    load.span.ended = *timeline.deaths.get(&load.id.0).unwrap_or(&Time::NEVER);
                    evidence.loads.insert(load.id, load);
                }
                Fact::LoadEnded(id, at) => evidence.loads.get_mut(&id).unwrap().span.ended = at,
                Fact::LoadDropped(id, ended) => {
                    let Load { item, span, .. } = evidence.loads.remove(&id).unwrap();
                    evidence.dossier(item).abandoned.push(Span { ended, ..span });
                }
                Fact::Used(id, call) => _ = evidence.inputs.insert(id, call),
                Fact::Changed(change) => changes.push(change),
                Fact::Abandoned(item, span) => evidence.dossier(item).abandoned.push(span),
                Fact::Stalled(span) => evidence.stalls.push(span),
                Fact::Drained(process, at) | Fact::ShutDown(process, 0, at) => {
                    drains.entry(process).or_default().push(at);
                }
                Fact::ShutDown(process, count, at) => {
                    report.note(Kind::Undelivered, || format!("{process:?}: {count} at {at:?}"));
                }
                Fact::Lost(process, server, at) => {
                    // The silence began before it was noticed.
                    let span = Span { began: at - timeline.redis_timeout, ended: Time::NEVER };
                    evidence.outages_of(process, server).push(span);
                }
                Fact::Regained(process, server, at) => {
                    evidence.outages_of(process, server).last_mut().unwrap().ended = at;
                }
                Fact::Failed(process, how) => {
                    report.note(Kind::Failed, || format!("{process:?}: {how}"));
                }
            }
        }

        changes.sort_by_key(|change| change.revision);
        for change in changes {
            report.changes += 1;
            report.owed_changes += u64::from(change.receipt == Receipt::Owed);
            let drains = drains.get(&change.process).map_or(&[][..], Vec::as_slice);
            let lasting = lasting_from(&change, drains, timeline);
            for item in covered(change.scope) {
                evidence.dossier(item).changes.push((change, lasting));
            }
        }
        let mut loads: Vec<_> = evidence.loads.values().copied().collect();
        loads.sort_by_key(|load| load.span.began);
        for load in loads {
            evidence.dossier(load.item).loads.push(load);
        }
        evidence
    }

    /// Whether the process could reach no server at some time in `span`.
    pub fn is_cut_off(&self, process: Process, span: Span) -> bool {
        let planned = self.timeline.strikes.iter().any(|strike| {
            let concerned = match strike.excuse {
                Excuse::Nothing => false,
                Excuse::CutOff(victim) => victim == process,
                Excuse::Outage | Excuse::Failover => true,
                Excuse::Demotion(at) => {
                    span.overlaps(Span { began: at, ended: at + NOTICE_WITHIN })
                }
            };
            concerned && strike.span.overlaps(span)
        });
        let servers = self.outages.get(&process).into_iter().flat_map(HashMap::values);
        let lost = servers.filter(|outages| outages.iter().any(|outage| outage.overlaps(span)));
        planned || lost.count() == self.timeline.servers
    }

    fn dossier(&mut self, item: Item) -> &mut Dossier {
        self.items.get_mut(&item).unwrap()
    }

    fn outages_of(&mut self, process: Process, server: String) -> &mut Vec<Span> {
        self.outages.entry(process).or_default().entry(server).or_default()
    }
}

impl Dossier {
    /// The loads that found this and began by `time`, the latest first.
    pub fn loads_before(&self, time: Time, finds: Finds) -> impl Iterator<Item = &Load> {
        let count = self.loads.partition_point(|load| load.span.began <= time);
        self.loads[..count].iter().rev().filter(move |load| load.finds == finds)
    }
}

/// When Redis had a change for good: at its return or else its replay, or after the failover that
/// could lose it. Never, if its process died with it.
fn lasting_from(change: &Change, drains: &[Time], timeline: &Timeline) -> Time {
    let taken = match change.receipt {
        Receipt::Taken => change.span.ended,
        Receipt::Owed => {
            let next = drains.partition_point(|&drained| drained < change.span.ended);
            drains.get(next).copied().unwrap_or(Time::NEVER)
        }
    };
    let sending = Span { ended: taken, ..change.span };
    let strikes = timeline.strikes.iter().filter(|strike| strike.span.overlaps(sending));
    let ends = strikes.filter_map(|strike| match strike.excuse {
        Excuse::Nothing | Excuse::CutOff(_) | Excuse::Outage => None,
        // Only the new master can have taken it, but a process may still be reading the old one.
        Excuse::Demotion(at) if at < sending.began => Some(at + NOTICE_WITHIN),
        Excuse::Failover | Excuse::Demotion(_) => Some(strike.span.ended),
    });
    ends.fold(taken, Time::max)
}

fn covered(scope: Scope) -> Vec<Item> {
    match scope {
        Scope::Item(item) => vec![item],
        Scope::Tag(tag) => Item::all().filter(|item| item.may_carry(tag)).collect(),
        Scope::Function(function) => Item::all().filter(|item| item.function == function).collect(),
    }
}

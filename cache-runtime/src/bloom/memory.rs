//! Filters in memory, for a process without Redis and for an in-memory fleet.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{Bits, Build, Built, FilterStore, Fingerprint, JOURNAL_LIMIT, Presence};
use crate::store::{InMemory, Pending};

#[derive(Default)]
pub(super) struct MemoryFilters(Mutex<HashMap<String, Filter>>);

#[derive(Default)]
struct Filter {
    /// With the number of their build.
    installed: Option<(u64, Bits)>,
    /// With the number of the build that opened it.
    journal: Option<(u64, Vec<Fingerprint>)>,
    last_build: u64,
}

impl InMemory<MemoryFilters> {
    fn with<'a, T: Send + 'a>(
        &'a self,
        function: &'a str,
        act: impl FnOnce(&mut Filter) -> T + Send + 'a,
    ) -> Pending<'a, T> {
        self.ask(move |filters| act(filters.0.lock().entry(function.to_owned()).or_default()))
    }
}

impl FilterStore for InMemory<MemoryFilters> {
    fn check<'a>(&'a self, function: &'a str, key: Fingerprint) -> Pending<'a, Presence> {
        self.with(function, move |filter| match &filter.installed {
            Some((_, bits)) if bits.contains(key) => Presence::Possible,
            Some(_) => Presence::Absent,
            None => Presence::Unbuilt,
        })
    }

    fn add<'a>(&'a self, function: &'a str, key: Fingerprint) -> Pending<'a, ()> {
        self.with(function, move |filter| {
            if let Some((_, bits)) = &mut filter.installed {
                bits.add(key);
            }
            filter.journal.take_if(|(_, keys)| keys.len() >= JOURNAL_LIMIT);
            if let Some((_, keys)) = &mut filter.journal {
                keys.push(key);
            }
        })
    }

    fn remove<'a>(&'a self, function: &'a str) -> Pending<'a, ()> {
        self.with(function, |filter| (filter.installed, filter.journal) = (None, None))
    }

    fn begin<'a>(&'a self, function: &'a str) -> Pending<'a, Build> {
        self.with(function, |filter| {
            filter.last_build += 1;
            let number = filter.last_build;
            let (_, keys) = filter.journal.get_or_insert((number, Vec::new()));
            Build { number, journal_start: keys.len() }
        })
    }

    fn install<'a>(
        &'a self,
        function: &'a str,
        build: Build,
        mut bits: Bits,
    ) -> Pending<'a, Built> {
        self.with(function, move |filter| {
            if filter.installed.as_ref().is_some_and(|(number, _)| *number >= build.number) {
                return Built::Installed;
            }
            let journal = filter.journal.as_ref().filter(|(opened, _)| *opened <= build.number);
            let Some((_, keys)) = journal else { return Built::Interrupted };
            keys[build.journal_start..].iter().for_each(|&key| bits.add(key));
            filter.installed = Some((build.number, bits));
            filter.journal.take_if(|_| build.number == filter.last_build);
            Built::Installed
        })
    }
}

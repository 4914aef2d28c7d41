//! Filters in memory, for a process without Redis and for an in-memory fleet.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{Bits, Build, FilterStore, Fingerprint, JOURNAL_LIMIT, Presence, Ticket};
use crate::store::Reply;

#[derive(Default)]
pub(crate) struct MemoryFilters(Mutex<HashMap<String, Filter>>);

#[derive(Default)]
struct Filter {
    /// With the ticket of their build.
    installed: Option<(u64, Bits)>,
    /// With the ticket that opened it.
    journal: Option<(u64, Vec<Fingerprint>)>,
    last_ticket: u64,
}

impl MemoryFilters {
    fn with<'a, T: Send + 'a>(
        &'a self,
        function: &'a str,
        act: impl FnOnce(&mut Filter) -> T + Send + 'a,
    ) -> Reply<'a, T> {
        Box::pin(async move { Ok(act(self.0.lock().entry(function.to_owned()).or_default())) })
    }
}

impl FilterStore for MemoryFilters {
    fn check<'a>(&'a self, function: &'a str, key: Fingerprint) -> Reply<'a, Presence> {
        self.with(function, move |filter| match &filter.installed {
            Some((_, bits)) if bits.contains(key) => Presence::Possible,
            Some(_) => Presence::Absent,
            None => Presence::Unbuilt,
        })
    }

    fn add<'a>(&'a self, function: &'a str, key: Fingerprint) -> Reply<'a, ()> {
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

    fn remove<'a>(&'a self, function: &'a str) -> Reply<'a, ()> {
        self.with(function, |filter| (filter.installed, filter.journal) = (None, None))
    }

    fn begin<'a>(&'a self, function: &'a str) -> Reply<'a, Ticket> {
        self.with(function, |filter| {
            filter.last_ticket += 1;
            let number = filter.last_ticket;
            let (_, keys) = filter.journal.get_or_insert((number, Vec::new()));
            Ticket { number, journal_start: keys.len() }
        })
    }

    fn install<'a>(
        &'a self,
        function: &'a str,
        ticket: Ticket,
        mut bits: Bits,
    ) -> Reply<'a, Build> {
        self.with(function, move |filter| {
            if filter.installed.as_ref().is_some_and(|(number, _)| *number >= ticket.number) {
                return Build::Installed;
            }
            let journal = filter.journal.as_ref().filter(|(opened, _)| *opened <= ticket.number);
            let Some((_, keys)) = journal else { return Build::Interrupted };
            keys[ticket.journal_start..].iter().for_each(|&key| bits.add(key));
            filter.installed = Some((ticket.number, bits));
            filter.journal.take_if(|_| ticket.number == filter.last_ticket);
            Build::Installed
        })
    }
}

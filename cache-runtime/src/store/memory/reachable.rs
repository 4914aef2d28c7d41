//! Makes an in-memory fleet's side stores fail for a member that is cut off.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use crate::error::RedisFault;
use crate::store::filter::{Bits, Build, FilterStore, Fingerprint, Presence, Ticket};
use crate::store::hot::{Count, CountStore, Window};
use crate::store::rate::{BucketId, Charge, RateStore};
use crate::store::{Entries, Reply};

pub(super) struct Reachable<S: ?Sized> {
    pub(super) store: Arc<S>,
    pub(super) through: Arc<dyn Entries>,
}

impl<S: ?Sized> Reachable<S> {
    fn ask<'a, T: Send + 'a>(&'a self, ask: impl FnOnce(&'a S) -> Reply<'a, T>) -> Reply<'a, T> {
        if self.through.is_up() { ask(&self.store) } else { Box::pin(ready(Err(RedisFault::Down))) }
    }
}

impl RateStore for Reachable<dyn RateStore> {
    fn charge(&self, id: BucketId, charge: Charge) -> Reply<'_, Duration> {
        self.ask(|store| store.charge(id, charge))
    }

    fn attend(&self, id: BucketId, process: u64) -> Reply<'_, u32> {
        self.ask(|store| store.attend(id, process))
    }
}

impl FilterStore for Reachable<dyn FilterStore> {
    fn check<'a>(&'a self, function: &'a str, key: Fingerprint) -> Reply<'a, Presence> {
        self.ask(|store| store.check(function, key))
    }

    fn add<'a>(&'a self, function: &'a str, key: Fingerprint) -> Reply<'a, ()> {
        self.ask(|store| store.add(function, key))
    }

    fn remove<'a>(&'a self, function: &'a str) -> Reply<'a, ()> {
        self.ask(|store| store.remove(function))
    }

    fn begin<'a>(&'a self, function: &'a str) -> Reply<'a, Ticket> {
        self.ask(|store| store.begin(function))
    }

    fn install<'a>(&'a self, function: &'a str, ticket: Ticket, bits: Bits) -> Reply<'a, Build> {
        self.ask(|store| store.install(function, ticket, bits))
    }
}

impl CountStore for Reachable<dyn CountStore> {
    fn now(&self) -> Reply<'_, Duration> {
        self.ask(CountStore::now)
    }

    fn add<'a>(&'a self, window: Window, counts: &'a [Count]) -> Reply<'a, ()> {
        self.ask(|store| store.add(window, counts))
    }

    fn top(&self, window: Window, limit: usize, least: u64) -> Reply<'_, Vec<Count>> {
        self.ask(|store| store.top(window, limit, least))
    }
}

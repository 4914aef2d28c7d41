//! Finding the best value that there is without a load.

use super::{Ran, Run};
use crate::clock::Moment;
use crate::error::RedisFault;
use crate::function::Tier;
use crate::function::policy::Class;
use crate::load::cache::{Found, Outcome};
use crate::load::flight::{Ending, Role};
use crate::local::{Home, Known, Tick};
use crate::store::{Entries, Lane, Read, View};

pub(in crate::load) struct Look {
    pub(in crate::load) known: Option<Known>,
    found: Found,
    /// What the store showed, if it was asked and answered.
    pub(super) view: Option<View>,
    pub(super) as_of: Tick,
    /// The flight's count of news, from before the store was asked.
    pub(super) news: u64,
}

impl Run {
    /// Looks at the copy and, unless that will do, at the store.
    pub(in crate::load) async fn look(&mut self) -> Look {
        let site = &*self.site;
        let (news, as_of) = (self.seat.news(), site.tick());
        let copy = site.copy();
        let trusted = copy.as_ref().is_some_and(|copy| site.trusts(copy));
        let mut look = Look { known: copy, found: Found::InProcess, view: None, as_of, news };
        let will_do = |copy: &Known| match self.role() {
            Role::Caller => site.is_servable(copy),
            Role::Refresh => site.now() < site.due_at(copy),
        };
        if !(trusted && look.known.as_ref().is_some_and(will_do)) {
            match site.store() {
                Some(store) => self.ask(store, &mut look, trusted).await,
                None => look.known = look.known.filter(|_| trusted),
            }
        }
        self.last_seen.clone_from(&look.known);
        self.last_looked = as_of;
        look
    }

    /// Improves `look` from the store. If that fails, the copy is the best that there is.
    async fn ask(&self, store: &dyn Entries, look: &mut Look, trusted: bool) {
        let site = &*self.site;
        let (asked, mut lane) = (site.now(), Lane::Main);
        let stored = loop {
            let Read { envelope, view } = match store.read(&site.address, lane).await {
                Ok(read) => read,
                Err(fault) => {
                    // Owing the store a replay is no outage, and excuses no unchecked copy.
                    let will_do = |copy: &Known| fault != RedisFault::Behind || site.trusts(copy);
                    // An invalidation may have come while the store kept us waiting.
                    (look.view, look.known) = (None, site.copy().filter(will_do));
                    return;
                }
            };
            look.view = Some(view);
            let Some(envelope) = envelope else { break None };
            if let Some(known) = site.open(&envelope, look.as_of, asked, look.known.as_ref()) {
                break Some(known);
            }
            site.counters().decode_misses.add(1);
            if lane == Lane::Spare || site.now() >= envelope.fresh_until {
                break None;
            }
            lane = Lane::Spare;
        };

        let own_is_later = |stored: &Known| {
            let later = |copy: &Known| copy.home == Home::Process && copy.born > stored.born;
            trusted && look.known.as_ref().is_some_and(later)
        };
        match stored {
            Some(stored) if !own_is_later(&stored) => {
                self.adopt(&stored);
                self.hush();
                (look.known, look.found) = (Some(stored), Found::InStore);
            }
            _ if trusted => {}
            _ => {
                if look.known.take().is_some() {
                    site.cache.copies.remove_if(site.key(), |copy| copy.as_of < look.as_of);
                }
            }
        }
    }

    /// Makes `known` the process's copy, unless its key has been invalidated since.
    pub(in crate::load) fn adopt(&self, known: &Known) {
        let site = &*self.site;
        let keeps_copies = site.policy().tier != Tier::Redis;
        let quiet_until = keeps_copies.then(|| site.due_at(known).min(site.quiet_limit(known)));
        self.seat.unless_voided(known.as_of, || {
            if known.fresh_until == Moment::PAST {
                // Its `ttl` is zero: it replaces the old value, and is not kept itself.
                site.cache.copies.remove_if(site.key(), |copy| copy.as_of < known.as_of);
            } else if let Some(quiet_until) = quiet_until {
                let (copies, marks) = (&site.cache.copies, site.marks.clone());
                let evicted = copies.insert(site.key(), known.clone(), marks, quiet_until);
                site.counters().evictions.add(evicted);
            }
            match known.class {
                // A tag or `clear` has asked for a reload since, which must not be put off.
                Class::Pinned if known.as_of < site.floor() => {}
                Class::Pinned => site.cache.pins.follow(site.key(), known),
                Class::Null => site.cache.pins.remove(site.key()),
                Class::Ordinary => {}
            }
        });
    }

    /// Ends the run if `look` makes a load needless.
    pub(super) fn conclude_from(&self, look: &Look) -> Option<Ran> {
        let site = &*self.site;
        let enough = |known: &&Known| match self.role() {
            Role::Caller => site.is_servable(known),
            // A copy that is due for a check, and that the store has lost, is loaded again.
            Role::Refresh if look.view.is_some() && look.found == Found::InProcess => {
                site.now() < site.due_at(known)
            }
            Role::Refresh => site.now() < site.reload_at(known),
        };
        if let Some(known) = look.known.as_ref().filter(enough) {
            let found = if site.is_stale(known) { Found::Stale } else { look.found };
            self.seat.end(Ending::Shared(Outcome::Found(known.value.clone(), found), look.as_of));
            if self.role() == Role::Refresh {
                self.recover();
            }
            return Some(Ran::Found(known.clone(), found));
        }

        if site.policy().error_ttl.is_zero() || self.role() == Role::Refresh {
            return None;
        }
        let (error, _) = site.setback()?.error.filter(|(_, until)| site.now() < *until)?;
        Some(Ran::Answered(self.end_with(Outcome::Error(error))))
    }
}

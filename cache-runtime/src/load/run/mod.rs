//! One member's way through a key's flight: read the store, pass the guard, take the lease.

mod absent;
mod claim;
mod ending;
mod look;

use std::sync::Arc;

use self::ending::ASK_AGAIN_AFTER;
use super::cache::{Found, Outcome};
use super::flight::{Ending, Member, Now, Role, Seat, Turn};
use super::nesting::{Cycle, Dependency, Enclosing};
use super::site::Site;
use super::{Lease, Receipt};
use crate::clock::Moment;
use crate::local::{Known, Tick};

/// A member of a flight. When it is dropped, however that comes, another takes its place.
pub(super) struct Run {
    pub(super) site: Arc<Site>,
    pub(super) seat: Seat<Outcome>,
    pub(super) enclosing: Enclosing,
    /// The value that the last look found, which may stand in if the load fails.
    pub(super) last_seen: Option<Known>,
    last_looked: Tick,
    /// Present for a warming, which waits wherever a background reload would.
    pub(super) receipt: Option<Receipt>,
    /// Whether hits take a due copy for as long as this refresh runs.
    hushed: bool,
    dependency: Option<Dependency>,
}

pub(super) enum Ran {
    /// There is a value to serve after all.
    Found(Known, Found),
    Answered(Outcome),
    Load(Lease),
    /// A refresh has left the work to another, or for later.
    Yielded,
}

impl Run {
    fn new(site: &Arc<Site>, role: Role, enclosing: Enclosing) -> Self {
        let member = Member {
            id: site.engine.serial(),
            since: site.engine.caches.ticker.current(),
            role,
            holds_permit: !enclosing.held.is_empty(),
        };
        let seat = site.cache.flights.join(site.key(), member);
        Self {
            site: site.clone(),
            seat,
            enclosing,
            last_seen: None,
            last_looked: Tick::FIRST,
            receipt: None,
            hushed: false,
            dependency: None,
        }
    }

    /// Joins the key's flight, unless that is waiting for the load that this call is part of.
    pub(super) fn join(site: &Arc<Site>, role: Role) -> Result<Self, Cycle> {
        let mut run = Self::new(site, role, Enclosing::current());
        run.dependency = run.enclosing.depend_on(|| run.seat.flight.waits())?;
        Ok(run)
    }

    /// A member that neither waits nor is waited for. It only hears the key's invalidations.
    pub(super) fn apart(site: &Arc<Site>) -> Self {
        Self::new(site, Role::Caller, Enclosing::current())
    }

    /// The key's one refresh, unless one is under way or backing off.
    pub(super) fn refresh(site: &Arc<Site>) -> Option<Self> {
        if let Some(setback) = site.setback().filter(|setback| site.now() < setback.retry_at) {
            site.quiet_until(setback.retry_at);
            return None;
        }
        let mut run = if site.loads_in_background() {
            Self::new(site, Role::Refresh, Enclosing::default())
        } else {
            Self::join(site, Role::Refresh).ok()?
        };
        if !run.seat.begin_refresh(site.moment()) {
            site.quiet_until(site.now() + ASK_AGAIN_AFTER);
            return None;
        }
        run.hushed = true;
        run.hush();
        Some(run)
    }

    /// Lets hits take the copy, although it is due, while this refresh runs.
    fn hush(&self) {
        if self.hushed {
            self.site.quiet_until(self.site.now() + self.site.engine.config.refresh.takeover_after);
        }
    }

    /// A refresh for a key that may have no value, unless a load is under way.
    pub(super) fn warm(site: &Arc<Site>, receipt: Receipt) -> Option<Self> {
        let mut run = Self::join(site, Role::Refresh).ok()?;
        run.receipt = Some(receipt);
        run.seat.begin_refresh(site.moment()).then_some(run)
    }

    pub(super) fn role(&self) -> Role {
        self.seat.member.role
    }

    /// The way of a call with nothing to serve. An `async fn` would hold the run twice, and so
    /// make the call's future too large for the allocator's fast path.
    #[expect(clippy::manual_async_fn)]
    pub(super) fn call(mut self) -> impl Future<Output = Ran> {
        async move {
            if let Some(outcome) = self.decide(Seat::turn).await {
                return Ran::Answered(outcome);
            }
            let look = self.look().await;
            if let Some(ran) = self.conclude_from(&look) {
                return ran;
            }
            match self.deny(&look).await {
                Some(ran) => ran,
                // Boxed, so that a call that the store answers does not carry the rest.
                None => Box::pin(self.claim(look)).await,
            }
        }
    }

    /// The way of a refresh.
    pub(super) async fn reload(mut self) -> Ran {
        let look = self.look().await;
        match self.conclude_from(&look) {
            Some(ran) => ran,
            None => self.claim(look).await,
        }
    }

    /// Asks the flight until it gives an outcome or says go.
    async fn decide(&self, ask: fn(&Seat<Outcome>, Now) -> Turn<Outcome>) -> Option<Outcome> {
        loop {
            let changed = self.seat.changed();
            match ask(&self.seat, self.site.moment()) {
                Turn::Take(outcome) => {
                    self.site.counters().coalesced.add(1);
                    return Some(outcome);
                }
                Turn::Go => return None,
                Turn::Wait(until) => self.wait(changed, until).await,
            }
        }
    }

    async fn wait(&self, changed: impl Future<Output = ()>, until: Moment) {
        let _waiting = self.enclosing.held.waiting();
        tokio::select! {
            biased;
            () = changed => {}
            () = self.site.engine.caches.clock.sleep_until(until) => {}
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() && self.seat.is_running() {
            self.site.counters().load_failures.add(1);
            self.set_back(self.seat.member.since, None);
            self.seat.end(Ending::Failed);
        }
        self.site.cache.flights.leave(self.site.key(), &self.seat);
        if self.hushed {
            // The next call looks again at what the refresh has left, which may be nothing new.
            self.site.quiet_until(Moment::PAST);
        }
    }
}

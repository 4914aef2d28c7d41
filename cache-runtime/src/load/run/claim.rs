//! From "there is nothing to serve" to a lease, or to the value that another process loaded.

use std::sync::Arc;
use std::time::Duration;

use super::look::Look;
use super::{Ran, Run};
use crate::clock::Moment;
use crate::guard::{Origin, Patience, Permit, Rejected};
use crate::load::Lease;
use crate::load::flight::{Role, Stage, Turn};
use crate::load::lease::Purpose;
use crate::load::renewal::Renewal;
use crate::load::site::Site;
use crate::local::Known;
use crate::store::{Claim, Claimed, Grant, Mode, View};

/// A waiter that is woken this often with nothing to read loads without the lease.
const MOST_FUTILE_WAKES: u32 = 2;
/// A fence outlasts this many leases, so that a late renewal does not void a load.
const LEASES_PER_FENCE: u32 = 4;

/// How a claim came out.
#[expect(clippy::large_enum_variant, reason = "it is matched at once, and never stored")]
enum Attempt {
    /// With a grant, or without one where there is no store to ask.
    Go(Option<(Grant, Renewal)>),
    Held(Duration),
    Changed,
}

impl Site {
    pub(in crate::load) fn origin(&self) -> Option<&Arc<Origin>> {
        self.engine.origins.get(self.family().function.spec.origin)
    }

    pub(in crate::load) fn caller_patience(&self) -> Patience {
        if self.cache.hooks.refusable { Patience::Refusable } else { Patience::Waits }
    }
}

impl Run {
    /// Goes on from a look that found nothing good enough.
    pub(super) async fn claim(mut self, mut look: Look) -> Ran {
        let takeover_after = self.site.engine.config.refresh.takeover_after;
        let patience = takeover_after.saturating_mul(2);
        let mut give_up = self.site.now() + patience;
        let mut futile_wakes = 0;
        let mut permit = None;
        loop {
            let changed = self.seat.changed();
            match self.seat.advance(self.site.moment()) {
                Turn::Take(outcome) => {
                    self.site.counters().coalesced.add(1);
                    return Ran::Answered(outcome);
                }
                Turn::Wait(_) if self.role() == Role::Refresh => return Ran::Yielded,
                Turn::Wait(until) => {
                    permit = None;
                    self.wait(changed, until).await;
                    if self.seat.has_outcome() {
                        continue;
                    }
                }
                Turn::Go => {
                    drop(changed);
                    match self.admit(&mut permit).await {
                        Err(why) => return self.refused(why),
                        // Someone may have loaded meanwhile.
                        Ok(Admitted::AfterWait) => {}
                        Ok(Admitted::AtOnce) => {
                            let is_futile =
                                futile_wakes >= MOST_FUTILE_WAKES || self.site.now() >= give_up;
                            let mode = if is_futile { Mode::Beside } else { Mode::Exclusive };
                            match self.attempt(look.view, mode).await {
                                Attempt::Go(grant) => return self.lease(grant, permit).await,
                                Attempt::Changed => futile_wakes += 1,
                                Attempt::Held(_) if !self.can_wait() => {
                                    self.put_off();
                                    return Ran::Yielded;
                                }
                                Attempt::Held(left) => {
                                    permit = None;
                                    let until = give_up.min(self.site.now() + left);
                                    futile_wakes += u32::from(self.await_news(&look, until).await);
                                }
                            }
                        }
                    }
                }
            }
            let seen = look.known.map(|known| known.revision);
            look = self.look().await;
            if let Some(ran) = self.conclude_from(&look) {
                return ran;
            }
            // A refresh can find a new value that is due already. Its wait was not futile then.
            let is_new = |it: &Known| Some(it.revision) != seen && self.site.is_servable(it);
            if look.known.as_ref().is_some_and(is_new) {
                (futile_wakes, give_up) = (0, self.site.now() + patience);
            }
        }
    }

    /// A lease for `refresh` or `set`, which wait for no other load.
    pub(in crate::load) async fn replace(self, purpose: Purpose) -> Result<Lease, Rejected> {
        let permit = match purpose {
            Purpose::Set => None,
            _ => self.site.pass_guard(&self.enclosing.held).await?,
        };
        let grant = match self.attempt(Some(View::default()), Mode::Beside).await {
            Attempt::Go(grant) => grant,
            Attempt::Held(_) | Attempt::Changed => None,
        };
        Ok(Lease::new(self, grant, permit, purpose))
    }

    /// False for a caller that reloads a stale value: it has that to return.
    fn can_wait(&self) -> bool {
        self.role() == Role::Caller || self.site.loads_in_background() || self.receipt.is_some()
    }

    async fn admit(&self, permit: &mut Option<Permit>) -> Result<Admitted, Rejected> {
        let (None, Some(origin)) = (&permit, self.site.origin()) else {
            return Ok(Admitted::AtOnce);
        };
        let patience = match self.role() {
            Role::Caller => self.site.caller_patience(),
            Role::Refresh if self.can_wait() => Patience::Background,
            Role::Refresh => Patience::Refusable,
        };
        let held = &self.enclosing.held;
        if let Some(admitted) = origin.try_admit(patience, held) {
            *permit = Some(admitted?);
            return Ok(Admitted::AtOnce);
        }
        self.seat.set_stage(Stage::Queued);
        *permit = Some(Box::pin(origin.admit(patience, held)).await?);
        Ok(Admitted::AfterWait)
    }

    async fn attempt(&self, view: Option<View>, mode: Mode) -> Attempt {
        let (site, engine) = (&self.site, &self.site.engine);
        let (Some(store), Some(view)) = (site.store(), view) else { return Attempt::Go(None) };
        let settings = &engine.config.refresh;
        let claim = Claim {
            view,
            process: engine.process(),
            number: engine.serial(),
            mode,
            lease: settings.lock_timeout.min(settings.takeover_after),
            fence_for: settings.lock_timeout.saturating_mul(LEASES_PER_FENCE),
        };
        let renewal = Renewal::unanswered(site, claim);
        let attempt = match store.claim(&site.address, claim).await {
            Ok(Claimed::Granted(grant)) => return Attempt::Go(Some((grant, renewal.granted()))),
            Err(_) => return Attempt::Go(None),
            Ok(Claimed::Held(left)) => Attempt::Held(left),
            Ok(Claimed::Changed) => Attempt::Changed,
        };
        renewal.close();
        attempt
    }

    /// Waits for the end of another process's lease. True if a message ended the wait.
    async fn await_news(&self, look: &Look, until: Moment) -> bool {
        let site = &*self.site;
        loop {
            let changed = self.seat.changed();
            let now = site.moment();
            if self.seat.news() != look.news || site.floor() > look.as_of {
                return true;
            }
            let was_cut_off = now.floor > look.as_of || !site.engine.store_is_up();
            if now.time >= until || was_cut_off || self.seat.has_outcome() {
                return false;
            }
            self.wait(changed, until).await;
        }
    }

    async fn lease(self, grant: Option<(Grant, Renewal)>, mut permit: Option<Permit>) -> Ran {
        if let Some(permit) = &mut permit {
            if self.role() == Role::Refresh {
                self.seat.set_stage(Stage::Queued);
            }
            if let Err(why) = Box::pin(permit.pace()).await {
                return self.refused(why);
            }
        }
        Ran::Load(Lease::new(self, grant, permit, Purpose::Fill))
    }
}

enum Admitted {
    AtOnce,
    AfterWait,
}

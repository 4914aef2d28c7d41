//! Keeping the leases of running loads alive, and freeing those of loads that end without a value.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::site::Site;
use crate::clock::{Clock, Moment};
use crate::store::{Claim, Entries};

/// The claims of this runtime's running loads. One task renews them all, off the application's
/// threads, so a body that blocks its thread keeps its lease and a quick one costs no timer.
#[derive(Default)]
pub(super) struct Renewals(Mutex<HashMap<u64, Running, foldhash::fast::RandomState>>);

#[derive(Clone)]
struct Running {
    site: Arc<Site>,
    claim: Claim,
    claimed: Moment,
}

impl Renewals {
    pub(super) async fn attend(
        self: Arc<Self>,
        entries: Arc<dyn Entries>,
        clock: Clock,
        lease: Duration,
    ) {
        let period = lease / 3;
        loop {
            tokio::time::sleep(period).await;
            let now = clock.now();
            let is_due = |running: &&Running| now.since(running.claimed) >= period / 2;
            let due: Vec<_> = self.0.lock().values().filter(is_due).cloned().collect();
            let renewals = due.iter().map(|Running { site, claim, claimed }| {
                // Past the takeover the lease goes, but the fence stays, so the load can still fill.
                let takeover = *claimed + site.engine.config.refresh.takeover_after;
                entries
                    .renew(&site.address, Claim { lease: lease.min(takeover.since(now)), ..*claim })
            });
            join_all(renewals).await;
        }
    }

    pub(super) async fn release_all(&self, entries: &dyn Entries) {
        let all = std::mem::take(&mut *self.0.lock());
        join_all(all.values().map(|it| entries.renew(&it.site.address, released(it.claim)))).await;
    }
}

fn released(claim: Claim) -> Claim {
    Claim { lease: Duration::ZERO, ..claim }
}

/// What is known of a claim that has been sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// The server may yet run it, even after a release.
    Unanswered,
    Granted,
    /// It was not granted, or its load has been settled.
    Closed,
}

/// Has a claim renewed while it lasts, and released when it is dropped.
pub(super) struct Renewal {
    site: Arc<Site>,
    claim: Claim,
    standing: Standing,
}

impl Renewal {
    pub(super) fn unanswered(site: &Arc<Site>, claim: Claim) -> Self {
        Self { site: site.clone(), claim, standing: Standing::Unanswered }
    }

    pub(super) fn granted(mut self) -> Self {
        let running =
            Running { site: self.site.clone(), claim: self.claim, claimed: self.site.now() };
        self.site.engine.renewals.0.lock().insert(self.claim.number, running);
        self.standing = Standing::Granted;
        self
    }

    pub(super) fn close(mut self) {
        self.forget();
        self.standing = Standing::Closed;
    }

    fn forget(&self) {
        if self.standing == Standing::Granted {
            self.site.engine.renewals.0.lock().remove(&self.claim.number);
        }
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.forget();
        let engine = &self.site.engine;
        if self.standing == Standing::Closed || !engine.store_is_up() {
            return;
        }
        let (site, claim, standing) = (self.site.clone(), released(self.claim), self.standing);
        engine.tasks.finish(async move {
            let Some(entries) = site.store() else { return };
            // If this fails, the lease runs out by itself.
            _ = entries.renew(&site.address, claim).await;
            if standing == Standing::Unanswered {
                tokio::time::sleep(site.engine.config.redis_timeout).await;
                _ = entries.renew(&site.address, claim).await;
            }
        });
    }
}

//! Keeping the leases of running loads alive, and freeing those of loads that end without a value.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use crate::clock::{Clock, Moment};
use crate::config::Config;
use crate::store::{Address, Claim, Grant, Store};
use crate::tasks::Tasks;

/// Claims in one request. Each request is answered before the next, so that none waits long.
const SLICE: usize = 1024;

/// A claim that has been sent, until its load is settled.
#[derive(Clone, Copy)]
pub(super) struct SentClaim {
    pub(super) claim: Claim,
    /// Without one the server may yet run it, even after a release.
    pub(super) grant: Option<Grant>,
}

/// The claims of this runtime's running loads. One task renews them all, off the application's
/// threads, so a body that blocks its thread keeps its lease and a quick one costs no timer.
pub(super) struct Renewals {
    store: Arc<dyn Store>,
    /// By the claims' numbers, each with the time of its grant.
    running: Mutex<foldhash::HashMap<u64, (Address, Claim, Moment)>>,
    clock: Clock,
    tasks: Tasks,
    redis_timeout: Duration,
}

impl Renewals {
    pub(super) fn start(
        store: Arc<dyn Store>,
        config: &Config,
        clock: Clock,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let (running, redis_timeout) = (Mutex::default(), config.redis_timeout);
        let renewals =
            Arc::new(Self { store, running, clock, tasks: tasks.clone(), redis_timeout });
        let (lease, takeover_after) = (config.refresh.lock_timeout, config.refresh.takeover_after);
        tasks.keep(renewals.clone().keep_renewing(lease, takeover_after));
        renewals
    }

    pub(super) fn add(&self, at: &Address, claim: Claim) {
        // A renewal needs no tags.
        let (variant, key, namesake) = (at.variant.clone(), at.key.clone(), at.namesake);
        let at = Address { variant, key, tags: Vec::new(), namesake };
        self.running.lock().insert(claim.number, (at, claim, self.clock.now()));
    }

    pub(super) fn remove(&self, claim: &Claim) {
        self.running.lock().remove(&claim.number);
    }

    /// Frees the lease of a claim whose load was not settled. If that fails, it runs out by itself.
    pub(super) fn release(self: &Arc<Self>, at: &Address, SentClaim { claim, grant }: SentClaim) {
        self.remove(&claim);
        if !self.store.is_up() {
            return;
        }
        let (renewals, release) = (self.clone(), [(at.clone(), released(claim))]);
        self.tasks.finish(async move {
            renewals.renew(&release).await;
            if grant.is_none() {
                sleep(renewals.redis_timeout).await;
                renewals.renew(&release).await;
            }
        });
    }

    pub(super) async fn release_all(&self) {
        let all = std::mem::take(&mut *self.running.lock()).into_values();
        self.renew(&all.map(|(at, claim, _)| (at, released(claim))).collect::<Vec<_>>()).await;
    }

    async fn keep_renewing(self: Arc<Self>, lease: Duration, takeover_after: Duration) {
        let period = lease / 3;
        loop {
            sleep(period).await;
            let now = self.clock.now();
            let renewal = |(at, claim, granted): &(Address, Claim, Moment)| {
                // Past the takeover the lease goes, but the fence stays, so the load can still fill.
                let lease = lease.min((*granted + takeover_after).since(now));
                (now.since(*granted) >= period / 2).then(|| (at.clone(), Claim { lease, ..*claim }))
            };
            let due: Vec<_> = self.running.lock().values().filter_map(renewal).collect();
            self.renew(&due).await;
        }
    }

    async fn renew(&self, claims: &[(Address, Claim)]) {
        for slice in claims.chunks(SLICE) {
            self.store
                .renew(&slice.iter().map(|(at, claim)| (at, *claim)).collect::<Vec<_>>())
                .await;
        }
    }
}

fn released(claim: Claim) -> Claim {
    Claim { lease: Duration::ZERO, ..claim }
}

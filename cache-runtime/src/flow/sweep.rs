//! Frees the copies that can no longer be served, without waiting for a call or an eviction.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::local_tier::LocalTier;
use crate::clock::Moment;
use crate::function::policy::Policy;
use crate::keeper;
use crate::local::{LocalCopy, Record};

/// The least time between two sweeps. Each looks at every copy of the functions that need it.
const PAUSE: Duration = Duration::from_secs(2);
/// A key that is in use is reloaded within this, and then keeps its place and its count of makeshifts.
const LINGER: Duration = Duration::from_secs(1);

pub(super) fn end_of_use<V>(record: &Record<V>, policy: &Policy) -> Moment {
    record.fresh_until + policy.grace(record.class).longest() + LINGER
}

/// It never ends.
pub(super) async fn keep_sweeping(local: Arc<LocalTier>) {
    let mut raises = local.floors.raises();
    loop {
        local.budget.sweep_due(local.clock).await;
        let has_risen = std::mem::replace(&mut raises, local.floors.raises()) != raises;
        let its_local = local.clone();
        keeper::run_aside(move || sweep(&its_local, has_risen)).await;
        tokio::time::sleep(PAUSE).await;
    }
}

/// If a floor `has_risen`, any copy with tags or dependencies may have been invalidated.
fn sweep(local: &LocalTier, has_risen: bool) {
    for function in &local.functions {
        for instance in function.instances() {
            if has_risen && instance.has_floors.load(Relaxed) {
                instance.copies.sweep_by(Moment::PAST);
            }
            let end = |copy: &LocalCopy| {
                let is_current = function.is_current(copy);
                if is_current { end_of_use(&copy.facts(), &instance.policy) } else { Moment::PAST }
            };
            instance.copies.sweep(local.clock.now(), end);
        }
    }
    local.budget.tidy();
}

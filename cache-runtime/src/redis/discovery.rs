//! Finding the masters, and keeping up with them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::error::LinkError;
use super::pace::jittered;
use super::routes::{ALL_SLOTS, Routes, SlotMap};
use crate::config::redis_target::Form;

const AT_MOST_EVERY: Duration = Duration::from_millis(100);
const IN_OUTAGE_EVERY: Duration = Duration::from_millis(500);
/// Catches a failover that nothing else shows, well within the window of replayed invalidations.
const AT_LEAST_EVERY: Duration = Duration::from_secs(15);

#[cfg_attr(
    not(any(feature = "cluster", feature = "sentinel")),
    expect(clippy::unused_async, reason = "a single server needs no asking")
)]
pub(super) async fn discover(routes: &Routes) -> Result<SlotMap, LinkError> {
    let deployment = &routes.deployment;
    match &deployment.form {
        #[cfg(feature = "cluster")]
        Form::Cluster => super::cluster::discover(routes).await,
        #[cfg(feature = "sentinel")]
        Form::Sentinel { master } => {
            Ok(vec![(ALL_SLOTS, super::sentinel::discover(deployment, master).await?)])
        }
        _ => Ok(vec![(ALL_SLOTS, deployment.seeds[0].location.clone())]),
    }
}

/// While nobody can name the masters, the last ones stay.
pub(super) async fn follow(routes: Arc<Routes>) {
    let deployment = &routes.deployment;
    match &deployment.form {
        Form::Server => return,
        #[cfg(feature = "sentinel")]
        Form::Sentinel { master } => {
            deployment.spawn(super::sentinel::listen(deployment.clone(), master.clone()));
        }
        _ => {}
    }
    loop {
        let period = if deployment.status.in_outage() { IN_OUTAGE_EVERY } else { AT_LEAST_EVERY };
        _ = timeout(jittered(period), deployment.rediscover.notified()).await;
        match discover(&routes).await {
            Ok(map) => routes.install(map),
            Err(failure) => {
                tracing::debug!(
                    redis = deployment.status.name,
                    failure.cause,
                    "no master was named"
                );
            }
        }
        sleep(jittered(AT_MOST_EVERY)).await;
    }
}

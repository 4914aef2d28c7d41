//! Which master serves which keys, and keeping that up to date.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::failure::Failure;
use super::hub::Hub;
use super::pace::jittered;
use crate::config::target::{Address, Form};

const SLOTS: u16 = 16384;
pub(super) const ALL_SLOTS: RangeInclusive<u16> = 0..=SLOTS - 1;

const AT_MOST_EVERY: Duration = Duration::from_millis(100);
const IN_OUTAGE_EVERY: Duration = Duration::from_millis(500);
/// Catches a failover that nothing else shows, well within the window of replayed invalidations.
const AT_LEAST_EVERY: Duration = Duration::from_secs(15);

pub(super) type Layout = Vec<(RangeInclusive<u16>, Address)>;

/// The key's cluster slot. Only the text in its first `{...}` counts, if there is any.
pub(super) fn slot(key: &[u8]) -> u16 {
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let inside = &key[open + 1..];
        inside.iter().position(|&byte| byte == b'}').map(|close| &inside[..close])
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.filter(|tag| !tag.is_empty()).unwrap_or(key))
        % SLOTS
}

#[cfg_attr(
    not(any(feature = "cluster", feature = "sentinel")),
    expect(clippy::unused_async, reason = "a single server needs no asking")
)]
pub(super) async fn discover(hub: &Hub) -> Result<Layout, Failure> {
    match &hub.form {
        #[cfg(feature = "cluster")]
        Form::Cluster => super::cluster::discover(hub).await,
        #[cfg(feature = "sentinel")]
        Form::Sentinel { master } => {
            Ok(vec![(ALL_SLOTS, super::sentinel::discover(hub, master).await?)])
        }
        _ => Ok(vec![(ALL_SLOTS, hub.seeds[0].address.clone())]),
    }
}

/// While nobody can say what the layout is, the last one stays.
pub(super) async fn follow(hub: Arc<Hub>) {
    match &hub.form {
        Form::Server => return,
        #[cfg(feature = "sentinel")]
        Form::Sentinel { master } => {
            hub.spawn(super::sentinel::listen(hub.clone(), master.clone()));
        }
        _ => {}
    }
    loop {
        let period = if hub.in_outage() { IN_OUTAGE_EVERY } else { AT_LEAST_EVERY };
        let _ = timeout(jittered(period), hub.outdated.notified()).await;
        match discover(&hub).await {
            Ok(layout) => hub.install(layout),
            Err(failure) => tracing::debug!(redis = hub.name, failure.cause, "no master was named"),
        }
        sleep(jittered(AT_MOST_EVERY)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::slot;

    #[test]
    fn slots_follow_the_cluster_specification() {
        assert_eq!(slot(b"123456789"), 0x31C3);
        assert_eq!(slot(b"a{123456789}{b}"), 0x31C3);
        assert_eq!(slot(b"a{{b}}"), slot(b"{b"));
        assert_ne!(slot(b"a{}{b}"), slot(b"b"));
    }
}

//! Waiting for conditions, with a limit that only a hang reaches.

use std::panic::Location;
use std::time::{Duration, Instant};

/// Long enough for a heavily loaded machine.
pub const PATIENCE: Duration = Duration::from_mins(1);
const PAUSE: Duration = Duration::from_millis(10);

/// Waits until `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn eventually(
    what: &str,
    mut condition: impl AsyncFnMut() -> bool,
) -> impl Future<Output = ()> {
    let caller = Location::caller();
    async move {
        let began = Instant::now();
        while !condition().await {
            assert!(began.elapsed() < PATIENCE, "{caller}: waited in vain until {what}");
            tokio::time::sleep(PAUSE).await;
        }
    }
}

/// Awaits `future`, and panics with `what` if it hangs.
pub async fn finishes<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("{what} hangs"))
}

/// Blocks until `attempt` gives a value.
pub(crate) fn block_until<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(value) = attempt() {
            return Some(value);
        }
        std::thread::sleep(PAUSE);
    }
    None
}

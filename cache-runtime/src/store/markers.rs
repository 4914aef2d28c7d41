//! Messages that a process sends itself. One that has come through a server shows that all which
//! the server had published before has come too, which on a cluster no ping can show.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::error::RedisFault;

#[derive(Default)]
pub(super) struct Markers {
    /// Each gets a permit whenever its number is heard.
    awaited: Mutex<foldhash::HashMap<u64, Arc<Semaphore>>>,
    issued: AtomicU64,
}

/// It is listened for as long as it lives.
pub(super) struct Marker<'a> {
    markers: &'a Markers,
    pub(super) number: u64,
    heard: Arc<Semaphore>,
}

impl Markers {
    pub(super) fn issue(&self) -> Marker<'_> {
        let number = self.issued.fetch_add(1, Ordering::Relaxed);
        let heard = Arc::new(Semaphore::new(0));
        self.awaited.lock().insert(number, heard.clone());
        Marker { markers: self, number, heard }
    }

    pub(super) fn hear(&self, number: u64) {
        self.awaited.lock().get(&number).inspect(|heard| heard.add_permits(1));
    }
}

impl Marker<'_> {
    /// Waits until it has been heard this many times.
    pub(super) async fn heard(&self, times: u32, within: Duration) -> Result<(), RedisFault> {
        let heard = tokio::time::timeout(within, self.heard.acquire_many(times));
        heard.await.map(drop).map_err(|_| RedisFault::Behind)
    }
}

impl Drop for Marker<'_> {
    fn drop(&mut self) {
        self.markers.awaited.lock().remove(&self.number);
    }
}

//! A value that no load made, on its way to a store.

use std::time::Duration;

use crate::envelope::Envelope;
use crate::error::RedisFault;
use crate::store::{Address, Backend, Each};

pub(super) struct Offer {
    pub(super) at: Address,
    /// The store numbers it.
    pub(super) envelope: Envelope,
    pub(super) keep_for: Duration,
}

/// Stores each offer unless its key is fresh or leased, and says whether it did. Nothing fences them.
/// It fails as a whole only if none has been sent.
pub(super) async fn send(offers: &[&Offer], backend: &Backend) -> Result<Each<bool>, RedisFault> {
    match backend {
        Backend::Redis(redis) => super::redis::offer(offers, redis).await,
        #[cfg(feature = "test-util")]
        Backend::Memory(memory) => {
            super::memory::offer(offers, memory).await.into_iter().map(|it| it.map(Ok)).collect()
        }
    }
}

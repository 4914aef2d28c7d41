//! Invalidations, by the way that a process of the fleet sends its own.

use std::sync::Arc;

use crate::bloom::Filtered;
use crate::config::Config;
use crate::error::Error;
use crate::flow::{Engine, Wiring};
use crate::store::Change;

pub struct Sender(Arc<Engine>);

impl Sender {
    pub async fn connect(config: Config) -> Result<Self, Error> {
        Wiring::connect(config, Filtered::Any).await.map(Self)
    }

    /// What fails is sent again until [`Self::close`].
    pub async fn send(&self, changes: Vec<Change>) -> Result<(), Error> {
        self.0.invalidator.promise(changes).send().await
    }

    /// As [`Runtime::shutdown`](crate::Runtime::shutdown).
    pub async fn close(self) -> usize {
        self.0.shutdown().await
    }
}

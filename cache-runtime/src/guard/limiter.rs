//! The fleet-wide rate limit, for the application's own use.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::rate::{BucketId, Buckets, Charge, RateStore};
use super::{Reason, Rejected};
use crate::Error;
use crate::clock::Clock;

const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// A limit on calls for each key, shared by the fleet: 100 requests a minute for each client, say.
///
/// Make one with [`Runtime::rate_limiter`](crate::Runtime::rate_limiter), and keep it; clones are
/// cheap. A key that has rested may use its whole limit at once, and regains it evenly over the
/// period. While Redis is down, each process applies the limit by itself.
#[derive(Clone)]
pub struct RateLimiter(Arc<Limiter>);

struct Limiter {
    name: String,
    id: BucketId,
    charge: Charge,
    store: Arc<dyn RateStore>,
    clock: Clock,
    /// What this process knows of each bucket. The fleet's is at least as full, so a key that is
    /// over its limit here is refused without a round trip.
    known: Buckets,
}

impl RateLimiter {
    pub(crate) fn new(
        name: &str,
        limit: u32,
        period: Duration,
        store: Arc<dyn RateStore>,
        clock: Clock,
    ) -> Result<Self, Error> {
        let invalid = |field: &str, problem: &str| Error::Config {
            setting: format!("rate_limiter.{name}.{field}"),
            problem: problem.into(),
        };
        if limit == 0 {
            return Err(invalid("limit", "it must be at least 1"));
        }
        if !(Duration::from_millis(1)..=LONGEST_PERIOD).contains(&period) {
            return Err(invalid("period", "it must be from 1 ms to 366 days"));
        }
        Ok(Self(Arc::new(Limiter {
            name: name.into(),
            id: BucketId::LIMITERS.child(&format!("{limit} {} {name}", period.as_nanos())),
            charge: Charge::one_of(limit, period),
            store,
            clock,
            known: Buckets::new(clock),
        })))
    }

    /// Counts one call against `key`, which can be any text and reaches Redis only as a digest.
    ///
    /// # Errors
    ///
    /// When the key is over its limit. A refused call is not counted.
    pub async fn check(&self, key: &str) -> Result<(), Rejected> {
        let Limiter { id, charge, store, clock, known, .. } = &*self.0;
        let id = id.child(key);
        let mut wait = known.charge(id, *charge);
        if wait.is_zero() {
            wait = store.charge(id, *charge).await.unwrap_or_default();
            if wait.is_zero() {
                return Ok(());
            }
            known.update(id, |_| (wait + charge.capacity).saturating_sub(charge.cost));
            wait += clock.lag();
        }
        Err(Rejected::new(Reason::Rate, wait))
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("RateLimiter").field("name", &self.0.name).finish_non_exhaustive()
    }
}

//! Buckets in Redis, on Redis's clock. Each is one key, which expires when it has drained.

use std::sync::Arc;
use std::time::Duration;

use super::{BucketId, CHECK_IN_LASTS, Charge, RateStore, WhenFull};
use crate::clock::millis;
use crate::redis::{Request, Script};
use crate::store::Pending;
use crate::store::names::Prefix;
use crate::store::redis::RedisStore;

static CHARGE: Script = Script::new("", include_str!("charge.lua"));
static CHECK_IN: Script = Script::new("", include_str!("check_in.lua"));

pub(super) struct RedisRates(pub(super) Arc<RedisStore>);

impl RedisRates {
    fn request(&self, script: &'static Script, prefix: Prefix, id: BucketId) -> Request {
        Request::script(script, self.0.names().key(prefix, &format!("{:032x}", id.0)))
    }
}

impl RateStore for RedisRates {
    fn charge(&self, id: BucketId, charge: Charge) -> Pending<'_, Duration> {
        let request = self
            .request(&CHARGE, Prefix::Rate, id)
            .number(charge.cost.as_micros())
            .number(charge.capacity.as_micros())
            .number(u8::from(charge.when_full == WhenFull::Reserve));
        Box::pin(async { self.0.link.send_one(request).await.parse().map(Duration::from_micros) })
    }

    fn check_in(&self, id: BucketId, process: u64) -> Pending<'_, u32> {
        let request = self
            .request(&CHECK_IN, Prefix::Members, id)
            .number(process)
            .number(millis(CHECK_IN_LASTS));
        Box::pin(async { self.0.link.send_one(request).await.parse() })
    }
}

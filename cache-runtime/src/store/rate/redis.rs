//! Buckets in Redis, on Redis's clock. Each is one key, which expires when it has drained.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{ATTENDANCE, BucketId, Charge, RateStore, WhenFull};
use crate::RedisFault;
use crate::clock::millis;
use crate::store::redis::link::{Link, Request, Script};

static CHARGE: Script = Script::new(include_str!("charge.lua"));
static ATTEND: Script = Script::new(include_str!("attend.lua"));

pub(crate) struct RedisRates {
    link: Link,
    namespace: String,
}

impl RedisRates {
    pub(crate) fn new(link: Link, namespace: &str) -> Self {
        Self { link, namespace: namespace.into() }
    }

    fn request(&self, script: &'static Script, kind: &str, id: BucketId) -> Request {
        Request::script(script, format!("{}:#{kind}:{:032x}", self.namespace, id.0).as_bytes())
    }

    async fn number<T: TryFrom<i64>>(&self, request: Request) -> Result<T, RedisFault> {
        match self.link.send_one(request).await? {
            redis::Value::Int(number) => T::try_from(number).map_err(|_| RedisFault::Unexpected),
            _ => Err(RedisFault::Unexpected),
        }
    }
}

impl RateStore for RedisRates {
    fn charge(&self, id: BucketId, charge: Charge) -> BoxFuture<'_, Result<Duration, RedisFault>> {
        let request = self
            .request(&CHARGE, "rate", id)
            .arg(charge.cost.as_micros().to_string())
            .arg(charge.capacity.as_micros().to_string())
            .arg(u8::from(charge.when_full == WhenFull::Reserve));
        Box::pin(async { self.number(request).await.map(Duration::from_micros) })
    }

    fn attend(&self, id: BucketId, process: u64) -> BoxFuture<'_, Result<u32, RedisFault>> {
        let request = self.request(&ATTEND, "fleet", id).arg(process).arg(millis(ATTENDANCE));
        Box::pin(self.number(request))
    }
}

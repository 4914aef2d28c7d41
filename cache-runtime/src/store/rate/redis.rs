//! Buckets in Redis, on Redis's clock. Each is one key, which expires when it has drained.

use std::time::Duration;

use super::{ATTENDANCE, BucketId, Charge, RateStore, WhenFull};
use crate::RedisFault;
use crate::clock::millis;
use crate::store::Reply;
use crate::store::redis::layout::{Kind, Layout};
use crate::store::redis::link::{Link, Request, Script, script};

static CHARGE: Script = script!("charge.lua");
static ATTEND: Script = script!("attend.lua");

pub(crate) struct RedisRates {
    link: Link,
    layout: Layout,
}

impl RedisRates {
    pub(crate) fn new(link: Link, namespace: &str) -> Self {
        Self { link, layout: Layout::new(namespace) }
    }

    fn request(&self, script: &'static Script, kind: Kind, id: BucketId) -> Request {
        Request::script(script, self.layout.key(kind, &format!("{:032x}", id.0)).as_bytes())
    }

    async fn number<T: TryFrom<i64>>(&self, request: Request) -> Result<T, RedisFault> {
        match self.link.send_one(request).await? {
            redis::Value::Int(number) => T::try_from(number).map_err(|_| RedisFault::Unexpected),
            _ => Err(RedisFault::Unexpected),
        }
    }
}

impl RateStore for RedisRates {
    fn charge(&self, id: BucketId, charge: Charge) -> Reply<'_, Duration> {
        let request = self
            .request(&CHARGE, Kind::Rate, id)
            .arg(charge.cost.as_micros().to_string())
            .arg(charge.capacity.as_micros().to_string())
            .arg(u8::from(charge.when_full == WhenFull::Reserve));
        Box::pin(async { self.number(request).await.map(Duration::from_micros) })
    }

    fn attend(&self, id: BucketId, process: u64) -> Reply<'_, u32> {
        let request =
            self.request(&ATTEND, Kind::Attendance, id).arg(process).arg(millis(ATTENDANCE));
        Box::pin(self.number(request))
    }
}

//! Buckets in Redis, on Redis's clock. Each is one key, which expires when it has drained.

use std::sync::Arc;
use std::time::Duration;

use super::{ATTENDANCE, BucketId, Charge, RateStore, WhenFull};
use crate::clock::millis;
use crate::redis::{Link, Request, Script};
use crate::store::Reply;
use crate::store::redis::layout::{Kind, Layout};

static CHARGE: Script = Script::new("", include_str!("charge.lua"));
static ATTEND: Script = Script::new("", include_str!("attend.lua"));

pub(crate) struct RedisRates {
    link: Arc<Link>,
    layout: Layout,
}

impl RedisRates {
    pub(crate) fn new(link: Arc<Link>, namespace: &str) -> Self {
        Self { link, layout: Layout::new(namespace) }
    }

    fn request(&self, script: &'static Script, kind: Kind, id: BucketId) -> Request {
        Request::script(script, self.layout.key(kind, &format!("{:032x}", id.0)))
    }
}

impl RateStore for RedisRates {
    fn charge(&self, id: BucketId, charge: Charge) -> Reply<'_, Duration> {
        let request = self
            .request(&CHARGE, Kind::Rate, id)
            .number(charge.cost.as_micros())
            .number(charge.capacity.as_micros())
            .number(u8::from(charge.when_full == WhenFull::Reserve));
        Box::pin(async { self.link.send_one(request).await.parse().map(Duration::from_micros) })
    }

    fn attend(&self, id: BucketId, process: u64) -> Reply<'_, u32> {
        let request =
            self.request(&ATTEND, Kind::Attendance, id).number(process).number(millis(ATTENDANCE));
        Box::pin(async { self.link.send_one(request).await.parse() })
    }
}

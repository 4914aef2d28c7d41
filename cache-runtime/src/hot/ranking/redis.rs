//! One sorted set for each window, which expires soon after it.

use std::sync::Arc;
use std::time::Duration;

use super::{Count, CountStore, Window};
use crate::clock::millis;
use crate::error::RedisFault;
use crate::function::registry;
use crate::key::Key;
use crate::redis::{Request, Script};
use crate::store::Pending;
use crate::store::names::Prefix;
use crate::store::redis::RedisStore;

static ADD: Script = Script::new("", include_str!("add.lua"));

const MAX_RANKED: usize = 10_000;

pub(crate) struct RedisCounts(pub(crate) Arc<RedisStore>);

impl RedisCounts {
    fn ranking(&self, window: Window) -> String {
        self.0.names().key(Prefix::Hot, &format!("{}:{}", window.length, window.number))
    }

    /// As [`CountStore::top`], with each function's name and whichever program has it.
    pub(crate) async fn named_top(
        &self,
        window: Window,
        limit: usize,
        least: u64,
    ) -> Result<Vec<(String, Key, u64)>, RedisFault> {
        let request = Request::command("ZREVRANGEBYSCORE", self.ranking(window)).arg("+inf");
        let request = request.number(least).arg("WITHSCORES").arg("LIMIT").arg("0").number(limit);
        let ranked: Vec<(Vec<u8>, String)> = self.0.link.send_one(request).await.parse()?;
        Ok(ranked.iter().filter_map(|(member, score)| parse(member, score)).collect())
    }
}

/// The key's length in words, the key, and the function's name.
fn member(count: &Count) -> Vec<u8> {
    let mut member = vec![u8::try_from(count.key.words().len()).unwrap_or(u8::MAX)];
    count.key.write_wire(&mut member);
    member.extend_from_slice(registry::all()[count.function].name.as_bytes());
    member
}

fn parse(member: &[u8], score: &str) -> Option<(String, Key, u64)> {
    let (words, rest) = member.split_first()?;
    let (key, name) = rest.split_at_checked(usize::from(*words) * size_of::<u64>())?;
    Some((str::from_utf8(name).ok()?.into(), Key::from_wire(key)?, score.parse().ok()?))
}

impl CountStore for RedisCounts {
    fn now(&self) -> Pending<'_, Duration> {
        // Every reply carries its server's time. One fixed key makes a cluster use one clock.
        let request = Request::command("GET", self.0.names().key(Prefix::Hot, "clock"));
        Box::pin(async {
            let reply = self.0.link.send_one(request).await;
            let now = Duration::from_millis(reply.time.millis);
            reply.bytes().map(|_| now)
        })
    }

    fn add<'a>(&'a self, window: Window, counts: &'a [Count]) -> Pending<'a, ()> {
        let write = |bytes: &mut Vec<u8>| {
            for count in counts {
                let member = member(count);
                bytes.extend(count.calls.to_be_bytes());
                bytes.extend(u32::try_from(member.len()).unwrap_or(u32::MAX).to_be_bytes());
                bytes.extend(member);
            }
        };
        let request = Request::script(&ADD, self.ranking(window));
        let request = request.number(millis(window.kept_for())).number(MAX_RANKED).arg_with(write);
        Box::pin(async { self.0.link.send_one(request).await.parse() })
    }

    fn top(&self, window: Window, limit: usize, least: u64) -> Pending<'_, Vec<Count>> {
        let own = |(name, key, calls): (String, _, _)| {
            Some(Count { function: registry::index_of(&name)?, key, calls })
        };
        Box::pin(async move {
            Ok(self.named_top(window, limit, least).await?.into_iter().filter_map(own).collect())
        })
    }
}

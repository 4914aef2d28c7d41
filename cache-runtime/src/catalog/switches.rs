//! The functions that an operator has turned off: a sorted set of names, by when that ends.

use crate::clock::{Moment, millis};
use crate::error::RedisFault;
use crate::redis::Request;
use crate::store::LONGEST_EXPIRY;
use crate::store::names::Prefix;
use crate::store::redis::RedisStore;

/// Each function that is off, and until when.
pub(crate) async fn read(redis: &RedisStore) -> Result<Vec<(String, Moment)>, RedisFault> {
    let request = Request::command("ZREVRANGEBYSCORE", redis.names().key(Prefix::Switches, ""));
    let reply = redis.link.send_upkeep(request.arg("+inf").arg("0").arg("WITHSCORES")).await;
    let time = reply.time;
    let switches: Vec<(Vec<u8>, String)> = match reply.parse() {
        Err(RedisFault::WrongType) => Vec::new(),
        switches => switches?,
    };
    let switch = |(name, end): (Vec<u8>, String)| {
        Some((String::from_utf8(name).ok()?, time.to_local(end.parse().ok()?)))
    };
    Ok(switches.into_iter().filter_map(switch).filter(|&(_, end)| end > time.local).collect())
}

/// A switch may be meant to outlast any key.
pub(super) async fn renew(redis: &RedisStore) {
    let request = Request::command("PEXPIRE", redis.names().key(Prefix::Switches, ""));
    _ = redis.link.send_upkeep(request.number(millis(LONGEST_EXPIRY))).await;
}

#[cfg(feature = "admin")]
pub(crate) async fn set(
    redis: &RedisStore,
    function: &str,
    off_for: std::time::Duration,
) -> Result<(), RedisFault> {
    /// Longer than a [`Moment`] reaches, and exact as a score.
    const FOR_EVER: u64 = 1 << 50;
    static SWITCH: crate::redis::Script = crate::redis::Script::new("", include_str!("switch.lua"));

    let request = Request::script(&SWITCH, redis.names().key(Prefix::Switches, "")).arg(function);
    let request = request.number(millis(off_for).min(FOR_EVER)).number(millis(LONGEST_EXPIRY));
    let request = request.arg(&redis.requests.channel).arg(crate::store::message::ROLL_CALL);
    redis.link.send_upkeep(request).await.parse()
}

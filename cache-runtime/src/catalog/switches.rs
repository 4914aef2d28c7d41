//! The functions that an operator has turned off: a sorted set of names, by when that ends. One
//! that is on again stays, so that a process can tell that from a switch which Redis has lost.

use std::time::Duration;

use crate::clock::{Moment, millis};
use crate::error::RedisFault;
use crate::redis::{Request, Script};
use crate::store::LONGEST_EXPIRY;
use crate::store::message::ROLL_CALL;
use crate::store::names::Prefix;
use crate::store::redis::RedisStore;

static SWITCH: Script = Script::new("", include_str!("switch.lua"));

/// Milliseconds that are longer than a [`Moment`] reaches, and exact as a score.
const FOR_EVER: u64 = 1 << 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setter {
    #[cfg(feature = "admin")]
    Operator,
    /// It only puts back what has been lost.
    Process,
}

/// Each function that has been turned off, and until when.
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
    Ok(switches.into_iter().filter_map(switch).collect())
}

/// A switch may be meant to outlast any key.
pub(super) async fn renew(redis: &RedisStore) {
    let request = Request::command("PEXPIRE", redis.names().key(Prefix::Switches, ""));
    _ = redis.link.send_upkeep(request.number(millis(LONGEST_EXPIRY))).await;
}

/// `Duration::ZERO` turns the function on.
pub(crate) async fn set(
    redis: &RedisStore,
    (function, off_for): (&str, Duration),
    setter: Setter,
) -> Result<(), RedisFault> {
    let request = Request::script(&SWITCH, redis.names().key(Prefix::Switches, "")).arg(function);
    let request = request.arg(if setter == Setter::Process { "NX" } else { "CH" });
    let request = request.number(millis(off_for).min(FOR_EVER)).number(millis(LONGEST_EXPIRY));
    redis.link.send_upkeep(request.arg(&redis.requests.channel).arg(ROLL_CALL)).await.parse()
}

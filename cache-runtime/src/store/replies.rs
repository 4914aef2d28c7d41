//! What the replies to an entry's [`Requests`](super::requests::Requests) mean.

use std::time::Duration;

use redis::Value;

use super::tokens::{new_fence, stamp_at, token_count};
use super::{Claim, Claimed, Grant, Made, Query, Read, Seen, Settled, Settlement, View};
use crate::clock::{Clock, ServerTime};
use crate::envelope::{Envelope, Revision, Stamp};
use crate::error::RedisFault;
use crate::redis::Replies;

#[inline]
pub(super) fn read(
    &Query { at, field, claim }: &Query<'_>,
    replies: &mut Replies,
) -> Result<Read, RedisFault> {
    let (value, stamp) = (replies.take(), stamp_at(replies, at));
    replies.skip(if at.variant.lasting { token_count(at) + 1 } else { 0 });
    let (time, stamp) = (value.time, stamp?);
    let grant = match (&value.value, claim) {
        (Ok(revision @ Value::Int(_)), Some(claim)) => {
            let guess = claim.view.stamp.ok_or(RedisFault::Unexpected)?;
            Some(grant_of_new_key(claim, revision, guess)?)
        }
        _ => None,
    };
    let (seen, envelope) = match value.bytes()?.map(|it| Envelope::from_bytes(it, time)) {
        None => (Seen::Nothing, None),
        Some(None) => (Seen::Garbage, None),
        Some(Some((envelope, stamped))) => {
            (Seen::Revision(envelope.revision), (Some(stamped) == stamp).then_some(envelope))
        }
    };
    Ok(Read { envelope, view: View { field, seen, stamp, ..View::default() }, grant })
}

/// What `claim.lua` has answered.
pub(super) fn claimed(claim: &Claim, reply: Value, stamp: Stamp) -> Result<Claimed, RedisFault> {
    let Value::Array(reply) = reply else {
        return grant_of_new_key(claim, &reply, stamp).map(Claimed::Granted);
    };
    match &reply[..] {
        [_] => Ok(Claimed::Changed),
        [_, left] => Ok(Claimed::Held(Duration::from_millis(number(left)?))),
        [_, now, fence, revision] => Ok(Claimed::Granted(Grant {
            fence: number(fence)?,
            made: if number(fence)? == new_fence(claim) { Made::Fence } else { Made::Nothing },
            revision: Revision(number(revision)?),
            stamp,
            time: time_of_script(number(now)?),
        })),
        _ => Err(RedisFault::Unexpected),
    }
}

/// A new key's revision is the time in microseconds.
fn grant_of_new_key(claim: &Claim, revision: &Value, stamp: Stamp) -> Result<Grant, RedisFault> {
    let (fence, micros) = (new_fence(claim), number(revision)?);
    let (revision, time) = (Revision(micros), time_of_script(micros / 1000));
    Ok(Grant { fence, made: Made::Key, revision, stamp, time })
}

pub(super) fn settled(
    Settlement { at, grant, .. }: &Settlement<'_>,
    replies: &mut Replies,
) -> Result<Settled, RedisFault> {
    let (outcome, stamp) = (replies.take().value, stamp_at(replies, at));
    Ok(match (outcome?, stamp? == Some(grant.stamp)) {
        (Value::Int(3), true) => Settled::Replaced,
        (Value::Int(2), true) => Settled::Accepted,
        (Value::Int(1), true) => Settled::Outrun,
        _ => Settled::Fenced,
    })
}

/// The time that a script has just answered with. It read its clock before now, so times that are
/// written with this err early.
pub(crate) fn time_of_script(millis: u64) -> ServerTime {
    ServerTime { millis, local: Clock::System.now() + Clock::System.lag() }
}

fn number(value: &Value) -> Result<u64, RedisFault> {
    match *value {
        Value::Int(number) => number.try_into().ok(),
        _ => redis::from_redis_value_ref(value).ok(),
    }
    .ok_or(RedisFault::Unexpected)
}

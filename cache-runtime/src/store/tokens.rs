//! Tokens in Redis: random numbers that an invalidation deletes, and that a stamp is the sum of.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::requests::{PRELUDE, expiry};
use super::{Address, Claim, LONGEST_EXPIRY, Subject, random_word};
use crate::envelope::Stamp;
use crate::error::RedisFault;
use crate::redis::{Replies, Request, Script};

static TOKEN: Script = Script::new(PRELUDE, include_str!("scripts/token.lua"));
static MINT: Script = Script::new(PRELUDE, include_str!("scripts/mint.lua"));

/// The function's, and one for each tag.
pub(super) fn token_count(at: &Address) -> usize {
    1 + at.tags.len()
}

/// Gives a token, after making it if there is none.
pub(crate) fn mint_token(key: String, keep_for: Duration) -> Request {
    Request::script(&TOKEN, key).number(expiry(keep_for)).number(random_token())
}

/// Gives a token if there is one, after lengthening its life.
pub(super) fn renew_token(key: String, keep_for: Duration) -> Request {
    Request::script(&TOKEN, key).number(expiry(keep_for)).arg("")
}

fn random_token() -> u64 {
    token(random_word())
}

/// A fence or token of at most 18 digits. It is random because a counter would start again after
/// an eviction, and revive old values.
fn token(random: u64) -> u64 {
    random % 999_999_999_999_999_999 + 1
}

/// The stamp of `at`, whose tokens are the next replies.
pub(super) fn stamp_at(replies: &mut Replies, at: &Address) -> Result<Option<Stamp>, RedisFault> {
    Ok(stamp(replies, token_count(at))?.map(|tokens| at.stamp(tokens)))
}

/// The stamp of the next `count` replies, which are tokens in any order; `None` if one is missing.
pub(crate) fn stamp(replies: &mut Replies, count: usize) -> Result<Option<Stamp>, RedisFault> {
    let mut sum = Ok(Some(0_u64));
    // All are taken, even after a fault, since the next key's replies follow them.
    for token in (0..count).map(|_| replies.take().digest()) {
        sum = sum.and_then(|sum| Ok(sum.zip(token?).map(|(sum, it)| sum.wrapping_add(it))));
    }
    Ok(sum?.map(Stamp))
}

/// The fence that a claim makes if the key has none.
pub(super) fn new_fence(claim: &Claim) -> u64 {
    token(claim.number)
}

/// A token's part of a stamp.
pub(super) fn digest(token: &[u8]) -> u64 {
    xxh3_64(token)
}

/// Gives the token of a dependency, which `key` holds.
pub(super) fn read(key: String, subject: &Subject) -> Request {
    match subject {
        Subject::Entry { .. } => Request::command("HGET", key).arg("f"),
        Subject::Tag(_) | Subject::Function(_) => Request::shared_get(key),
    }
}

/// `mint.lua`, but for the channel and the marker.
pub(super) fn mint(key: String, subject: &Subject, keep_for: Duration) -> Request {
    let (kind, keep_for) = match subject {
        Subject::Entry { .. } => ("entry", keep_for),
        Subject::Tag(_) => ("", keep_for),
        Subject::Function(_) => ("", LONGEST_EXPIRY),
    };
    Request::script(&MINT, key).arg(kind).number(expiry(keep_for)).number(random_token())
}

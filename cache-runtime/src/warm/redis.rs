//! Offers to Redis: one round trip for the tokens and the time, and one for the values.

use std::time::Duration;

use foldhash::HashMap;

use super::offer::Offer;
use crate::envelope::{Revision, Stamp};
use crate::error::RedisFault;
use crate::redis::{Deadline, Request, Script};
use crate::store::redis::RedisStore;
use crate::store::replies::time_of_script;
use crate::store::requests::{PRELUDE, expiry};
use crate::store::tokens::{mint_token, stamp};
use crate::store::{Each, Field, LONGEST_EXPIRY, Subject};

static OFFER: Script = Script::new(PRELUDE, include_str!("offer.lua"));
static NOW: Script = Script::new(PRELUDE, include_str!("now.lua"));

/// Each token's part of a stamp, by its subject.
type Tokens = HashMap<Subject, Result<Stamp, RedisFault>>;

pub(super) async fn offer(offers: &[&Offer], redis: &RedisStore) -> Result<Each<bool>, RedisFault> {
    let (tokens, microseconds) = tokens_and_time(offers, redis).await?;
    let (time, revision) = (time_of_script(microseconds / 1000), Revision(microseconds));
    let mut requests = Vec::with_capacity(offers.len());
    let mut ask = |Offer { at, envelope, keep_for }: &Offer| {
        let add = |sum: u64, subject| tokens[&subject].map(|token| sum.wrapping_add(token.0));
        let stamp = at.stamp(Stamp(at.wide_subjects().try_fold(0, add)?));
        let request = redis.requests.entry_script(&OFFER, at, Field::Main).number(stamp.0);
        let request = request.number(revision.0).number(expiry(*keep_for));
        let given = (revision, stamp, at.stamp_inputs());
        requests.push(request.arg_with(|bytes| envelope.write(bytes, given, time)));
        Ok(())
    };
    let asked: Each<()> = offers.iter().map(|offer| ask(offer)).collect();
    let mut replies = redis.link.send(requests, Deadline::None).await;
    Ok(asked.into_iter().map(|asked| asked.and_then(|()| replies.take().parse())).collect())
}

/// Makes or renews the offers' tokens, and reads the server's microseconds.
async fn tokens_and_time(
    offers: &[&Offer],
    redis: &RedisStore,
) -> Result<(Tokens, u64), RedisFault> {
    let mut lives = HashMap::<Subject, Duration>::default();
    for offer in offers {
        for subject in offer.at.wide_subjects() {
            let life = if let Subject::Tag(_) = subject { offer.keep_for } else { LONGEST_EXPIRY };
            let longest = lives.entry(subject).or_default();
            *longest = life.max(*longest);
        }
    }
    // Any key will do. It only picks a server.
    let now =
        Request::script(&NOW, redis.names().of(lives.keys().next().ok_or(RedisFault::Unexpected)?));
    let mints = lives.iter().map(|(subject, life)| mint_token(redis.names().of(subject), *life));
    let mut replies =
        redis.link.send([now].into_iter().chain(mints).collect(), Deadline::None).await;
    let microseconds = replies.take().parse()?;
    let mut token = || stamp(&mut replies, 1)?.ok_or(RedisFault::Unexpected);
    Ok((lives.into_keys().map(|subject| (subject, token())).collect(), microseconds))
}

//! Storing many values that no load made: one script for each, and one for each distinct token.

use std::time::Duration;

use foldhash::HashMap;
use redis::Value;

use super::entries::{NOW, OFFER, RedisEntries, expiry, number, random_token, stamp, token_script};
use crate::clock::{Clock, ServerTime};
use crate::envelope::{Revision, Stamp};
use crate::error::RedisFault;
use crate::redis::Request;
use crate::store::{Change, LONGEST_EXPIRY, Lane, Offer, Offered};

/// What a claim would have told each offer.
struct Terms {
    /// Each token's part of a stamp, by the change that replaces the token.
    tokens: HashMap<Change, Result<Stamp, RedisFault>>,
    time: ServerTime,
    revision: Revision,
}

impl RedisEntries {
    pub(super) async fn offer_all(&self, offers: Vec<Offer>) -> Result<Vec<Offered>, RedisFault> {
        let terms = self.terms_for(&offers).await?;
        let mut requests = Vec::with_capacity(offers.len());
        let mut request = |offer| self.offer_script(offer, &terms).map(|it| requests.push(it));
        let sent: Vec<_> = offers.into_iter().map(&mut request).collect();
        let mut replies = self.send(requests).await.into_iter();
        // An invalidation that came just before an offer must be known when the offer is judged.
        let caught_up = self.link.catch_up().await;
        let mut reply = || match replies.next().ok_or(RedisFault::Unexpected)?.value? {
            Value::Int(1) => caught_up.map(|()| true),
            _ => Ok(false),
        };
        Ok(sent.into_iter().map(|sent| sent.and_then(|()| reply())).collect())
    }

    /// Makes or renews the tokens, and reads the time.
    async fn terms_for(&self, offers: &[Offer]) -> Result<Terms, RedisFault> {
        let mut lives = HashMap::<Change, Duration>::default();
        for offer in offers {
            for change in offer.at.wide_changes() {
                let life =
                    if let Change::Tag(_) = change { offer.keep_for } else { LONGEST_EXPIRY };
                let longest = lives.entry(change).or_default();
                *longest = life.max(*longest);
            }
        }
        let mint = |(change, life): (&Change, &Duration)| {
            token_script(&self.key_of(change), *life).number(random_token())
        };
        let first = offers.first().ok_or(RedisFault::Unexpected)?;
        let now = Request::script(&NOW, self.hash(&first.at));
        let mut replies = self.send(lives.iter().map(mint).chain([now]).collect()).await;
        let microseconds = number(&replies.pop().ok_or(RedisFault::Unexpected)?.value?)?;
        // The server read its clock before this, so times written with it err early.
        let local = Clock::System.now() + Clock::System.lag();
        let token = |reply| stamp([reply].into_iter())?.ok_or(RedisFault::Unexpected);
        Ok(Terms {
            tokens: lives.into_keys().zip(replies.into_iter().map(token)).collect(),
            time: ServerTime { millis: microseconds / 1000, local },
            revision: Revision(microseconds),
        })
    }

    fn offer_script(&self, offer: Offer, terms: &Terms) -> Result<Request, RedisFault> {
        let Offer { at, mut envelope, keep_for } = offer;
        let mut stamp = Stamp(0);
        for change in at.wide_changes() {
            stamp.0 = stamp.0.wrapping_add(terms.tokens[&change]?.0);
        }
        envelope.revision = terms.revision;
        Ok(Request::script(&OFFER, self.hash(&at))
            .arg(self.names(&at).value_field(Lane::Main))
            .number(stamp.0)
            .number(terms.revision.0)
            .number(expiry(keep_for))
            .arg(envelope.into_bytes(stamp, terms.time)))
    }
}

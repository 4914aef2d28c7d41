//! Shared values in Redis: a hash for each key, and a random token for each function and tag.

use std::sync::Arc;
use std::time::Duration;

use redis::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::layout::{self, Kind, Layout, Names};
use super::message;
use crate::clock::{Clock, ServerTime, millis};
use crate::config::{Config, RedisTarget};
use crate::envelope::{Envelope, Revision, Stamp};
use crate::error::{Error, RedisFault};
use crate::redis::{self as link, Deadline, Link, LinkEvent, LinkSettings, Request, Script};
use crate::store::{
    Address, Change, Claim, Claimed, Effect, Entries, Event, Grant, LONGEST_EXPIRY, Lane, Listener,
    Mode, Offer, Offered, ProcessId, Read, Reply, Seen, Settled, View, Write,
};

const PRELUDE: &str = include_str!("scripts/prelude.lua");
static CLAIM: Script = Script::new(PRELUDE, include_str!("scripts/claim.lua"));
static SETTLE: Script = Script::new(PRELUDE, include_str!("scripts/settle.lua"));
static RENEW: Script = Script::new(PRELUDE, include_str!("scripts/renew.lua"));
static OUTDATE: Script = Script::new(PRELUDE, include_str!("scripts/outdate.lua"));
static TOKEN: Script = Script::new(PRELUDE, include_str!("scripts/token.lua"));
pub(super) static OFFER: Script = Script::new(PRELUDE, include_str!("scripts/offer.lua"));
pub(super) static NOW: Script = Script::new(PRELUDE, include_str!("scripts/now.lua"));
static DROP: Script = Script::new("", include_str!("scripts/drop.lua"));

/// The life of a tag's token until a value that carries it is stored.
const NEW_TAG_EXPIRY: Duration = Duration::from_mins(10);
/// One fill in this many renews its function's token, which lives for a month.
const FILLS_PER_RENEWAL: u32 = 64;

pub(crate) struct RedisEntries {
    pub(super) link: Arc<Link>,
    layout: Layout,
    channel: String,
}

impl RedisEntries {
    /// Connects, and from then on tells `listener` what other processes announce.
    pub(crate) async fn open(
        target: &RedisTarget,
        config: &Config,
        process: ProcessId,
        listener: Listener,
    ) -> Result<Self, Error> {
        let layout = Layout::new(&config.namespace);
        let channel = layout.channel(target.database());
        let settings = LinkSettings {
            timeout: config.redis_timeout,
            require: config.require_redis,
            channels: vec![channel.clone(), layout::own_channel(&channel, process)],
            probe_key: layout.key(Kind::Probe, ""),
            on_message: {
                let listener = listener.clone();
                Arc::new(move |bytes| match message::parse(bytes) {
                    Some((sender, event)) if sender != process => listener(event),
                    Some(_) => {}
                    None => listener(Event::Gap),
                })
            },
        };
        let on_event = move |event: LinkEvent| {
            listener(match event {
                LinkEvent::Gap => Event::Gap,
                LinkEvent::HeardUpTo(moment) => Event::HeardUpTo(moment),
                LinkEvent::Down => Event::Down,
                LinkEvent::Up => Event::Up,
                LinkEvent::Restarted => Event::Restarted,
                LinkEvent::MasterChanged => Event::MasterChanged,
            });
        };
        let link = Arc::new(Link::open(target, settings, Arc::new(on_event)).await?);
        Ok(Self { link, layout, channel })
    }

    pub(crate) fn link(&self) -> &Arc<Link> {
        &self.link
    }

    pub(super) async fn send(&self, requests: Vec<Request>) -> Vec<link::Reply> {
        let count = requests.len();
        let mut replies = self.link.send(requests, Deadline::Timeout).await;
        (0..count).map(|_| replies.take()).collect()
    }

    /// The key that `change` deletes or alters.
    pub(super) fn key_of(&self, change: &Change) -> String {
        match change {
            Change::Key { function, key, .. } => self.layout.keyed(Kind::Entry, function, key),
            Change::Tag(tag) => self.layout.keyed(Kind::TagToken, "", tag),
            Change::Clear(function) | Change::Overflow(function) => {
                self.layout.key(Kind::ClearToken, function)
            }
        }
    }

    pub(super) fn names<'a>(&self, at: &'a Address) -> &'a Names {
        at.variant.names.get_or_init(|| Names::new(&self.layout, &at.variant))
    }

    pub(super) fn hash(&self, at: &Address) -> String {
        self.names(at).hash(&at.key)
    }

    fn tag_tokens(&self, at: &Address) -> impl Iterator<Item = Arc<str>> {
        at.tags.iter().map(|tag| self.layout.keyed(Kind::TagToken, "", tag).into())
    }

    /// The value and then its tokens, and for a lasting value their renewals.
    fn read_requests(&self, at: &Address, lane: Lane) -> Vec<Request> {
        let (names, hash) = (self.names(at), self.hash(at));
        let tokens = || [names.clear_token.clone()].into_iter().chain(self.tag_tokens(at));
        let mut requests = Vec::with_capacity(2 + at.tags.len());
        requests.push(
            Request::command("HGET", hash.clone())
                .arg(names.value_field(lane))
                .expecting(names.size.clone()),
        );
        requests.extend(tokens().map(Request::shared_get));
        if at.variant.lasting {
            let renew =
                |key: &str| Request::command("PEXPIRE", key.into()).number(millis(LONGEST_EXPIRY));
            requests.extend(tokens().map(|key| renew(&key)).chain([renew(&hash)]));
        }
        requests
    }

    /// A script on a key's hash, with the arguments that name the variant and the claim.
    fn claim_script(&self, script: &'static Script, at: &Address, claim: Claim) -> Request {
        Request::script(script, self.hash(at))
            .arg(self.names(at).value_field(claim.view.lane))
            .arg(format!("{:016x}.{:x}", claim.process.0, claim.number))
    }

    /// As [`Self::claim_script`], with what it takes to wake the waiters.
    fn waking_script(&self, script: &'static Script, at: &Address, claim: Claim) -> Request {
        let wake = message::wake(&at.variant.function, &at.key);
        self.claim_script(script, at, claim).arg(&self.channel).arg(wake)
    }

    /// Makes the tokens that are missing, and returns the stamp of them all.
    async fn mint(&self, at: &Address) -> Result<Stamp, RedisFault> {
        let mint = |key: &str, expiry| token_script(key, expiry).number(random_token());
        let mut requests = vec![mint(&self.names(at).clear_token, LONGEST_EXPIRY)];
        requests.extend(self.tag_tokens(at).map(|key| mint(&key, NEW_TAG_EXPIRY)));
        stamp(self.send(requests).await.into_iter())?.ok_or(RedisFault::Unexpected)
    }
}

impl Entries for RedisEntries {
    fn read<'a>(&'a self, at: &'a Address, lane: Lane) -> Reply<'a, Read> {
        Box::pin(async move {
            let mut replies = self.send(self.read_requests(at, lane)).await.into_iter();
            let reply = replies.next().ok_or(RedisFault::Unexpected)?;
            let stamp = stamp(replies.take(1 + at.tags.len()))?;
            let time = reply.time;
            let (seen, envelope) = match bytes(reply)?.map(|it| Envelope::from_bytes(it, time)) {
                None => (Seen::Nothing, None),
                Some(None) => (Seen::Garbage, None),
                Some(Some((envelope, stamped))) => (
                    Seen::Revision(envelope.revision),
                    (Some(stamped) == stamp).then_some(envelope),
                ),
            };
            Ok(Read { envelope, view: View { lane, seen, stamp, ..View::default() } })
        })
    }

    fn claim<'a>(&'a self, at: &'a Address, claim: Claim) -> Reply<'a, Claimed> {
        Box::pin(async move {
            let stamp = match claim.view.stamp {
                Some(stamp) => stamp,
                None => self.mint(at).await?,
            };
            let request = self.claim_script(&CLAIM, at, claim).number(stamp.0);
            let request = match claim.view.seen {
                Seen::Nothing => request.arg(""),
                Seen::Revision(revision) => request.number(revision.0),
                Seen::Garbage => request.arg("?"),
            };
            let request = match claim.mode {
                Mode::Exclusive => request.number(expiry(claim.lease)),
                Mode::Beside => request.arg(""),
            };
            let new_fence = random_token();
            let request = request.number(expiry(claim.fence_for)).number(new_fence);
            let (millis, fence, revision) = match self.link.send_one(request).await.value? {
                Value::Array(reply) => match &reply[..] {
                    [_] => return Ok(Claimed::Changed),
                    [_, left] => return Ok(Claimed::Held(Duration::from_millis(number(left)?))),
                    [_, now, fence, revision] => (number(now)?, number(fence)?, number(revision)?),
                    _ => return Err(RedisFault::Unexpected),
                },
                // A new key's revision is the time in microseconds.
                revision => number(&revision).map(|micros| (micros / 1000, new_fence, micros))?,
            };
            // The server read its clock before this, so times written with it err early.
            let time = ServerTime { millis, local: Clock::System.now() + Clock::System.lag() };
            Ok(Claimed::Granted(Grant { claim, fence, revision: Revision(revision), stamp, time }))
        })
    }

    fn settle<'a>(&'a self, at: &'a Address, grant: &'a Grant, write: Write) -> Reply<'a, Settled> {
        Box::pin(async move {
            let request = self.waking_script(&SETTLE, at, grant.claim);
            let request = request.number(grant.fence).number(grant.revision.0);
            let (request, keep_for) = match write {
                Write::Fill { envelope, keep_for } => {
                    let bytes = envelope.into_bytes(grant.stamp, grant.time);
                    (request.number(expiry(keep_for)).arg(bytes), keep_for)
                }
                Write::Remove => (request.arg("").arg(""), Duration::ZERO),
            };
            // The tokens are in other slots, so they are checked beside the script. A value that
            // it stored under an old stamp is a miss to every reader.
            let clear_token = &self.names(at).clear_token;
            let clear_token = if fastrand::u32(..FILLS_PER_RENEWAL) == 0 {
                token_script(clear_token, LONGEST_EXPIRY).arg("")
            } else {
                Request::shared_get(clear_token.clone())
            };
            let mut requests = vec![request, clear_token];
            requests.extend(self.tag_tokens(at).map(|key| token_script(&key, keep_for).arg("")));

            let mut replies = self.send(requests).await.into_iter();
            let outcome = number(&replies.next().ok_or(RedisFault::Unexpected)?.value?)?;
            Ok(match (outcome, stamp(replies)? == Some(grant.stamp)) {
                (2, true) => Settled::Accepted,
                (1, true) => Settled::Outrun,
                _ => Settled::Fenced,
            })
        })
    }

    fn renew<'a>(&'a self, at: &'a Address, claim: Claim) -> Reply<'a, ()> {
        let request = self.waking_script(&RENEW, at, claim);
        let request = request.number(millis(claim.lease)).number(expiry(claim.fence_for));
        Box::pin(async move { self.link.send_one(request).await.value.map(drop) })
    }

    fn offer(&self, offers: Vec<Offer>) -> Reply<'_, Vec<Offered>> {
        Box::pin(self.offer_all(offers))
    }

    fn apply<'a>(&'a self, change: &'a Change, sender: ProcessId) -> Reply<'a, ()> {
        let key = self.key_of(change);
        let effect = if let Change::Key { effect, .. } = change { *effect } else { Effect::Drop };
        let announcing = |script| {
            let message = message::changed(change, sender);
            Request::script(script, key.clone()).arg(&self.channel).arg(message)
        };
        let request = match effect {
            Effect::Drop => announcing(&DROP),
            Effect::Expire => announcing(&OUTDATE).arg(""),
            Effect::KeepOnly(revision) => announcing(&OUTDATE).number(revision.0),
        };
        Box::pin(async move { self.link.send_one(request).await.value.map(drop) })
    }

    fn is_up(&self) -> bool {
        self.link.is_up()
    }
}

pub(super) fn token_script(key: &str, keep_for: Duration) -> Request {
    Request::script(&TOKEN, key.into()).number(expiry(keep_for))
}

/// A fence or token of at most 18 digits. It is random because a counter would start again after
/// an eviction, and revive old values.
pub(super) fn random_token() -> u64 {
    crate::store::random_word() % 999_999_999_999_999_999 + 1
}

pub(super) fn expiry(span: Duration) -> u64 {
    millis(span.min(LONGEST_EXPIRY)).max(1)
}

/// The stamp of some tokens, in any order; `None` if one is missing.
pub(super) fn stamp(
    tokens: impl Iterator<Item = link::Reply>,
) -> Result<Option<Stamp>, RedisFault> {
    let mut sum = 0u64;
    for token in tokens {
        let Some(token) = bytes(token)? else { return Ok(None) };
        sum = sum.wrapping_add(xxh3_64(&token));
    }
    Ok(Some(Stamp(sum)))
}

/// A string reply. A key of the wrong type counts as absent; the next script replaces it.
fn bytes(reply: link::Reply) -> Result<Option<Vec<u8>>, RedisFault> {
    match reply.value {
        Ok(Value::BulkString(bytes)) => Ok(Some(bytes)),
        Ok(_) | Err(RedisFault::WrongType) => Ok(None),
        Err(fault) => Err(fault),
    }
}

pub(super) fn number(value: &Value) -> Result<u64, RedisFault> {
    redis::from_redis_value_ref(value).map_err(|_| RedisFault::Unexpected)
}

//! The store in Redis: a hash for each key, and a random token for each function and tag.

use std::io::Write as _;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::markers::{Marker, Markers};
use super::names::{self, Names, Prefix, ROOM_FOR_KEY};
use super::{
    Address, Change, Claim, Claimed, Each, Effect, Event, Field, Grant, LONGEST_EXPIRY, Listener,
    Mode, Pending, PendingEach, ProcessId, Read, Seen, Server, Settled, Settlement, Store, Subject,
    View, Write, message, random_word,
};
use crate::clock::{Clock, ServerTime, millis};
use crate::config::{Config, RedisTarget};
use crate::envelope::{Envelope, Revision, Stamp};
use crate::error::{Error, RedisFault};
use crate::function::registry;
use crate::redis::{Deadline, Link, LinkEvent, LinkSettings, Replies, ReplySize, Request, Script};

/// What the scripts on an entry's hash share.
pub(crate) const PRELUDE: &str = include_str!("scripts/prelude.lua");
static CLAIM: Script = Script::new(PRELUDE, include_str!("scripts/claim.lua"));
static SETTLE: Script = Script::new(PRELUDE, include_str!("scripts/settle.lua"));
static RENEW: Script = Script::new(PRELUDE, include_str!("scripts/renew.lua"));
static OUTDATE: Script = Script::new(PRELUDE, include_str!("scripts/outdate.lua"));
static TOKEN: Script = Script::new(PRELUDE, include_str!("scripts/token.lua"));
static MINT: Script = Script::new(
    concat!(include_str!("scripts/prelude.lua"), "local marked\n"),
    include_str!("scripts/mint.lua"),
);
static DROP: Script = Script::new("", include_str!("scripts/drop.lua"));

/// The life of a tag's token until a value that carries it is stored.
const NEW_TAG_EXPIRY: Duration = Duration::from_mins(10);
/// One fill in this many renews its function's token, which lives for a month.
const FILLS_PER_RENEWAL: u32 = 64;
/// The longest wait for a marker, unless `redis_timeout` is shorter. No copy is trusted beyond it.
const LONGEST_MARKER_WAIT: Duration = Duration::from_secs(2);
/// A bus loses messages only when a link is given up, which takes several times as long.
const BUS_CHECK_EVERY: Duration = Duration::from_secs(2);
const BUS_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct RedisStore {
    pub(crate) link: Link,
    pub(crate) names: Names,
    channel: String,
    own_channel: String,
    markers: Arc<Markers>,
    marker_wait: Duration,
    /// By the functions' indices.
    functions: Box<[OnceLock<FunctionKeys>]>,
}

/// What the keys of one function share, so that a call need not work it out.
struct FunctionKeys {
    hash_prefix: String,
    token: String,
    envelope_size: Arc<ReplySize>,
}

impl RedisStore {
    /// Connects, and from then on tells `listener` what other processes announce.
    pub(crate) async fn open(
        target: &RedisTarget,
        config: &Config,
        process: ProcessId,
        listener: Listener,
    ) -> Result<Self, Error> {
        let names = Names::new(&config.namespace);
        let channel = names.channel(target.database());
        let own_channel = names::own_channel(&channel, process);
        let markers = Arc::<Markers>::default();
        let (hear, its_markers) = (listener.clone(), markers.clone());
        let settings = LinkSettings {
            timeout: config.redis_timeout,
            require: config.require_redis,
            channels: vec![channel.clone(), own_channel.clone()],
            probe_key: names.key(Prefix::Probe, ""),
            on_message: Arc::new(move |bytes| match message::parse(bytes) {
                Some((sender, _)) if sender == process => {}
                Some((_, event)) => hear(event),
                None => match message::parse_marker(bytes) {
                    Some(number) => its_markers.hear(number),
                    // It may be a later release's invalidation.
                    None => hear(Event::Link(LinkEvent::Gap)),
                },
            }),
        };
        let link =
            Link::open(target, settings, Arc::new(move |it| listener(Event::Link(it)))).await?;
        let functions = registry::all().iter().map(|_| OnceLock::new()).collect();
        let marker_wait = config.redis_timeout.min(LONGEST_MARKER_WAIT);
        Ok(Self { link, names, channel, own_channel, markers, marker_wait, functions })
    }

    /// Tells of a gap whenever a cluster's bus does not carry a message in time. It never ends.
    pub(crate) async fn watch_bus(self: Arc<Self>, on_gap: impl Fn()) {
        loop {
            tokio::time::sleep(BUS_CHECK_EVERY).await;
            let (marker, published) = self.mark_each_master().await;
            // If the subscription's own server has stalled, the wait begins again when that answers.
            if marker.heard(published, BUS_WAIT).await.is_err()
                && self.link.catch_up().await.is_ok()
                && marker.heard(published, BUS_WAIT).await.is_err()
            {
                on_gap();
            }
        }
    }

    async fn mark_each_master(&self) -> (Marker<'_>, u32) {
        let marker = self.markers.issue();
        let publish = || {
            let request = Request::command("PUBLISH", self.own_channel.clone());
            request.arg_with(|bytes| message::write_marker(bytes, marker.number))
        };
        let published = self.link.send_to_each(publish).await;
        (marker, published)
    }

    /// The key that holds the subject's token.
    pub(crate) fn key_of(&self, subject: &Subject) -> String {
        match subject {
            Subject::Entry { function, key } => self.names.keyed(Prefix::Entry, function, key),
            Subject::Tag(tag) => self.names.keyed(Prefix::TagToken, "", tag),
            Subject::Function(function) => self.names.key(Prefix::ClearToken, function),
        }
    }

    /// A script on the entry's hash, whose first argument is the envelope's field.
    pub(crate) fn entry_script(
        &self,
        script: &'static Script,
        at: &Address,
        field: Field,
    ) -> Request {
        with_field(Request::script(script, self.hash(at)), at, field)
    }

    fn keys_of(&self, at: &Address) -> &FunctionKeys {
        self.functions[at.variant.index].get_or_init(|| FunctionKeys {
            hash_prefix: self.names.key(Prefix::Entry, &at.variant.function) + "/",
            token: self.names.key(Prefix::ClearToken, &at.variant.function),
            envelope_size: Arc::default(),
        })
    }

    fn hash(&self, at: &Address) -> String {
        let prefix = &self.keys_of(at).hash_prefix;
        let mut hash = String::with_capacity(prefix.len() + ROOM_FOR_KEY);
        hash.push_str(prefix);
        at.key.write_text(&mut hash);
        hash
    }

    fn tag_tokens(&self, at: &Address) -> impl Iterator<Item = String> {
        at.tags.iter().map(|tag| self.names.keyed(Prefix::TagToken, "", tag))
    }

    /// Sends what `ask` adds for each item, all at once, and has `answer` take each one's replies.
    async fn exchange<T, R>(
        &self,
        items: &[T],
        mut ask: impl FnMut(&T, &mut Vec<Request>),
        mut answer: impl FnMut(&T, &mut Replies) -> Result<R, RedisFault>,
    ) -> Each<R> {
        let mut requests = Vec::with_capacity(2 * items.len());
        for item in items {
            ask(item, &mut requests);
        }
        let mut replies = self.link.send(requests, Deadline::Timeout).await;
        let mut answers = Each::with_capacity(items.len());
        for item in items {
            answers.push(answer(item, &mut replies));
        }
        answers
    }

    /// The stamp of each claim's tokens: as its read saw them, or else after making the missing.
    async fn stamps(&self, claims: &[(&Address, Claim)]) -> Each<Stamp> {
        let ask = |(at, claim): &(&Address, Claim), requests: &mut Vec<_>| {
            if claim.view.stamp.is_none() {
                requests.push(mint_token(self.keys_of(at).token.clone(), LONGEST_EXPIRY));
                requests.extend(self.tag_tokens(at).map(|key| mint_token(key, NEW_TAG_EXPIRY)));
            }
        };
        self.exchange(claims, ask, |(at, claim), replies| match claim.view.stamp {
            Some(stamp) => Ok(stamp),
            None => stamp_at(replies, at)?.ok_or(RedisFault::Unexpected),
        })
        .await
    }

    /// A script on the entry's hash, with the arguments that name the variant and the claim.
    fn claim_script(&self, script: &'static Script, at: &Address, claim: &Claim) -> Request {
        self.entry_script(script, at, claim.view.field).arg_with(|owner| {
            _ = write!(owner, "{:016x}.{:x}", claim.process.0, claim.number);
        })
    }

    /// As [`Self::claim_script`], with what it takes to wake the waiters.
    fn waking_script(&self, script: &'static Script, at: &Address, claim: &Claim) -> Request {
        let request = self.claim_script(script, at, claim).arg(&self.channel);
        request.arg_with(|bytes| message::write_wake(bytes, &at.variant.function, &at.key))
    }
}

impl Store for RedisStore {
    fn read<'a>(&'a self, keys: &'a [(&'a Address, Field)]) -> PendingEach<'a, Read> {
        let ask = |&(at, field): &(&Address, Field), requests: &mut Vec<_>| {
            let FunctionKeys { token, envelope_size, .. } = self.keys_of(at);
            let value = with_field(Request::command("HGET", self.hash(at)), at, field);
            requests.push(value.expecting(envelope_size.clone()));
            requests.push(Request::shared_get(token.clone()));
            requests.extend(self.tag_tokens(at).map(Request::shared_get));
            if at.variant.lasting {
                let renew = |key| Request::command("PEXPIRE", key).number(millis(LONGEST_EXPIRY));
                requests
                    .extend(self.tag_tokens(at).chain([token.clone(), self.hash(at)]).map(renew));
            }
        };
        Box::pin(self.exchange(keys, ask, |&(at, field), replies| {
            let (value, stamp) = (replies.take(), stamp_at(replies, at));
            replies.skip(if at.variant.lasting { token_count(at) + 1 } else { 0 });
            let (time, stamp) = (value.time, stamp?);
            let (seen, envelope) = match value.bytes()?.map(|it| Envelope::from_bytes(it, time)) {
                None => (Seen::Nothing, None),
                Some(None) => (Seen::Garbage, None),
                Some(Some((envelope, stamped))) => (
                    Seen::Revision(envelope.revision),
                    (Some(stamped) == stamp).then_some(envelope),
                ),
            };
            Ok(Read { envelope, view: View { field, seen, stamp, ..View::default() } })
        }))
    }

    fn claim<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, Claimed> {
        type Stamped<'a> = Result<(&'a Address, &'a Claim, Stamp, u64), RedisFault>;
        let ask = |stamped: &Stamped<'_>, requests: &mut Vec<_>| {
            let Ok((at, claim, stamp, new_fence)) = *stamped else { return };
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
            requests.push(request.number(expiry(claim.fence_for)).number(new_fence));
        };
        let answer = |stamped: &Stamped<'_>, replies: &mut Replies| {
            let (_, &claim, stamp, new_fence) = (*stamped)?;
            let (millis, fence, revision) = match replies.take().value? {
                Value::Array(reply) => match &reply[..] {
                    [_] => return Ok(Claimed::Changed),
                    [_, left] => return Ok(Claimed::Held(Duration::from_millis(number(left)?))),
                    [_, now, fence, revision] => (number(now)?, number(fence)?, number(revision)?),
                    _ => return Err(RedisFault::Unexpected),
                },
                // A new key's revision is the time in microseconds.
                revision => number(&revision).map(|micros| (micros / 1000, new_fence, micros))?,
            };
            let (revision, time) = (Revision(revision), time_of_script(millis));
            let made_fence = fence == new_fence;
            Ok(Claimed::Granted(Grant { claim, fence, made_fence, revision, stamp, time }))
        };
        Box::pin(async move {
            let stamps = self.stamps(claims).await.into_iter().zip(claims);
            let stamped: Each<_> = stamps
                .map(|(stamp, (at, claim))| Ok((*at, claim, stamp?, random_token())))
                .collect();
            self.exchange(&stamped, ask, answer).await
        })
    }

    fn settle<'a>(&'a self, loads: &'a [Settlement<'a>]) -> PendingEach<'a, Settled> {
        let ask = |&Settlement { at, grant, write }: &Settlement<'_>, requests: &mut Vec<_>| {
            let (envelope, keep_for) = match write {
                Write::Fill { envelope, keep_for } => (Some(envelope), *keep_for),
                Write::Remove => (None, Duration::ZERO),
            };
            let request = self.waking_script(&SETTLE, at, &grant.claim).number(grant.fence);
            let request = request.number(u8::from(grant.made_fence));
            let request = request.number(grant.revision.0).number(expiry(keep_for));
            requests.push(request.arg_with(|bytes| {
                envelope.inspect(|envelope| {
                    envelope.write(bytes, (grant.revision, grant.stamp), grant.time);
                });
            }));
            // The tokens are in other slots, so they are checked beside the script. A value that
            // it stored under an old stamp is a miss to every reader.
            let FunctionKeys { token, envelope_size, .. } = self.keys_of(at);
            // Or a process that has only missed so far would take its first hits for small.
            envelope_size
                .record(envelope.and_then(|it| it.payload.as_ref()).map_or(0, |it| it.bytes.len()));
            requests.push(match fastrand::u32(..FILLS_PER_RENEWAL) {
                0 => renew_token(token.clone(), LONGEST_EXPIRY),
                _ => Request::shared_get(token.clone()),
            });
            requests.extend(self.tag_tokens(at).map(|key| renew_token(key, keep_for)));
        };
        Box::pin(self.exchange(loads, ask, |Settlement { at, grant, .. }, replies| {
            let (outcome, stamp) = (replies.take().value, stamp_at(replies, at));
            Ok(match (outcome?, stamp? == Some(grant.stamp)) {
                (Value::Int(2), true) => Settled::Accepted,
                (Value::Int(1), true) => Settled::Outrun,
                _ => Settled::Fenced,
            })
        }))
    }

    fn renew<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, ()> {
        let ask = |(at, claim): &(&Address, Claim), requests: &mut Vec<_>| {
            let request = self.waking_script(&RENEW, at, claim).number(millis(claim.lease));
            requests.push(request.number(expiry(claim.fence_for)));
        };
        Box::pin(self.exchange(claims, ask, |_, replies| replies.take().value.map(drop)))
    }

    fn invalidate<'a>(&'a self, changes: &'a [Change], sender: ProcessId) -> PendingEach<'a, ()> {
        let ask = move |change: &Change, requests: &mut Vec<_>| {
            let announcing = |script| {
                let request =
                    Request::script(script, self.key_of(&change.subject())).arg(&self.channel);
                request.arg_with(|bytes| message::write_change(bytes, change, sender))
            };
            requests.push(match change {
                Change::Key { effect: Effect::Expire, .. } => announcing(&OUTDATE).arg(""),
                Change::Key { effect: Effect::KeepOnly(it), .. } => {
                    announcing(&OUTDATE).number(it.0)
                }
                _ => announcing(&DROP),
            });
        };
        Box::pin(self.exchange(changes, ask, |_, replies| replies.take().value.map(drop)))
    }

    fn mint<'a>(
        &'a self,
        _: Server,
        subjects: &'a [Subject],
        keep_for: Duration,
    ) -> Pending<'a, Stamp> {
        Box::pin(async move {
            let subscribed = || self.link.is_subscribed().then_some(()).ok_or(RedisFault::Behind);
            subscribed()?;
            let marker = self.markers.issue();
            let requests = subjects.iter().map(|subject| {
                let (kind, keep_for) = match subject {
                    Subject::Entry { .. } => ("entry", keep_for),
                    Subject::Tag(_) => ("", keep_for),
                    Subject::Function(_) => ("", LONGEST_EXPIRY),
                };
                let request = Request::script(&MINT, self.key_of(subject)).arg(kind);
                let request = request.number(expiry(keep_for)).number(random_token());
                request
                    .arg(&self.own_channel)
                    .arg_with(|it| message::write_marker(it, marker.number))
            });
            let mut replies = self.link.send(requests.collect(), Deadline::Timeout).await;
            let (mut sum, mut published) = (0_u64, 0);
            for _ in subjects {
                let (token, markers): (Vec<u8>, u32) = replies.take().parse()?;
                (sum, published) = (sum.wrapping_add(xxh3_64(&token)), published + markers);
            }
            marker.heard(published, self.marker_wait).await?;
            // If they came through a new subscription, its gap has been announced by now.
            subscribed().map(|()| Stamp(sum))
        })
    }

    fn stamp<'a>(&'a self, _: Server, subjects: &'a [Subject]) -> Pending<'a, Option<Stamp>> {
        let requests = subjects.iter().map(|subject| match subject {
            Subject::Entry { .. } => Request::command("HGET", self.key_of(subject)).arg("f"),
            Subject::Tag(_) | Subject::Function(_) => Request::shared_get(self.key_of(subject)),
        });
        Box::pin(async move {
            stamp(&mut self.link.send(requests.collect(), Deadline::Timeout).await, subjects.len())
        })
    }

    fn catch_up(&self) -> Pending<'_, ()> {
        Box::pin(async {
            if self.link.is_cluster() {
                let (marker, published) = self.mark_each_master().await;
                marker.heard(published, self.marker_wait).await?;
            }
            self.link.catch_up().await
        })
    }

    fn is_up(&self) -> bool {
        self.link.is_up()
    }
}

/// Adds the hash field that holds the envelope. A variant's other fields differ in the first letter.
#[inline]
fn with_field(request: Request, at: &Address, field: Field) -> Request {
    request.arg_with(|name| {
        name.extend_from_slice(b"v1:");
        name.extend_from_slice(at.variant.id.as_bytes());
        if let Some(namesake) = at.namesake {
            _ = write!(name, "#{:02x}", namesake.slot);
        }
        name.extend((field == Field::Spare).then_some(b'+'));
    })
}

/// The function's, and one for each tag.
fn token_count(at: &Address) -> usize {
    1 + at.tags.len()
}

/// Gives a token, after making it if there is none.
pub(crate) fn mint_token(key: String, keep_for: Duration) -> Request {
    Request::script(&TOKEN, key).number(expiry(keep_for)).number(random_token())
}

/// Gives a token if there is one, after lengthening its life.
fn renew_token(key: String, keep_for: Duration) -> Request {
    Request::script(&TOKEN, key).number(expiry(keep_for)).arg("")
}

/// A fence or token of at most 18 digits. It is random because a counter would start again after
/// an eviction, and revive old values.
fn random_token() -> u64 {
    random_word() % 999_999_999_999_999_999 + 1
}

/// The stamp of `at`, whose tokens are the next replies.
fn stamp_at(replies: &mut Replies, at: &Address) -> Result<Option<Stamp>, RedisFault> {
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

/// The time that a script has just answered with. It read its clock before now, so times that are
/// written with this err early.
pub(crate) fn time_of_script(millis: u64) -> ServerTime {
    ServerTime { millis, local: Clock::System.now() + Clock::System.lag() }
}

pub(crate) fn expiry(span: Duration) -> u64 {
    millis(span.min(LONGEST_EXPIRY)).max(1)
}

fn number(value: &Value) -> Result<u64, RedisFault> {
    match *value {
        Value::Int(number) => number.try_into().ok(),
        _ => redis::from_redis_value_ref(value).ok(),
    }
    .ok_or(RedisFault::Unexpected)
}

//! The store in Redis: a hash for each key, and a random token for each function and tag.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::markers::{Marker, Markers};
use super::names::{self, Names, Prefix, ROOM_FOR_KEY};
use super::{
    Address, Change, Claim, Claimed, Each, Effect, Event, Field, Grant, LONGEST_EXPIRY, Listener,
    Mode, Pending, PendingEach, ProcessId, Query, Read, Seen, Server, Settled, Settlement, Store,
    Subject, View, Write, message, pick, random_word,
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
static MINT: Script = Script::new(PRELUDE, include_str!("scripts/mint.lua"));
static DROP: Script = Script::new("", include_str!("scripts/drop.lua"));

/// Bytes that hold the arguments of a script, but for an envelope.
const ROOM_FOR_ARGUMENTS: usize = 224;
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
    process: ProcessId,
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
        Ok(Self { link, names, process, channel, own_channel, markers, marker_wait, functions })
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
        Request::script(script, self.hash(at, 0)).arg_with(|name| write_field(name, at, field))
    }

    fn keys_of(&self, at: &Address) -> &FunctionKeys {
        self.functions[at.variant.index].get_or_init(|| FunctionKeys {
            hash_prefix: self.names.key(Prefix::Entry, &at.variant.function) + "/",
            token: self.names.key(Prefix::ClearToken, &at.variant.function),
            envelope_size: Arc::default(),
        })
    }

    /// The name of the entry's hash, with `room` for arguments.
    fn hash(&self, at: &Address, room: usize) -> String {
        let prefix = &self.keys_of(at).hash_prefix;
        let mut hash = String::with_capacity(prefix.len() + ROOM_FOR_KEY + room);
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

    /// Asks for the tokens that make up the entry's stamp.
    fn read_tokens(&self, at: &Address, requests: &mut Vec<Request>) {
        requests.push(Request::shared_get(self.keys_of(at).token.clone()));
        requests.extend(self.tag_tokens(at).map(Request::shared_get));
    }

    /// For each claim of this mode without a stamp, makes the tokens that are missing.
    async fn mint_missing(
        &self,
        claims: &[(&Address, Claim)],
        stamps: &mut Each<Option<Stamp>>,
        mode: Mode,
    ) {
        let (places, lacking) =
            pick(claims, |place, (_, it)| it.mode == mode && stamps[place] == Ok(None));
        if places.is_empty() {
            return;
        }
        let ask = |(at, _): &(&Address, Claim), requests: &mut Vec<_>| {
            requests.push(mint_token(self.keys_of(at).token.clone(), LONGEST_EXPIRY));
            requests.extend(self.tag_tokens(at).map(|key| mint_token(key, NEW_TAG_EXPIRY)));
        };
        let minted =
            Box::pin(self.exchange(&lacking, ask, |(at, _), replies| stamp_at(replies, at))).await;
        places.into_iter().zip(minted).for_each(|(place, stamp)| stamps[place] = stamp);
    }

    /// `seen` is as `claim.lua` describes it.
    fn claim_script(&self, at: &Address, claim: &Claim, seen: &str, stamp: Stamp) -> Request {
        let lease_for = if claim.mode == Mode::Exclusive { expiry(claim.lease) } else { 0 };
        let terms = |bytes: &mut Vec<u8>| {
            write_field(bytes, at, claim.view.field);
            bytes.push(b' ');
            bytes.extend(seen.as_bytes());
            write_numbers(bytes, [lease_for, expiry(claim.fence_for)]);
        };
        let holder = |bytes: &mut Vec<u8>| {
            write_owner(bytes, claim);
            write_numbers(bytes, [stamp.0]);
            bytes.push(b' ');
        };
        let request = Request::script(&CLAIM, self.hash(at, ROOM_FOR_ARGUMENTS));
        request.arg_with(terms).arg_with(holder).number(new_fence(claim))
    }

    fn settle_script(&self, load: &Settlement<'_>, fill: Option<(&Envelope, Duration)>) -> Request {
        let Settlement { at, claim, grant, .. } = *load;
        let replaces = load.replaces && fill.is_some();
        let terms = |bytes: &mut Vec<u8>| {
            write_field(bytes, at, claim.view.field);
            write_numbers(bytes, [grant.made_fence.into(), replaces.into()]);
            bytes.push(b' ');
            bytes.extend(self.channel.as_bytes());
        };
        let envelope = |bytes: &mut Vec<u8>| {
            fill.inspect(|(it, _)| it.write(bytes, (grant.revision, grant.stamp), grant.time));
        };
        let notice = |bytes: &mut Vec<u8>| {
            if replaces {
                let change = at.change(Effect::KeepOnly(grant.revision));
                return message::write_change(bytes, &change, self.process);
            }
            write_owner(bytes, claim);
            bytes.push(b' ');
            message::write_wake(bytes, &at.variant.function, &at.key);
        };
        let (size, keep_for) = fill.map(|(it, keep_for)| (it.size(), keep_for)).unwrap_or_default();
        let request = Request::script(&SETTLE, self.hash(at, ROOM_FOR_ARGUMENTS + size));
        let request = request.arg_with(terms).number(grant.fence).number(grant.revision.0);
        request.number(expiry(keep_for)).arg_with(envelope).arg_with(notice)
    }
}

impl Store for RedisStore {
    fn read<'a>(&'a self, keys: &'a [Query<'a>]) -> PendingEach<'a, Read> {
        let ask = |&Query { at, field, claim }: &Query<'_>, requests: &mut Vec<_>| {
            let FunctionKeys { token, envelope_size, .. } = self.keys_of(at);
            let value = match claim.and_then(|claim| Some((claim, claim.view.stamp?))) {
                Some((claim, stamp)) => self.claim_script(at, claim, "r", stamp),
                None => Request::command("HGET", self.hash(at, 0))
                    .arg_with(|name| write_field(name, at, field)),
            };
            requests.push(value.expecting(envelope_size.clone()));
            self.read_tokens(at, requests);
            if at.variant.lasting {
                let renew = |key| Request::command("PEXPIRE", key).number(millis(LONGEST_EXPIRY));
                let keys = self.tag_tokens(at).chain([token.clone(), self.hash(at, 0)]);
                requests.extend(keys.map(renew));
            }
        };
        Box::pin(self.exchange(keys, ask, |&Query { at, field, claim }, replies| {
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
                Some(Some((envelope, stamped))) => (
                    Seen::Revision(envelope.revision),
                    (Some(stamped) == stamp).then_some(envelope),
                ),
            };
            Ok(Read { envelope, view: View { field, seen, stamp, ..View::default() }, grant })
        }))
    }

    fn claim<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, Claimed> {
        Box::pin(async move {
            // A lease names its stamp. A claim without one reads the tokens beside its script.
            let mut stamps: Each<_> = claims.iter().map(|(_, it)| Ok(it.view.stamp)).collect();
            self.mint_missing(claims, &mut stamps, Mode::Exclusive).await;

            let mut requests = Vec::with_capacity(2 * claims.len());
            for ((at, claim), stamp) in claims.iter().zip(&stamps) {
                let Ok(stamp) = *stamp else { continue };
                let mut digits = itoa::Buffer::new();
                let seen = match claim.view.seen {
                    Seen::Nothing => "-",
                    Seen::Revision(revision) => digits.format(revision.0),
                    Seen::Garbage => "?",
                };
                requests.push(self.claim_script(at, claim, seen, stamp.unwrap_or(Stamp(0))));
                if stamp.is_none() {
                    self.read_tokens(at, &mut requests);
                }
            }
            let mut replies = self.link.send(requests, Deadline::Timeout).await;
            let mut answers = Each::with_capacity(claims.len());
            for ((at, _), stamp) in claims.iter().zip(&mut stamps) {
                answers.push(stamp.and_then(|_| replies.take().value));
                if *stamp == Ok(None) {
                    *stamp = stamp_at(&mut replies, at);
                }
            }

            self.mint_missing(claims, &mut stamps, Mode::Beside).await;
            let answers = claims.iter().zip(stamps).zip(answers);
            answers
                .map(|(((_, claim), stamp), answer)| {
                    claimed(claim, answer?, stamp?.ok_or(RedisFault::Unexpected)?)
                })
                .collect()
        })
    }

    fn settle<'a>(&'a self, loads: &'a [Settlement<'a>]) -> PendingEach<'a, Settled> {
        let ask = |load: &Settlement<'_>, requests: &mut Vec<_>| {
            let fill = match load.write {
                Write::Fill { envelope, keep_for } => Some((envelope, *keep_for)),
                Write::Remove => None,
            };
            requests.push(self.settle_script(load, fill));
            let FunctionKeys { token, envelope_size, .. } = self.keys_of(load.at);
            // Or a process that has only missed so far would take its first hits for small.
            envelope_size.record(fill.map_or(0, |(envelope, _)| envelope.size()));
            // The tokens are in other slots, so they are checked beside the script. A value that
            // it stored under an old stamp is a miss to every reader.
            requests.push(match fastrand::u32(..FILLS_PER_RENEWAL) {
                0 => renew_token(token.clone(), LONGEST_EXPIRY),
                _ => Request::shared_get(token.clone()),
            });
            let keep_for = fill.map(|(_, keep_for)| keep_for).unwrap_or_default();
            requests.extend(self.tag_tokens(load.at).map(|key| renew_token(key, keep_for)));
        };
        Box::pin(self.exchange(loads, ask, |Settlement { at, grant, .. }, replies| {
            let (outcome, stamp) = (replies.take().value, stamp_at(replies, at));
            Ok(match (outcome?, stamp? == Some(grant.stamp)) {
                (Value::Int(3), true) => Settled::Replaced,
                (Value::Int(2), true) => Settled::Accepted,
                (Value::Int(1), true) => Settled::Outrun,
                _ => Settled::Fenced,
            })
        }))
    }

    fn renew<'a>(&'a self, claims: &'a [(&'a Address, Claim)]) -> PendingEach<'a, ()> {
        let ask = |(at, claim): &(&Address, Claim), requests: &mut Vec<_>| {
            let request = self.entry_script(&RENEW, at, claim.view.field);
            let request = request.arg_with(|bytes| write_owner(bytes, claim)).arg(&self.channel);
            let wake = |bytes: &mut _| message::write_wake(bytes, &at.variant.function, &at.key);
            requests.push(
                request.arg_with(wake).number(millis(claim.lease)).number(expiry(claim.fence_for)),
            );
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

/// The hash field that holds the envelope. A variant's other fields differ in the first letter.
#[inline]
fn write_field(name: &mut Vec<u8>, at: &Address, field: Field) {
    name.extend_from_slice(b"v1:");
    name.extend_from_slice(at.variant.id.as_bytes());
    if let Some(namesake) = at.namesake {
        name.push(b'#');
        write_hex(name, &[namesake.slot]);
    }
    name.extend((field == Field::Spare).then_some(b'+'));
}

/// The name under which a claim holds its lease.
fn write_owner(bytes: &mut Vec<u8>, claim: &Claim) {
    write_hex(bytes, &claim.process.0.to_be_bytes());
    bytes.push(b'.');
    write_hex(bytes, &claim.number.to_be_bytes());
}

/// `write!` takes several times as long.
#[inline]
fn write_hex(text: &mut Vec<u8>, bytes: &[u8]) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    text.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}

/// Each after a space.
fn write_numbers<const N: usize>(text: &mut Vec<u8>, numbers: [u64; N]) {
    for number in numbers {
        text.push(b' ');
        text.extend(itoa::Buffer::new().format(number).as_bytes());
    }
}

/// What `claim.lua` has answered.
fn claimed(claim: &Claim, reply: Value, stamp: Stamp) -> Result<Claimed, RedisFault> {
    let Value::Array(reply) = reply else {
        return grant_of_new_key(claim, &reply, stamp).map(Claimed::Granted);
    };
    match &reply[..] {
        [_] => Ok(Claimed::Changed),
        [_, left] => Ok(Claimed::Held(Duration::from_millis(number(left)?))),
        [_, now, fence, revision] => Ok(Claimed::Granted(Grant {
            fence: number(fence)?,
            made_fence: number(fence)? == new_fence(claim),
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
    Ok(Grant { fence, made_fence: true, revision, stamp, time })
}

/// The fence that a claim makes if the key has none.
fn new_fence(claim: &Claim) -> u64 {
    token(claim.number)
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

fn random_token() -> u64 {
    token(random_word())
}

/// A fence or token of at most 18 digits. It is random because a counter would start again after
/// an eviction, and revive old values.
fn token(random: u64) -> u64 {
    random % 999_999_999_999_999_999 + 1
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

//! What each operation on an entry asks of Redis.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::names::{Names, Prefix, ROOM_FOR_KEY};
use super::tokens::{mint_token, new_fence, renew_token};
use super::{
    Address, Change, Claim, Effect, Field, LONGEST_EXPIRY, Made, Mode, ProcessId, Query, Seen,
    Settlement, Write, message,
};
use crate::clock::{Throttle, millis};
use crate::envelope::{Envelope, Stamp};
use crate::function::registry;
use crate::redis::{ReplySize, Request, Script};

/// What the scripts on an entry's hash share.
pub(crate) const PRELUDE: &str = include_str!("scripts/prelude.lua");
static CLAIM: Script = Script::new(PRELUDE, include_str!("scripts/claim.lua"));
static SETTLE: Script = Script::new(PRELUDE, include_str!("scripts/settle.lua"));
static RENEW: Script = Script::new(PRELUDE, include_str!("scripts/renew.lua"));
static OUTDATE: Script = Script::new(PRELUDE, include_str!("scripts/outdate.lua"));
static DROP: Script = Script::new("", include_str!("scripts/drop.lua"));

/// Bytes that hold the arguments of a script, but for an envelope.
const ROOM_FOR_ARGUMENTS: usize = 224;
/// The life of a tag's token until a value that carries it is stored.
const NEW_TAG_EXPIRY: Duration = Duration::from_secs(10 * 60);

/// Makes the requests of one process to one server.
pub(crate) struct Requests {
    pub(crate) names: Names,
    pub(crate) channel: String,
    process: ProcessId,
    /// By the functions' indices.
    functions: Box<[OnceLock<FunctionKeys>]>,
}

/// What the keys of one function share, so that a call need not work it out.
struct FunctionKeys {
    hash_prefix: String,
    token: String,
    /// Lets a fill renew the token now and then.
    renewal: Throttle,
    envelope_size: Arc<ReplySize>,
}

impl Requests {
    pub(super) fn new(names: Names, channel: String, process: ProcessId) -> Self {
        let functions = registry::all().iter().map(|_| OnceLock::new()).collect();
        Self { names, channel, process, functions }
    }

    #[inline]
    pub(super) fn read(&self, &Query { at, field, claim }: &Query<'_>, to: &mut Vec<Request>) {
        let FunctionKeys { token, envelope_size, .. } = self.keys_of(at);
        let value = match claim.and_then(|claim| Some((claim, claim.view.stamp?))) {
            Some((claim, stamp)) => self.claim_script(at, claim, "r", stamp),
            None => Request::command("HGET", self.hash(at, 0))
                .arg_with(|name| write_field(name, at, field)),
        };
        to.push(value.expecting(envelope_size.clone()));
        self.read_tokens(at, to);
        if at.variant.lasting {
            let renew = |key| Request::command("PEXPIRE", key).number(millis(LONGEST_EXPIRY));
            to.extend(self.tag_tokens(at).chain([token.clone(), self.hash(at, 0)]).map(renew));
        }
    }

    /// Without a `stamp`, it reads the tokens too.
    pub(super) fn claim(
        &self,
        (at, claim): (&Address, &Claim),
        stamp: Option<Stamp>,
        to: &mut Vec<Request>,
    ) {
        let mut digits = itoa::Buffer::new();
        let seen = match claim.view.seen {
            Seen::Nothing => "-",
            Seen::Revision(revision) => digits.format(revision.0),
            Seen::Garbage => "?",
        };
        to.push(self.claim_script(at, claim, seen, stamp.unwrap_or(Stamp(0))));
        if stamp.is_none() {
            self.read_tokens(at, to);
        }
    }

    pub(super) fn settle(&self, load: &Settlement<'_>, to: &mut Vec<Request>) {
        let fill = match load.write {
            Write::Fill { envelope, keep_for } => Some((envelope, *keep_for)),
            Write::Remove => None,
        };
        to.push(self.settle_script(load, fill));
        let FunctionKeys { token, envelope_size, renewal, .. } = self.keys_of(load.at);
        // Or a process that has only missed so far would take its first hits for small.
        envelope_size.record(fill.map_or(0, |(envelope, _)| envelope.size()));
        // The tokens are in other slots, so they are checked beside the script. A value that it
        // stored under an old stamp is a miss to every reader.
        to.push(if renewal.allows(load.grant.time.local) {
            renew_token(token.clone(), LONGEST_EXPIRY)
        } else {
            Request::shared_get(token.clone())
        });
        let keep_for = fill.map(|(_, keep_for)| keep_for).unwrap_or_default();
        to.extend(self.tag_tokens(load.at).map(|key| renew_token(key, keep_for)));
    }

    pub(super) fn renew(&self, at: &Address, claim: &Claim) -> Request {
        let request = self.entry_script(&RENEW, at, claim.view.field);
        let request = request.arg_with(|bytes| write_owner(bytes, claim)).arg(&self.channel);
        let wake = |bytes: &mut _| message::write_wake(bytes, &at.variant.function, &at.key);
        request.arg_with(wake).number(millis(claim.lease)).number(expiry(claim.fence_for))
    }

    pub(super) fn invalidate(&self, change: &Change, sender: ProcessId) -> Request {
        let announcing = |script| {
            let request =
                Request::script(script, self.names.of(&change.subject())).arg(&self.channel);
            request.arg_with(|bytes| message::write_change(bytes, change, sender))
        };
        match change {
            Change::Key { effect: Effect::Expire, .. } => announcing(&OUTDATE).arg(""),
            Change::Key { effect: Effect::KeepOnly(it), .. } => announcing(&OUTDATE).number(it.0),
            _ => announcing(&DROP),
        }
    }

    /// Publishes a marker in the way that an invalidation is published.
    pub(super) fn mark(&self, channel: &str, number: u64) -> Request {
        let request = Request::script(&DROP, self.names.key(Prefix::Probe, "")).arg(channel);
        request.arg_with(|bytes| message::write_marker(bytes, number))
    }

    /// Asks for the tokens that make up the entry's stamp, after making those that are missing.
    pub(super) fn mint_tokens(&self, at: &Address, to: &mut Vec<Request>) {
        to.push(mint_token(self.keys_of(at).token.clone(), LONGEST_EXPIRY));
        to.extend(self.tag_tokens(at).map(|key| mint_token(key, NEW_TAG_EXPIRY)));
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

    #[inline]
    fn read_tokens(&self, at: &Address, to: &mut Vec<Request>) {
        to.push(Request::shared_get(self.keys_of(at).token.clone()));
        to.extend(self.tag_tokens(at).map(Request::shared_get));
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
            bytes.extend(match grant.made {
                Made::Nothing => &b" -"[..],
                Made::Fence => b" fence",
                Made::Key => b" new",
            });
            write_numbers(bytes, [replaces.into()]);
            bytes.push(b' ');
            bytes.extend(self.channel.as_bytes());
        };
        let envelope = |bytes: &mut Vec<u8>| {
            let given = (grant.revision, grant.stamp, at.stamp_inputs());
            fill.inspect(|(it, _)| it.write(bytes, given, grant.time));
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

    fn keys_of(&self, at: &Address) -> &FunctionKeys {
        self.functions[at.variant.index].get_or_init(|| FunctionKeys {
            hash_prefix: self.names.key(Prefix::Entry, &at.variant.function) + "/",
            token: self.names.key(Prefix::ClearToken, &at.variant.function),
            renewal: Throttle::default(),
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

pub(crate) fn expiry(span: Duration) -> u64 {
    millis(span.min(LONGEST_EXPIRY)).max(1)
}

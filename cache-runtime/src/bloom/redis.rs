//! Filters in Redis. Each is one string, laid out as `prelude.lua` says.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::FromRedisValue;

use super::{Bits, Build, Built, FilterStore, Fingerprint, Geometry, JOURNAL_LIMIT, Presence};
use crate::clock::{Clock, Moment, millis};
use crate::error::RedisFault;
use crate::redis::{Deadline, Request, Script};
use crate::store::names::Prefix;
use crate::store::redis::RedisStore;
use crate::store::{LONGEST_EXPIRY, Pending};

const PRELUDE: &str = include_str!("prelude.lua");
static ADD: Script = Script::new(PRELUDE, include_str!("add.lua"));
static BEGIN: Script = Script::new(PRELUDE, include_str!("begin.lua"));
static JOURNAL: Script = Script::new(PRELUDE, include_str!("journal.lua"));
static INSTALL: Script = Script::new(PRELUDE, include_str!("install.lua"));

const MAGIC: i64 = u32::from_be_bytes(*b"blm1") as i64;
const SEAL: i64 = 165;
const HEADER_BITS: u32 = 33 * 8;
/// The bytes of a probe's arguments at the default error rate.
const ROOM_FOR_FIELDS: usize = 704;
/// After this many denials in a row, a few of a key's bits are read first. In a full filter they deny
/// 31 absent keys in 32, for less than half the work.
const FLOOD: u32 = 16;
const BITS_IN_A_FLOOD: usize = 5;
const RENEW_EVERY: Duration = Duration::from_secs(60 * 60);
/// A build reads the journal until this little is new, since the script merges the rest slowly.
const FEW_KEYS: usize = 1000;
const MOST_JOURNAL_READS: usize = 8;

pub(super) struct RedisFilters {
    redis: Arc<RedisStore>,
    seen: Mutex<HashMap<String, LastSeen>>,
}

/// What this process last saw of a filter.
#[derive(Clone, Copy)]
struct LastSeen {
    /// Only a guess: any build, of any program, may have replaced the filter since.
    geometry: Geometry,
    renew_at: Moment,
    /// How many keys in a row it has denied.
    denials: u32,
}

impl RedisFilters {
    pub(super) fn new(redis: Arc<RedisStore>) -> Self {
        Self { redis, seen: Mutex::default() }
    }

    fn command(&self, name: &'static str, function: &str) -> Request {
        Request::command(name, self.redis.names().key(Prefix::Filter, function))
    }

    fn script(&self, script: &'static Script, function: &str) -> Request {
        Request::script(script, self.redis.names().key(Prefix::Filter, function))
    }

    fn renewing(&self, script: &'static Script, function: &str) -> Request {
        self.script(script, function).number(millis(LONGEST_EXPIRY))
    }

    async fn ask<T: FromRedisValue>(&self, request: Request) -> Result<T, RedisFault> {
        self.redis.link.send_one(request).await.parse()
    }

    /// Reads the filter's geometry and, in the same step, the key's first bits under the guessed one.
    async fn probe(
        &self,
        function: &str,
        key: Fingerprint,
        (guess, most_bits): (Option<Geometry>, usize),
    ) -> Result<Option<(Geometry, Presence)>, RedisFault> {
        let mut name = self.redis.names().key(Prefix::Filter, function);
        name.reserve(ROOM_FOR_FIELDS);
        let mut request = Request::command("BITFIELD_RO", name);
        let mut get = |width: &str, offset: u32| {
            request.push("GET");
            request.push(width);
            request.push(itoa::Buffer::new().format(offset));
        };
        // The magic number and the size.
        get("i64", 0);
        get("u8", 64);
        if let Some(guess) = guess {
            get("u8", HEADER_BITS + guess.bytes * 8);
            guess
                .positions(key)
                .take(most_bits)
                .for_each(|position| get("u1", HEADER_BITS + position));
        }
        let reply: Vec<i64> = match self.ask(request).await {
            Err(RedisFault::WrongType) => return Ok(None),
            reply => reply?,
        };
        let &[first, hashes, ref rest @ ..] = &reply[..] else { return Ok(None) };
        let bytes = u32::try_from(first ^ (MAGIC << 32)).ok();
        let geometry = bytes
            .zip(hashes.try_into().ok())
            .and_then(|(bytes, hashes)| Geometry::new(bytes, hashes));
        Ok(geometry.map(|geometry| match rest {
            [SEAL, bits @ ..] if bits.contains(&0) => (geometry, Presence::Absent),
            [SEAL, ..] => (geometry, Presence::Possible),
            _ => (geometry, Presence::Unbuilt),
        }))
    }

    fn count(&self, function: &str, presence: Presence) {
        if let Some(seen) = self.seen.lock().get_mut(function) {
            let is_denied = presence == Presence::Absent;
            seen.denials = if is_denied { seen.denials.saturating_add(1) } else { 0 };
        }
    }

    async fn renew(&self, function: &str, geometry: Geometry) {
        let renew_at = Clock::System.now() + RENEW_EVERY;
        self.seen.lock().insert(function.to_owned(), LastSeen { geometry, renew_at, denials: 0 });
        // If this fails there are hundreds more chances before the key expires.
        _ = self
            .redis
            .link
            .send_one(self.command("PEXPIRE", function).number(millis(LONGEST_EXPIRY)))
            .await;
    }
}

impl FilterStore for RedisFilters {
    fn check<'a>(&'a self, function: &'a str, key: Fingerprint) -> Pending<'a, Presence> {
        Box::pin(async move {
            let seen = || self.seen.lock().get(function).copied();
            let mut guess = seen().map(|seen| seen.geometry);
            if let Some(flooded) = seen().filter(|seen| seen.denials >= FLOOD)
                && self.probe(function, key, (guess, BITS_IN_A_FLOOD)).await?
                    == Some((flooded.geometry, Presence::Absent))
                && Clock::System.now() < flooded.renew_at
            {
                return Ok(Presence::Absent);
            }
            for _ in 0..2 {
                let Some((geometry, presence)) =
                    self.probe(function, key, (guess, usize::MAX)).await?
                else {
                    break;
                };
                let now = Clock::System.now();
                if seen().is_none_or(|seen| seen.geometry != geometry || now >= seen.renew_at) {
                    self.renew(function, geometry).await;
                }
                if guess.replace(geometry) == Some(geometry) {
                    self.count(function, presence);
                    return Ok(presence);
                }
            }
            Ok(Presence::Unbuilt)
        })
    }

    fn add<'a>(&'a self, function: &'a str, key: Fingerprint) -> Pending<'a, ()> {
        Box::pin(self.ask(self.renewing(&ADD, function).arg(&key.0[..]).number(JOURNAL_LIMIT)))
    }

    fn remove<'a>(&'a self, function: &'a str) -> Pending<'a, ()> {
        Box::pin(self.ask(self.command("DEL", function)))
    }

    fn begin<'a>(&'a self, function: &'a str) -> Pending<'a, Build> {
        Box::pin(async move {
            let (number, journal_start) = self.ask(self.renewing(&BEGIN, function)).await?;
            Ok(Build { number, journal_start })
        })
    }

    fn install<'a>(
        &'a self,
        function: &'a str,
        build: Build,
        mut bits: Bits,
    ) -> Pending<'a, Built> {
        Box::pin(async move {
            let mut merged = build.journal_start;
            for _ in 0..MOST_JOURNAL_READS {
                let journal: Vec<u8> =
                    self.ask(self.script(&JOURNAL, function).number(merged)).await?;
                let keys = journal.as_chunks().0;
                for &key in keys {
                    bits.add(Fingerprint(key));
                }
                merged += keys.len();
                if keys.len() <= FEW_KEYS {
                    break;
                }
            }
            let request = self.renewing(&INSTALL, function).number(build.number).number(merged);
            let request = request.number(bits.geometry.hashes).arg(bits.bytes);
            let installed =
                self.redis.link.send(vec![request], Deadline::None).await.take().parse()?;
            Ok(if installed { Built::Installed } else { Built::Interrupted })
        })
    }
}

//! What is asked of Redis about one key, and the reply.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use redis::{FromRedisValue, Value};
use xxhash_rust::xxh3::xxh3_64;

use crate::clock::{Moment, ServerTime};
use crate::config::redis_target::Location;
use crate::error::RedisFault;

const FOR_EACH_KEY: &str = "-- For each key.\n";

/// Lua that is written for one key. Requests for it are merged, and `each_key.lua` loops over them.
pub(crate) struct Script {
    /// Functions that the body uses. Both find the key in `key`.
    prelude: &'static str,
    /// Takes the request's arguments from `...`. Every request must give the same number of them.
    /// What comes before [`FOR_EACH_KEY`], if it has that line, runs once for all keys.
    body: &'static str,
    source_and_digest: OnceLock<(String, String)>,
}

impl Script {
    pub(crate) const fn new(prelude: &'static str, body: &'static str) -> Self {
        Self { prelude, body, source_and_digest: OnceLock::new() }
    }

    pub(super) fn source_and_digest(&self) -> &(String, String) {
        self.source_and_digest.get_or_init(|| {
            let (Self { prelude, body, .. }, each_key) = (self, include_str!("each_key.lua"));
            let (once, body) = body.split_once(FOR_EACH_KEY).unwrap_or(("", body));
            let source =
                format!("local key\n{prelude}{once}local function run(...)\n{body}end{each_key}");
            let digest = redis::Script::new(&source).get_hash().to_owned();
            (source, digest)
        })
    }
}

/// A command or a script on one key, with a place for its reply.
pub(crate) struct Request {
    pub(super) verb: Verb,
    /// The key, and then each argument after its length.
    bytes: Vec<u8>,
    key_length: usize,
    pub(super) reply_size: Option<Arc<ReplySize>>,
    pub(super) reply: Reply,
    /// Set by a reply that asks for the request again.
    pub(super) retry: Option<Box<Retry>>,
}

pub(super) enum Verb {
    Command(&'static str),
    Script(&'static Script),
    SharedGet,
}

pub(super) enum Retry {
    /// The server has forgotten the script.
    Now,
    /// The key is on its way between two shards.
    Soon,
    /// Another shard owns the slot.
    Moved(Location),
    /// Another shard is taking the slot over, and already holds this key.
    Ask(Location),
}

impl Request {
    /// `NAME key`, to which [`Self::arg`] adds.
    #[inline]
    pub(crate) fn command(name: &'static str, key: String) -> Self {
        Self::new(Verb::Command(name), key)
    }

    pub(crate) fn script(script: &'static Script, key: String) -> Self {
        Self::new(Verb::Script(script), key)
    }

    /// A `GET` that is sent once for all the requests that leave together.
    #[inline]
    pub(crate) fn shared_get(key: String) -> Self {
        Self::new(Verb::SharedGet, key)
    }

    /// Stands in for a request that was lost with its connection.
    pub(super) fn failed(fault: RedisFault) -> Self {
        Self { reply: Reply::failed(fault), ..Self::new(Verb::Command(""), String::new()) }
    }

    #[inline]
    fn new(verb: Verb, key: String) -> Self {
        let (key_length, reply) = (key.len(), Reply::failed(RedisFault::Down));
        Self { verb, bytes: key.into_bytes(), key_length, reply_size: None, reply, retry: None }
    }

    #[inline]
    #[must_use]
    pub(crate) fn arg(self, argument: impl AsRef<[u8]>) -> Self {
        self.arg_with(|bytes| bytes.extend_from_slice(argument.as_ref()))
    }

    #[inline]
    #[must_use]
    pub(crate) fn number(self, number: impl itoa::Integer) -> Self {
        self.arg(itoa::Buffer::new().format(number))
    }

    /// Adds the argument that `write` appends.
    #[inline]
    #[must_use]
    pub(crate) fn arg_with(mut self, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        self.push_with(write);
        self
    }

    /// As [`Self::arg`], for a loop over many.
    #[inline]
    pub(crate) fn push(&mut self, argument: impl AsRef<[u8]>) {
        self.push_with(|bytes| bytes.extend_from_slice(argument.as_ref()));
    }

    #[inline]
    fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.extend(0_usize.to_ne_bytes());
        let start = self.bytes.len();
        write(&mut self.bytes);
        let length = (self.bytes.len() - start).to_ne_bytes();
        self.bytes[start - length.len()..start].copy_from_slice(&length);
    }

    /// Says that the reply may be large, and how large those of its kind have been.
    #[must_use]
    #[inline]
    pub(crate) fn expecting(self, size: Arc<ReplySize>) -> Self {
        Self { reply_size: Some(size), ..self }
    }

    pub(super) fn key(&self) -> &[u8] {
        &self.bytes[..self.key_length]
    }

    pub(super) fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.bytes[self.key_length..];
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            let argument;
            (argument, rest) = after.split_at(usize::from_ne_bytes(*length));
            Some(argument)
        })
    }

    /// About how many bytes it takes to send.
    pub(super) fn size(&self) -> usize {
        if matches!(self.verb, Verb::SharedGet) { 0 } else { self.bytes.len() }
    }
}

/// The mean size of the recent replies to one kind of request. Zero until the first.
#[derive(Default)]
pub(crate) struct ReplySize(AtomicUsize);

impl ReplySize {
    pub(super) fn get(&self) -> Option<usize> {
        Some(self.0.load(Relaxed)).filter(|&size| size > 0)
    }

    pub(crate) fn record(&self, size: usize) {
        let mean = self.get().map_or(size, |mean| (7 * mean + size) / 8);
        self.0.store(mean.max(1), Relaxed);
    }
}

pub(crate) struct Reply {
    pub(crate) value: Result<Value, RedisFault>,
    /// An upper bound of the answering server's clock, at a moment after it answered.
    pub(crate) time: ServerTime,
}

impl Reply {
    fn failed(fault: RedisFault) -> Self {
        Self { value: Err(fault), time: ServerTime { millis: 0, local: Moment::PAST } }
    }

    pub(crate) fn parse<T: FromRedisValue>(self) -> Result<T, RedisFault> {
        redis::from_redis_value(self.value?).map_err(|_| RedisFault::Unexpected)
    }

    /// The XXH3 of a string, as [`Self::bytes`] would give it. The reply to a shared `GET` needs this.
    #[inline]
    pub(crate) fn digest(self) -> Result<Option<u64>, RedisFault> {
        match self.value {
            Ok(Value::Int(digest)) => Ok(Some(digest.cast_unsigned())),
            _ => Ok(self.bytes()?.map(|bytes| xxh3_64(&bytes))),
        }
    }

    /// A string. A key of the wrong type counts as absent; the next script replaces it.
    #[inline]
    pub(crate) fn bytes(self) -> Result<Option<Vec<u8>>, RedisFault> {
        match self.value {
            Ok(Value::BulkString(bytes)) => Ok(Some(bytes)),
            Ok(_) | Err(RedisFault::WrongType) => Ok(None),
            Err(fault) => Err(fault),
        }
    }
}

/// The replies to some requests, in their order.
pub(crate) struct Replies {
    answered: Result<Vec<Request>, RedisFault>,
    taken: usize,
}

impl Replies {
    pub(super) fn new(answered: Result<Vec<Request>, RedisFault>) -> Self {
        Self { answered, taken: 0 }
    }

    pub(crate) fn skip(&mut self, count: usize) {
        self.taken += count;
    }

    /// The next one.
    #[inline]
    pub(crate) fn take(&mut self) -> Reply {
        self.taken += 1;
        let missing =
            Reply::failed(self.answered.as_ref().err().copied().unwrap_or(RedisFault::Unexpected));
        match self.answered.as_mut().ok().and_then(|it| it.get_mut(self.taken - 1)) {
            Some(request) => std::mem::replace(&mut request.reply, missing),
            None => missing,
        }
    }
}

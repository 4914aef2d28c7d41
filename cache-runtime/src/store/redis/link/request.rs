//! Requests, encoded as they are built, and their replies.

use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use redis::{RedisWrite, ToRedisArgs};

use crate::RedisFault;
use crate::clock::{Moment, ServerTime};
use crate::config::target::Address;

/// A Lua script, to be kept in a static.
pub(crate) struct Script {
    pub(super) source: &'static str,
    digest: OnceLock<String>,
}

/// A [`Script`] of these files, one after the other.
macro_rules! script {
    ($($file:literal),+) => {
        Script::new(concat!($(include_str!($file)),+))
    };
}
pub(crate) use script;

impl Script {
    pub(crate) const fn new(source: &'static str) -> Self {
        Self { source, digest: OnceLock::new() }
    }

    pub(super) fn digest(&self) -> &str {
        self.digest.get_or_init(|| redis::Script::new(self.source).get_hash().into())
    }
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(super) verb: Verb,
    pub(super) arguments: Arguments,
    /// Where the key that picks the shard lies in `arguments`.
    key: Range<usize>,
    /// Set by a reply that asks for the request again.
    pub(super) retry: Option<Box<Retry>>,
}

#[derive(Clone)]
pub(super) enum Verb {
    Command(&'static str),
    Script(&'static Script),
    SharedGet(Arc<[u8]>),
}

#[derive(Clone)]
pub(super) enum Retry {
    /// The server has forgotten the script.
    Now,
    /// The keys are on their way between two shards.
    Soon,
    /// Another shard owns the slot.
    Moved(Address),
    /// Another shard is taking the slot over, and already holds this key.
    Ask(Address),
}

pub(crate) struct Reply {
    pub(crate) value: Result<redis::Value, RedisFault>,
    /// An upper bound of the answering server's clock, at a moment after it answered.
    pub(crate) time: ServerTime,
}

impl Reply {
    pub(super) fn untimed(value: Result<redis::Value, RedisFault>) -> Self {
        Self { value, time: ServerTime { millis: 0, local: Moment::PAST } }
    }
}

impl Request {
    /// `NAME key`, to which [`Self::arg`] adds.
    pub(crate) fn command(name: &'static str, key: &[u8]) -> Self {
        Self::new(Verb::Command(name), key.len() + 64).with_key(key)
    }

    pub(crate) fn script(script: &'static Script, key: &[u8]) -> Self {
        Self::script_with_keys(script, &[key])
    }

    /// The keys must lie in one slot.
    pub(crate) fn script_with_keys(script: &'static Script, keys: &[&[u8]]) -> Self {
        let request = Self::new(Verb::Script(script), 256).arg(keys.len());
        match keys {
            [first, rest @ ..] => rest.iter().fold(request.with_key(first), Self::arg),
            [] => request,
        }
    }

    /// A `GET` that is sent once for all callers whose requests leave in the same write.
    pub(crate) fn shared_get(key: Arc<[u8]>) -> Self {
        Self::new(Verb::SharedGet(key), 0)
    }

    #[must_use]
    pub(crate) fn arg(mut self, argument: impl ToRedisArgs) -> Self {
        argument.write_redis_args(&mut self.arguments);
        self
    }

    fn new(verb: Verb, capacity: usize) -> Self {
        let arguments = Arguments { open: Vec::with_capacity(capacity), sealed: None, count: 0 };
        Self { verb, arguments, key: 0..0, retry: None }
    }

    fn with_key(mut self, key: &[u8]) -> Self {
        self.arguments.write_arg(key);
        let end = self.arguments.open.len() - CRLF.len();
        self.key = end - key.len()..end;
        self
    }

    pub(super) fn key(&self) -> &[u8] {
        match &self.verb {
            Verb::SharedGet(key) => key,
            _ => &self.arguments.bytes()[self.key.clone()],
        }
    }
}

/// A command's arguments in wire form.
#[derive(Clone)]
pub(super) struct Arguments {
    open: Vec<u8>,
    sealed: Option<Bytes>,
    pub(super) count: usize,
}

impl Arguments {
    pub(super) fn bytes(&self) -> &[u8] {
        self.sealed.as_deref().unwrap_or(&self.open)
    }

    /// The same bytes, without a copy.
    pub(super) fn share(&mut self) -> Bytes {
        self.sealed.get_or_insert_with(|| std::mem::take(&mut self.open).into()).clone()
    }
}

impl RedisWrite for Arguments {
    fn write_arg(&mut self, argument: &[u8]) {
        if argument.len() > self.open.capacity() {
            // With room to spare, so that later arguments do not move a large one.
            self.open.reserve(argument.len() + 256);
        }
        put_bulk(&mut self.open, argument);
        self.count += 1;
    }

    fn writer_for_next_arg(&mut self) -> impl io::Write + '_ {
        ArgumentWriter { arguments: self, written: Vec::new() }
    }
}

/// Holds an argument back until its length is known.
struct ArgumentWriter<'a> {
    arguments: &'a mut Arguments,
    written: Vec<u8>,
}

impl io::Write for ArgumentWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.written.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for ArgumentWriter<'_> {
    fn drop(&mut self) {
        self.arguments.write_arg(&self.written);
    }
}

pub(super) const CRLF: &[u8; 2] = b"\r\n";

pub(super) fn put_header(out: &mut Vec<u8>, marker: u8, length: usize) {
    out.push(marker);
    out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    out.extend_from_slice(CRLF);
}

pub(super) fn put_bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    put_header(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(CRLF);
}

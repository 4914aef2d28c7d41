//! The names of the cache's keys and channels in Redis. `docs/operations.md` lists them.

use std::fmt::Write;

use super::{ProcessId, Subject};
use crate::key::Key;

/// Bytes that hold most keys as text, and the field that a read adds.
pub(super) const ROOM_FOR_KEY: usize = 96;

/// What a Redis key is for. The letter is part of its name.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
#[doc(hidden)]
pub enum Prefix {
    Entry = b'e',
    ClearToken = b'c',
    TagToken = b't',
    Channel = b'm',
    Probe = b'p',
    Filter = b'f',
    Hot = b'h',
    Rate = b'r',
    Members = b'a',
    Catalog = b'i',
    Switches = b's',
}

/// Names keys as `<namespace>:<prefix>/<name>[/<key>]`. Neither namespace nor name holds a slash, so
/// no two things share a name, and nothing holds a brace, so keys spread over a cluster.
pub struct Names {
    namespace: String,
}

impl Names {
    pub(crate) fn new(namespace: &str) -> Self {
        let mut escaped = String::new();
        escape(namespace, &mut escaped);
        Self { namespace: escaped }
    }

    #[must_use]
    pub fn key(&self, prefix: Prefix, name: &str) -> String {
        let mut text = String::with_capacity(self.namespace.len() + name.len() + ROOM_FOR_KEY);
        text.push_str(&self.namespace);
        text.extend([':', char::from(prefix as u8), '/']);
        escape(name, &mut text);
        text
    }

    pub(crate) fn keyed(&self, prefix: Prefix, name: &str, key: &Key) -> String {
        let mut text = self.key(prefix, name);
        text.push('/');
        key.write_text(&mut text);
        text
    }

    /// The key that holds the subject's token.
    pub(crate) fn of(&self, subject: &Subject) -> String {
        match subject {
            Subject::Entry { function, key } => self.keyed(Prefix::Entry, function, key),
            Subject::Tag(tag) => self.keyed(Prefix::TagToken, "", tag),
            Subject::Function(function) => self.key(Prefix::ClearToken, function),
        }
    }

    /// The fleet's channel. `PUBLISH` ignores the database number, so the name holds it.
    pub(crate) fn channel(&self, database: i64) -> String {
        self.key(Prefix::Channel, &database.to_string())
    }
}

/// The channel on which one process is woken.
pub(crate) fn own_channel(fleet_channel: &str, process: ProcessId) -> String {
    format!("{fleet_channel}/{:016x}", process.0)
}

fn escape(text: &str, out: &mut String) {
    let is_special = |byte: u8| matches!(byte, b'%' | b'/' | b'{' | b'}' | ..=b' ' | 0x7f);
    if !text.bytes().any(is_special) {
        return out.push_str(text);
    }
    for character in text.chars() {
        match u8::try_from(character) {
            Ok(byte) if is_special(byte) => _ = write!(out, "%{byte:02X}"),
            _ => out.push(character),
        }
    }
}

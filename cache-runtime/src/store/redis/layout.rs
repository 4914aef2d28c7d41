//! The names of the cache's keys, fields and channels in Redis. `docs/operations.md` lists them.

use std::fmt::Write;
use std::sync::Arc;

use crate::key::Key;
use crate::store::{Lane, ProcessId, Variant};

/// Bytes that hold most keys as text.
const ROOM_FOR_KEY: usize = 48;

/// What a Redis key is for. The letter is part of its name.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub(crate) enum Kind {
    Entry = b'e',
    ClearToken = b'c',
    TagToken = b't',
    Channel = b'm',
    Probe = b'p',
    Filter = b'f',
    Hot = b'h',
    Rate = b'r',
    Attendance = b'a',
}

/// Names keys as `<namespace>:<kind>/<name>[/<key>]`. Neither namespace nor name holds a slash, so
/// no two things share a name, and nothing holds a brace, so keys spread over a cluster.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    namespace: Arc<str>,
}

impl Layout {
    pub(crate) fn new(namespace: &str) -> Self {
        let mut escaped = String::new();
        escape(namespace, &mut escaped);
        Self { namespace: escaped.into() }
    }

    pub(crate) fn key(&self, kind: Kind, name: &str) -> String {
        let mut text = String::with_capacity(self.namespace.len() + name.len() + ROOM_FOR_KEY);
        text.push_str(&self.namespace);
        text.extend([':', char::from(kind as u8), '/']);
        escape(name, &mut text);
        text
    }

    pub(crate) fn keyed(&self, kind: Kind, name: &str, key: &Key) -> String {
        let mut text = self.key(kind, name);
        text.push('/');
        key.write_text(&mut text);
        text
    }

    /// The fleet's channel. `PUBLISH` ignores the database number, so the name holds it.
    pub(crate) fn channel(&self, database: i64) -> String {
        self.key(Kind::Channel, &database.to_string())
    }
}

/// The channel on which one process is woken.
pub(super) fn own_channel(fleet_channel: &str, process: ProcessId) -> String {
    format!("{fleet_channel}/{:016x}", process.0)
}

/// The names that all keys of a variant share, so that a call need not spell them out.
pub(crate) struct Names {
    hash_prefix: String,
    pub(super) clear_token: Arc<str>,
    pub(super) size: Arc<crate::redis::ReplySize>,
    main_field: String,
    spare_field: String,
}

impl Names {
    pub(super) fn new(layout: &Layout, variant: &Variant) -> Self {
        Self {
            hash_prefix: layout.key(Kind::Entry, &variant.function) + "/",
            clear_token: layout.key(Kind::ClearToken, &variant.function).into(),
            size: Arc::default(),
            main_field: format!("v1:{}", variant.id),
            spare_field: format!("v1:{}+", variant.id),
        }
    }

    pub(super) fn hash(&self, key: &Key) -> String {
        let mut text = String::with_capacity(self.hash_prefix.len() + ROOM_FOR_KEY);
        text.push_str(&self.hash_prefix);
        key.write_text(&mut text);
        text
    }

    /// The hash field that holds the envelope. The variant's other fields differ in the first letter.
    pub(super) fn value_field(&self, lane: Lane) -> &str {
        match lane {
            Lane::Main => &self.main_field,
            Lane::Spare => &self.spare_field,
        }
    }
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

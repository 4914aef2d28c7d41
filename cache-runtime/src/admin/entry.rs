//! All that Redis holds under one key, and whether a call would get it.

use std::time::Duration;

use super::Server;
use crate::clock::Moment;
use crate::envelope::{Envelope, Provenance, Stamp};
use crate::error::{Error, RedisFault};
use crate::key::Key;
use crate::payload::Packing;
use crate::redis::Request;
use crate::store::{self, Store, Subject, any_tag};

/// One key's hash.
pub struct Entry {
    /// Each variant's value, or `None` if that is damaged or of a later format.
    pub values: Vec<(String, Option<Stored>)>,
    /// The processes that hold a lease.
    pub loading: Vec<u64>,
}

pub struct Stored {
    pub state: State,
    /// As `MessagePack`. `None` stands for the value `None`.
    pub value: Option<Vec<u8>>,
    pub age: Duration,
    pub fresh_for: Duration,
    pub stale_for: Duration,
    /// Of the envelope.
    pub size: usize,
    pub is_compressed: bool,
    /// Whether it has come from the other server.
    pub is_copy: bool,
    /// Whether it was made from a stale value or a failure, or `expire` has ended its freshness.
    pub is_makeshift: bool,
    pub revision: u64,
    /// The first half of the id of the process that made it. Format 1 has none.
    pub author: Option<u32>,
    pub tags: Vec<Key>,
    /// Each entry that it was made from, or without a key a whole function.
    pub dependencies: Vec<(String, Option<Key>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Nothing has invalidated it.
    Valid,
    /// By `clear` or a tag.
    Cleared,
    DependencyInvalidated,
    /// Format 1 does not name its tags.
    Unknown,
}

impl Entry {
    pub async fn read(Server(redis): &Server, function: &str, key: &Key) -> Result<Self, Error> {
        let subject = Subject::Entry { function: function.into(), key: key.clone() };
        let ask = |name| Request::command(name, redis.names().of(&subject));
        let fields: Vec<Vec<u8>> = redis.link.send_one(ask("HKEYS")).await.parse()?;
        let (mut values, mut loading) = (Vec::new(), Vec::new());
        for field in fields.iter().filter(|field| matches!(field.first(), Some(b'v' | b'l'))) {
            let reply = redis.link.send_one(ask("HGET").arg(field)).await;
            let (time, Some(bytes)) = (reply.time, reply.bytes()?) else { continue };
            if field[0] == b'l' {
                loading.extend(lease_holder(&bytes, time.millis));
                continue;
            }
            let (size, inputs) = (bytes.len(), Envelope::stamp_inputs(&bytes));
            let mut stored = None;
            if let Some((envelope, stamp)) = Envelope::from_bytes(bytes, time) {
                let state = state(&**redis, function, (&envelope, stamp), inputs.as_ref()).await?;
                let tags = inputs.map(|(_, tags)| tags).unwrap_or_default();
                stored = Stored::of(envelope, (state, size, tags), time.local);
            }
            values.push((String::from_utf8_lossy(&field[1..]).into(), stored));
        }
        Ok(Self { values, loading })
    }
}

impl Stored {
    fn of(
        envelope: Envelope,
        (state, size, mut tags): (State, usize, Vec<Key>),
        now: Moment,
    ) -> Option<Self> {
        let Envelope { payload, fresh_until, author, .. } = envelope;
        let mut dependencies: Vec<(String, _)> = Vec::new();
        for subject in envelope.dependencies.iter().flat_map(|listed| &listed.subjects) {
            match subject {
                Subject::Tag(tag) => tags.push(tag.clone()),
                Subject::Entry { function, key } => {
                    dependencies.push((function.to_string(), Some(key.clone())));
                }
                // Its entries come before it, and say more.
                Subject::Function(name) if dependencies.last().is_some_and(|it| it.0 == **name) => {
                }
                Subject::Function(name) => dependencies.push((name.to_string(), None)),
            }
        }
        tags.retain(|tag| *tag != any_tag());
        tags.sort();
        tags.dedup();
        Some(Self {
            state,
            is_compressed: payload.as_ref().is_some_and(|it| it.packing == Packing::Lz4),
            value: payload
                .map_or(Some(None), |it| it.unpack(|bytes| Some(Some(bytes.to_vec()))))?,
            age: now.since(envelope.born),
            fresh_for: super::time_left(now, fresh_until),
            stale_for: now.since(fresh_until),
            size,
            is_copy: envelope.provenance == Provenance::Copy,
            is_makeshift: envelope.makeshift.is_some(),
            revision: envelope.revision.0,
            author: Some(author.0).filter(|&id| id != 0),
            tags,
            dependencies,
        })
    }
}

async fn state(
    store: &dyn Store,
    function: &str,
    (envelope, stamp): (&Envelope, Stamp),
    inputs: Option<&(u64, Vec<Key>)>,
) -> Result<State, RedisFault> {
    let (addend, tags) = inputs.map_or((0, &[][..]), |(addend, tags)| (*addend, tags));
    let own = tags.iter().cloned().map(Subject::Tag).chain([Subject::Function(function.into())]);
    let tokens = store.stamp(store::Server::Primary, &own.collect::<Vec<_>>()).await?;
    if tokens.map(|tokens| tokens.0.wrapping_add(addend)) != Some(stamp.0) {
        return Ok(if inputs.is_none() && tokens.is_some() {
            State::Unknown
        } else {
            State::Cleared
        });
    }
    let Some(listed) = &envelope.dependencies else { return Ok(State::Valid) };
    let tokens = store.stamp(store::Server::Primary, &listed.subjects).await?;
    Ok(if tokens == Some(listed.stamp) { State::Valid } else { State::DependencyInvalidated })
}

/// The process in a lease, unless that has run out.
fn lease_holder(lease: &[u8], now: u64) -> Option<u64> {
    let lease = str::from_utf8(lease).ok()?;
    let end: u64 = lease.rsplit(' ').next()?.parse().ok()?;
    u64::from_str_radix(lease.split('.').next()?, 16).ok().filter(|_| end > now)
}

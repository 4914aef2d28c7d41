//! A shared value with its revision and lifetime, and the bytes that it is in Redis.
//!
//! The payload comes first and a fixed trailer last, so that reading does not move the payload.
//! Both formats end alike, since the scripts of either read and change that end.
//! `docs/operations.md` gives the layout.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::clock::{Clock, Moment, ServerTime};
use crate::key::Key;
use crate::payload::{Packing, Payload};
use crate::store::{ProcessId, Subject};

pub(crate) const FORMAT: u8 = 2;
const NULL: u8 = 1;
const COPIED: u8 = 2;
const COMPRESSED: u8 = 4;
const DEPENDS: u8 = 8;
/// The flags' next three bits are a [`Makeshift`].
const MAKESHIFT_SHIFT: u32 = 4;
const EXPLAINS_STAMP: u8 = 128;
/// Five words, the flags and the format.
const FIELDS_LEN: usize = 5 * 8 + 2;

/// Names one load of one key. In a store, a later load has a higher one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub(crate) u64);

/// A digest of some tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp(pub(crate) u64);

/// How a value came into the store that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Provenance {
    Load,
    /// From the other server. The primary never copies such a value back to the backup, or the two
    /// could pass it around an invalidation.
    Copy,
}

/// The first half of the id of the process that made a value. Format 1 has none, which is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Author(pub(crate) u32);

impl From<ProcessId> for Author {
    fn from(process: ProcessId) -> Self {
        Self((process.0 >> 32) as u32)
    }
}

/// Marks a value that was made from a stale value or a failure. It counts such loads in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Makeshift(NonZero<u8>);

impl Makeshift {
    /// `expire` marks a value too, since a pinned one would otherwise show no sign of it.
    pub(crate) const EXPIRED: Self = Self(NonZero::<u8>::MIN);
    const LONGEST_TTL: Duration = Duration::from_secs(30);
    /// The count at which the `ttl` has reached its longest.
    const LAST: Self = Self(NonZero::new(6).unwrap());

    pub(crate) fn after(last: Option<Self>) -> Self {
        Self(last.map_or(NonZero::<u8>::MIN, |last| last.0.saturating_add(1).min(Self::LAST.0)))
    }

    /// Zero for none.
    pub(crate) fn count(makeshift: Option<Self>) -> u8 {
        makeshift.map_or(0, |it| it.0.get())
    }

    pub(crate) fn of_count(count: u8) -> Option<Self> {
        NonZero::new(count).map(Self)
    }

    /// The longest that the value is fresh.
    pub(crate) fn ttl(self) -> Duration {
        Duration::from_secs(1 << (self.0.get() - 1)).min(Self::LONGEST_TTL)
    }
}

/// What a value depends on, with the stamp of their tokens. An entry's function is always there too.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Listed {
    pub(crate) subjects: Vec<Subject>,
    pub(crate) stamp: Stamp,
}

/// The stamp, each function's keys, and the tags.
type WrittenList<Name, Words> = (u64, BTreeMap<Name, Vec<Words>>, Vec<Words>);

impl Listed {
    fn write(&self, bytes: &mut Vec<u8>) {
        let mut list: WrittenList<&str, &[u64]> = (self.stamp.0, BTreeMap::new(), Vec::new());
        for subject in &self.subjects {
            match subject {
                Subject::Function(function) => _ = list.1.entry(function).or_default(),
                Subject::Entry { function, key } => {
                    list.1.entry(function).or_default().push(key.words());
                }
                Subject::Tag(tag) => list.2.push(tag.words()),
            }
        }
        write_section(bytes, &list);
    }

    /// Takes it off the end of `bytes`.
    fn split_off(bytes: &mut &[u8]) -> Option<Self> {
        let (stamp, functions, tags): WrittenList<Arc<str>, Vec<u64>> =
            rmp_serde::from_slice(split_section(bytes)?).ok()?;
        let mut subjects: Vec<_> =
            tags.iter().map(|tag| Subject::Tag(Key::from_words(tag))).collect();
        for (function, keys) in functions {
            let entry = |key| Subject::Entry { function: function.clone(), key };
            subjects.extend(keys.iter().map(|key| entry(Key::from_words(key))));
            subjects.push(Subject::Function(function));
        }
        Some(Self { subjects, stamp: Stamp(stamp) })
    }
}

/// What goes into a stamp besides the function's token. A call knows that from its arguments, so
/// only `cachectl` reads it.
#[derive(Clone, Copy, Default)]
pub(crate) struct StampInputs<'a> {
    pub(crate) tags: &'a [Key],
    /// A namesake's digest, or zero.
    pub(crate) addend: u64,
}

fn write_section(bytes: &mut Vec<u8>, content: &impl Serialize) {
    let start = bytes.len();
    rmp_serde::encode::write(bytes, content).expect("a vector takes any bytes");
    let length = u32::try_from(bytes.len() - start).expect("dependencies and tags are bounded");
    bytes.extend(length.to_be_bytes());
}

/// Takes a section off the end of `bytes`.
fn split_section<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (rest, length) = bytes.split_last_chunk()?;
    let section;
    (*bytes, section) =
        rest.split_at(rest.len().checked_sub(u32::from_be_bytes(*length) as usize)?);
    Some(section)
}

#[derive(Clone)]
pub(crate) struct Envelope {
    /// `None` stands for the value `None`.
    pub(crate) payload: Option<Payload>,
    /// Their tokens are those of one server, so such a value is never copied to the other.
    pub(crate) dependencies: Option<Arc<Listed>>,
    pub(crate) revision: Revision,
    pub(crate) born: Moment,
    pub(crate) fresh_until: Moment,
    pub(crate) author: Author,
    pub(crate) makeshift: Option<Makeshift>,
    pub(crate) provenance: Provenance,
}

impl Envelope {
    /// How long from `now` a store must keep it, if it is of use for `grace` past its freshness.
    pub(crate) fn keep_for(&self, now: Moment, grace: Duration) -> Duration {
        let grace = if self.payload.is_some() { grace } else { Duration::ZERO };
        // The next load counts on from it.
        let counting = self.makeshift.map_or(Duration::ZERO, Makeshift::ttl);
        (self.fresh_until + grace.max(counting)).since(now)
    }

    /// About how many bytes it takes.
    pub(crate) fn size(&self) -> usize {
        self.payload.as_ref().map_or(0, |it| it.bytes.len()) + FIELDS_LEN + 20
    }

    /// Appends its bytes, with the revision and the stamp that the store has given it.
    pub(crate) fn write(
        &self,
        bytes: &mut Vec<u8>,
        (revision, stamp, inputs): (Revision, Stamp, StampInputs<'_>),
        time: ServerTime,
    ) {
        let (payload, shape) =
            self.payload.as_ref().map_or((&[][..], 0), |it| (&it.bytes, it.shape));
        let (born, fresh_until) = (time.to_server(self.born), time.to_server(self.fresh_until));
        let start = bytes.len();
        bytes.reserve(self.size());
        bytes.extend_from_slice(payload);
        self.dependencies.as_ref().inspect(|listed| listed.write(bytes));
        let mut flags = self.flags();
        if !inputs.tags.is_empty() || inputs.addend != 0 {
            let tags: SmallVec<[_; 4]> = inputs.tags.iter().map(Key::words).collect();
            write_section(bytes, &(inputs.addend, &tags[..]));
            flags |= EXPLAINS_STAMP;
        }
        bytes.extend(self.author.0.to_be_bytes());
        for word in [shape, revision.0, stamp.0, born, fresh_until] {
            bytes.extend(word.to_be_bytes());
        }
        bytes.extend([flags, FORMAT]);
        bytes.extend(xxh3_64(&bytes[start..]).to_be_bytes());
        // When `expire` cut its freshness short. A script writes this, so it is not summed.
        bytes.extend(0u64.to_be_bytes());
    }

    fn flags(&self) -> u8 {
        let payload = match self.payload.as_ref().map(|payload| payload.packing) {
            None => NULL,
            Some(Packing::Plain) => 0,
            Some(Packing::Lz4) => COMPRESSED,
        };
        let copied = if self.provenance == Provenance::Copy { COPIED } else { 0 };
        let depends = if self.dependencies.is_some() { DEPENDS } else { 0 };
        payload | copied | depends | Makeshift::count(self.makeshift) << MAKESHIFT_SHIFT
    }

    /// `None` for damage, and for a format that this build does not know.
    pub(crate) fn from_bytes(mut bytes: Vec<u8>, time: ServerTime) -> Option<(Self, Stamp)> {
        let (rest, expired_at) = bytes.split_last_chunk()?;
        let (summed, checksum) = rest.split_last_chunk()?;
        let (rest, fields) = summed.split_last_chunk::<FIELDS_LEN>()?;
        let (&[shape, revision, stamp, born, fresh_until], &[flags, format]) = fields.as_chunks()
        else {
            return None;
        };
        let [shape, revision, stamp, born, fresh_until, checksum, expired_at] =
            [shape, revision, stamp, born, fresh_until, *checksum, *expired_at]
                .map(u64::from_be_bytes);
        if checksum != xxh3_64(summed) || time.is_future(born) {
            return None;
        }
        let (mut payload, author) = match format {
            1 => (rest, &[0; 4]),
            FORMAT => rest.split_last_chunk()?,
            _ => return None,
        };
        let author = Author(u32::from_be_bytes(*author));
        if flags & EXPLAINS_STAMP != 0 {
            split_section(&mut payload)?;
        }
        let dependencies = match flags & DEPENDS {
            0 => None,
            _ => Some(Arc::new(Listed::split_off(&mut payload)?)),
        };
        let mut fresh_until = time.to_local(fresh_until);
        let mut makeshift = Makeshift::of_count((flags & !EXPLAINS_STAMP) >> MAKESHIFT_SHIFT);
        if expired_at != 0 {
            makeshift.get_or_insert(Makeshift::EXPIRED);
            let expired_at = time.to_local(expired_at).min(time.local);
            fresh_until = fresh_until.min(expired_at - Clock::System.lag());
        }
        bytes.truncate(payload.len());
        let packing = if flags & COMPRESSED == 0 { Packing::Plain } else { Packing::Lz4 };
        let envelope = Self {
            payload: (flags & NULL == 0).then_some(Payload { bytes, shape, packing }),
            dependencies,
            revision: Revision(revision),
            born: time.to_local(born),
            fresh_until,
            author,
            makeshift,
            provenance: if flags & COPIED == 0 { Provenance::Load } else { Provenance::Copy },
        };
        Some((envelope, Stamp(stamp)))
    }

    /// The addend and the tags of the [`StampInputs`] in a sound envelope. Format 1 does not tell.
    #[cfg(feature = "admin")]
    pub(crate) fn stamp_inputs(bytes: &[u8]) -> Option<(u64, Vec<Key>)> {
        // The author, the fields, the checksum and the time of `expire`.
        let (mut rest, trailer) = bytes.split_last_chunk::<{ 4 + FIELDS_LEN + 16 }>()?;
        let [flags, FORMAT] = *trailer[..4 + FIELDS_LEN].last_chunk()? else { return None };
        let (addend, tags): (u64, Vec<Vec<u64>>) = match flags & EXPLAINS_STAMP {
            0 => Default::default(),
            _ => rmp_serde::from_slice(split_section(&mut rest)?).ok()?,
        };
        Some((addend, tags.iter().map(|tag| Key::from_words(tag)).collect()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    fn sample(bytes: Option<Vec<u8>>, ttl: Duration) -> (Envelope, ServerTime) {
        let time = ServerTime { millis: 1_800_000_000_000, local: Clock::System.now() };
        let envelope = Envelope {
            payload: bytes.map(|bytes| Payload { bytes, shape: 3, packing: Packing::Plain }),
            dependencies: None,
            revision: Revision(4),
            born: time.local,
            fresh_until: time.local + ttl,
            author: Author(6),
            makeshift: None,
            provenance: Provenance::Load,
        };
        (envelope, time)
    }

    fn bytes_of(envelope: &Envelope, stamp: Stamp, time: ServerTime) -> Vec<u8> {
        let mut bytes = Vec::new();
        envelope.write(&mut bytes, (envelope.revision, stamp, StampInputs::default()), time);
        bytes
    }

    /// `start`, and the trailer of [`sample`] with these flags and this format.
    fn laid_out(start: &[u8], flags_and_format: [u8; 2]) -> Vec<u8> {
        let words = [3, 4, 5, 1_800_000_000_000, 1_800_000_030_000].map(u64::to_be_bytes);
        let summed = [start, words.as_flattened(), &flags_and_format].concat();
        [&summed[..], &xxh3_64(&summed).to_be_bytes(), &[0; 8]].concat()
    }

    #[test]
    fn format_one_opens() {
        let (envelope, time) = sample(None, Duration::from_secs(30));
        let (read, stamp) = Envelope::from_bytes(laid_out(&[0x2a], [0, 1]), time).unwrap();
        assert_eq!((read.revision, stamp, read.author), (Revision(4), Stamp(5), Author(0)));
        assert_eq!((read.born, read.fresh_until), (envelope.born, envelope.fresh_until));
        assert_eq!(read.payload.unwrap().bytes, [0x2a]);
        assert!(Envelope::from_bytes(laid_out(&[0; 9], [0, 3]), time).is_none());
    }

    #[test]
    fn format_two_is_pinned() {
        let (mut envelope, time) = sample(Some(vec![0x2a]), Duration::from_secs(30));
        assert_eq!(bytes_of(&envelope, Stamp(5), time), laid_out(&[0x2a, 0, 0, 0, 6], [0, 2]));

        let entry = Subject::Entry { function: "f".into(), key: Key::from_words(&[8]) };
        let subjects =
            vec![Subject::Tag(Key::from_words(&[9])), entry, Subject::Function("f".into())];
        envelope.dependencies = Some(Arc::new(Listed { subjects, stamp: Stamp(7) }));
        envelope.makeshift = Some(Makeshift::after(Some(Makeshift::after(None))));
        envelope.payload.as_mut().unwrap().packing = Packing::Lz4;
        let start = b"\x2a\x93\x07\x81\xa1f\x91\x91\x08\x91\x91\x09\0\0\0\x0b\0\0\0\x06";
        assert_eq!(bytes_of(&envelope, Stamp(5), time), laid_out(start, [0x2c, 2]));
        let (read, _) = Envelope::from_bytes(laid_out(start, [0x2c, 2]), time).unwrap();
        assert_eq!(
            (read.dependencies, read.makeshift),
            (envelope.dependencies, envelope.makeshift)
        );
        assert_eq!(read.payload.map(|it| (it.bytes, it.packing)), Some((vec![0x2a], Packing::Lz4)));
    }

    #[test]
    fn tags_are_written_and_passed_over() {
        let ((envelope, time), mut bytes) =
            (sample(Some(vec![0x2a]), Duration::from_secs(30)), Vec::new());
        let inputs = StampInputs { tags: &[Key::from_words(&[9])], addend: 1 };
        envelope.write(&mut bytes, (envelope.revision, Stamp(5), inputs), time);
        assert_eq!(bytes, laid_out(b"\x2a\x92\x01\x91\x91\x09\0\0\0\x05\0\0\0\x06", [0x80, 2]));
        let (read, _) = Envelope::from_bytes(bytes, time).unwrap();
        assert_eq!((read.payload.unwrap().bytes, read.makeshift), (vec![0x2a], None));
    }

    #[test]
    fn a_reader_inherits_the_remaining_time_whatever_its_own_clock_says() {
        let (envelope, time) = sample(None, Duration::from_secs(30));
        let reader = ServerTime {
            millis: time.millis + 10_000,
            local: time.local + Duration::from_secs(15 * 60),
        };
        let (read, _) = Envelope::from_bytes(bytes_of(&envelope, Stamp(5), time), reader).unwrap();
        assert_eq!(read.fresh_until.since(reader.local), Duration::from_secs(20));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn bytes_round_trip(bytes: Option<Vec<u8>>, seconds in 0..1_000_000u64, stamp: u64) {
            let (envelope, time) = sample(bytes.clone(), Duration::from_secs(seconds));
            let written = bytes_of(&envelope, Stamp(stamp), time);
            let (read, read_stamp) = Envelope::from_bytes(written, time).unwrap();
            prop_assert_eq!(read.payload.map(|payload| payload.bytes), bytes);
            prop_assert_eq!((read.revision, read_stamp), (envelope.revision, Stamp(stamp)));
            prop_assert_eq!((read.born, read.fresh_until), (envelope.born, envelope.fresh_until));
        }

        #[test]
        fn damage_is_a_miss_or_an_earlier_expiry(bytes: Vec<u8>, at: prop::sample::Index, flip in 1..=255u8) {
            let (envelope, time) = sample(Some(bytes.clone()), Duration::from_secs(30));
            let mut written = bytes_of(&envelope, Stamp(5), time);
            *at.get_mut(&mut written) ^= flip;
            if let Some((read, _)) = Envelope::from_bytes(written, time) {
                prop_assert_eq!(read.payload.unwrap().bytes, bytes);
                prop_assert!(read.fresh_until < envelope.fresh_until);
            }
        }

        #[test]
        fn a_damaged_list_with_a_good_checksum_is_a_miss(list in prop::collection::vec(0..0x90_u8, 0..40), length in 0..50_u32) {
            let (_, time) = sample(None, Duration::ZERO);
            let start = [&list[..], &length.to_be_bytes(), &[0; 4]].concat();
            prop_assert!(Envelope::from_bytes(laid_out(&start, [DEPENDS, 2]), time).is_none());
        }

        #[test]
        fn garbage_is_a_miss(bytes: Vec<u8>) {
            let (_, time) = sample(None, Duration::ZERO);
            prop_assert!(Envelope::from_bytes(bytes, time).is_none());
        }
    }
}

//! A shared value with its revision and lifetime, and the bytes that it is in Redis.
//!
//! The payload comes first and a fixed trailer last, so that reading does not move
//! the payload. `docs/operations.md` gives the layout.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use crate::clock::{Clock, Moment, ServerTime};
use crate::payload::Payload;

const FORMAT: u8 = 1;
const NULL: u8 = 1;
const COPIED: u8 = 2;
/// Five words, the flags and the format.
const FIELDS_LEN: usize = 5 * 8 + 2;

/// Names one load of one key. In a store, a later load has a higher one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Revision(pub(crate) u64);

/// A digest of the tokens of a value's function and tags, as they were before its load.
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

#[derive(Clone)]
pub(crate) struct Envelope {
    /// `None` stands for the value `None`.
    pub(crate) payload: Option<Payload>,
    pub(crate) revision: Revision,
    pub(crate) born: Moment,
    pub(crate) fresh_until: Moment,
    pub(crate) provenance: Provenance,
}

impl Envelope {
    /// How long from `now` a store must keep it, if it is of use for `grace` past its freshness.
    pub(crate) fn keep_for(&self, now: Moment, grace: Duration) -> Duration {
        let grace = if self.payload.is_some() { grace } else { Duration::ZERO };
        (self.fresh_until + grace).since(now)
    }

    /// Appends its bytes, with the revision and the stamp that the store has given it.
    pub(crate) fn write(
        &self,
        bytes: &mut Vec<u8>,
        (revision, stamp): (Revision, Stamp),
        time: ServerTime,
    ) {
        let null = if self.payload.is_none() { NULL } else { 0 };
        let copied = if self.provenance == Provenance::Copy { COPIED } else { 0 };
        let (payload, shape) =
            self.payload.as_ref().map_or((&[][..], 0), |it| (&it.bytes, it.shape));
        let (born, fresh_until) = (time.to_server(self.born), time.to_server(self.fresh_until));
        let start = bytes.len();
        bytes.reserve(payload.len() + FIELDS_LEN + 16);
        bytes.extend_from_slice(payload);
        for word in [shape, revision.0, stamp.0, born, fresh_until] {
            bytes.extend(word.to_be_bytes());
        }
        bytes.extend([null | copied, FORMAT]);
        bytes.extend(xxh3_64(&bytes[start..]).to_be_bytes());
        // When `expire` cut its freshness short. A script writes this, so it is not summed.
        bytes.extend(0u64.to_be_bytes());
    }

    /// `None` for damage, and for a format that this build does not know.
    pub(crate) fn from_bytes(mut bytes: Vec<u8>, time: ServerTime) -> Option<(Self, Stamp)> {
        let (rest, expired_at) = bytes.split_last_chunk()?;
        let (summed, checksum) = rest.split_last_chunk()?;
        let (payload, fields) = summed.split_last_chunk::<FIELDS_LEN>()?;
        let (&[shape, revision, stamp, born, fresh_until], &[flags, FORMAT]) = fields.as_chunks()
        else {
            return None;
        };
        let [shape, revision, stamp, born, fresh_until, checksum, expired_at] =
            [shape, revision, stamp, born, fresh_until, *checksum, *expired_at]
                .map(u64::from_be_bytes);
        if checksum != xxh3_64(summed) || time.is_future(born) {
            return None;
        }
        let mut fresh_until = time.to_local(fresh_until);
        if expired_at != 0 {
            let expired_at = time.to_local(expired_at).min(time.local);
            fresh_until = fresh_until.min(expired_at - Clock::System.lag());
        }
        bytes.truncate(payload.len());
        let envelope = Self {
            payload: (flags & NULL == 0).then_some(Payload { bytes, shape }),
            revision: Revision(revision),
            born: time.to_local(born),
            fresh_until,
            provenance: if flags & COPIED == 0 { Provenance::Load } else { Provenance::Copy },
        };
        Some((envelope, Stamp(stamp)))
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
            payload: bytes.map(|bytes| Payload { bytes, shape: 3 }),
            revision: Revision(4),
            born: time.local,
            fresh_until: time.local + ttl,
            provenance: Provenance::Load,
        };
        (envelope, time)
    }

    fn bytes_of(envelope: &Envelope, stamp: Stamp, time: ServerTime) -> Vec<u8> {
        let mut bytes = Vec::new();
        envelope.write(&mut bytes, (envelope.revision, stamp), time);
        bytes
    }

    #[test]
    fn format_one_is_pinned() {
        let (envelope, time) = sample(Some(vec![0x2a]), Duration::from_secs(30));
        let bytes = bytes_of(&envelope, Stamp(5), time);
        let words = [3, 4, 5, 1_800_000_000_000, 1_800_000_030_000].map(u64::to_be_bytes);
        let summed = [&[0x2a], words.as_flattened(), &[0, 1]].concat();
        assert_eq!(bytes, [&summed[..], &xxh3_64(&summed).to_be_bytes(), &[0; 8]].concat());
    }

    #[test]
    fn a_reader_inherits_the_remaining_time_whatever_its_own_clock_says() {
        let (envelope, time) = sample(None, Duration::from_secs(30));
        let reader = ServerTime {
            millis: time.millis + 10_000,
            local: time.local + Duration::from_mins(15),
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
        fn garbage_is_a_miss(bytes: Vec<u8>) {
            let (_, time) = sample(None, Duration::ZERO);
            prop_assert!(Envelope::from_bytes(bytes, time).is_none());
        }
    }
}

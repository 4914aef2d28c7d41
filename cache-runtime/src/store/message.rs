//! The messages on the fleet's channel. `docs/operations.md` gives the layout.

use super::{Change, Effect, Event, ProcessId};
use crate::envelope::Revision;
use crate::key::Key;

const FORMAT: u8 = 1;
const DROP: u8 = b'd';
const EXPIRE: u8 = b'e';
const KEEP_ONLY: u8 = b'k';
const TAG: u8 = b't';
const CLEAR: u8 = b'c';
const WAKE: u8 = b'w';
const MARKER: u8 = b'm';
pub(crate) const ROLL_CALL: [u8; 2] = [FORMAT, b'r'];

/// The announcement of `change`.
pub(super) fn write_change(bytes: &mut Vec<u8>, change: &Change, sender: ProcessId) {
    match change {
        Change::Key { function, key, effect } => {
            let (kind, revision) = match effect {
                Effect::Drop => (DROP, 0),
                Effect::Expire => (EXPIRE, 0),
                Effect::KeepOnly(revision) => (KEEP_ONLY, revision.0),
            };
            write(bytes, kind, sender, revision, function, Some(key));
        }
        Change::Tag(tag) => write(bytes, TAG, sender, 0, "", Some(tag)),
        Change::Clear(function) | Change::Overflow(function) => {
            write(bytes, CLEAR, sender, 0, function, None);
        }
    }
}

/// Tells those who wait for a key's lease that it has ended.
pub(super) fn write_wake(bytes: &mut Vec<u8>, function: &str, key: &Key) {
    write(bytes, WAKE, ProcessId::NOBODY, 0, function, Some(key));
}

/// For the sender's own channel alone.
pub(super) fn write_marker(bytes: &mut Vec<u8>, number: u64) {
    bytes.extend([FORMAT, MARKER]);
    bytes.extend(number.to_be_bytes());
}

pub(super) fn parse_marker(bytes: &[u8]) -> Option<u64> {
    bytes.strip_prefix(&[FORMAT, MARKER])?.try_into().ok().map(u64::from_be_bytes)
}

fn write(
    bytes: &mut Vec<u8>,
    kind: u8,
    sender: ProcessId,
    revision: u64,
    function: &str,
    key: Option<&Key>,
) {
    bytes.extend([FORMAT, kind]);
    for word in [sender.0, revision, function.len() as u64] {
        bytes.extend(word.to_be_bytes());
    }
    bytes.extend(function.as_bytes());
    if let Some(key) = key {
        key.write_wire(bytes);
    }
}

/// A message's sender and meaning; `None` for anything that this build does not understand.
pub(crate) fn parse(bytes: &[u8]) -> Option<(ProcessId, Event)> {
    if bytes == ROLL_CALL {
        return Some((ProcessId::NOBODY, Event::RollCall));
    }
    let (&[FORMAT, kind], rest) = bytes.split_first_chunk()? else { return None };
    let (sender, rest) = word(rest)?;
    let (revision, rest) = word(rest)?;
    let (name_len, rest) = word(rest)?;
    let (function, key) = rest.split_at_checked(usize::try_from(name_len).ok()?)?;
    let (function, key) = (str::from_utf8(function).ok()?.into(), Key::from_wire(key)?);
    let change = match kind {
        DROP => Change::Key { function, key, effect: Effect::Drop },
        EXPIRE => Change::Key { function, key, effect: Effect::Expire },
        KEEP_ONLY => Change::Key { function, key, effect: Effect::KeepOnly(Revision(revision)) },
        TAG => Change::Tag(key),
        CLEAR => Change::Clear(function),
        WAKE => return Some((ProcessId(sender), Event::Wake { function, key })),
        _ => return None,
    };
    Some((ProcessId(sender), Event::Changed(change)))
}

fn word(bytes: &[u8]) -> Option<(u64, &[u8])> {
    bytes.split_first_chunk().map(|(word, rest)| (u64::from_be_bytes(*word), rest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    fn changed(change: &Change, sender: ProcessId) -> Vec<u8> {
        let mut bytes = Vec::new();
        write_change(&mut bytes, change, sender);
        bytes
    }

    fn changes() -> impl Strategy<Value = Change> {
        let words = prop::collection::vec(any::<u64>(), 0..=32);
        (0..5, ".*", words, any::<u64>()).prop_map(|(kind, name, words, revision)| {
            let (function, key) = (name.into(), Key::from_words(&words));
            match kind {
                0 => Change::Key { function, key, effect: Effect::Drop },
                1 => Change::Key { function, key, effect: Effect::Expire },
                2 => Change::Key { function, key, effect: Effect::KeepOnly(Revision(revision)) },
                3 => Change::Tag(key),
                _ => Change::Clear(function),
            }
        })
    }

    #[test]
    fn format_one_is_pinned() {
        let effect = Effect::KeepOnly(Revision(3));
        let change = Change::Key { function: "f".into(), key: Key::from_words(&[9]), effect };
        let expected =
            b"\x01k\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x01f\x09\0\0\0\0\0\0\0";
        assert_eq!(changed(&change, ProcessId(7)), expected);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn announcements_round_trip(change in changes(), sender: u64) {
            let parsed = parse(&changed(&change, ProcessId(sender)));
            prop_assert_eq!(parsed, Some((ProcessId(sender), Event::Changed(change))));
        }

        #[test]
        fn a_cut_message_is_never_taken_for_the_whole(change in changes(), at: prop::sample::Index) {
            let bytes = changed(&change, ProcessId(1));
            let parsed = parse(&bytes[..at.index(bytes.len())]);
            prop_assert_ne!(parsed, Some((ProcessId(1), Event::Changed(change))));
        }

        #[test]
        fn garbage_after_a_good_start_is_not_understood(noise in prop::collection::vec(1..=255u8, 0..200)) {
            prop_assert_eq!(parse(&[&[FORMAT, DROP], &noise[..]].concat()), None);
        }
    }
}

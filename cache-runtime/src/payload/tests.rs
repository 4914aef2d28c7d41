use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;

use proptest::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::reader::Reader;
use super::survey::{MAX_DEPTH, Survey};
use super::{Checks, Codec, Packing, Payload, Sizes, Unshareable, debug_text};

trait Stored: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Stored for T {}

const SIZES: Sizes = Sizes { most: usize::MAX, compress_above: 2048 };

fn seal<V: Stored>(value: &V, checks: Checks) -> Result<Payload, Unshareable> {
    Codec::of::<V, V>().checked_by(checks).seal(value, SIZES)
}

fn open<V: Stored>(payload: &Payload) -> Option<V> {
    Some(Codec::of::<V, V>().open(payload)?.downcast_ref::<V>()?.clone())
}

fn decode<V: Stored>(bytes: &[u8], shape: u64) -> Option<V> {
    open(&Payload { bytes: bytes.to_vec(), shape, packing: Packing::Plain })
}

/// What a build whose type is `New` makes of a stored value.
fn read_as<New: Stored>(stored: &impl Stored) -> Option<New> {
    open(&seal(stored, Checks::NONE).unwrap())
}

fn same_by_debug<V: Stored + Debug>(original: &V, decoded: &V) -> bool {
    Checks::by_debug::<V, V>().compare(original, decoded).is_ok()
}

#[track_caller]
fn survives<V: Stored + PartialEq + Debug>(value: &V) {
    assert_eq!(read_as::<V>(value).as_ref(), Some(value));
    seal(value, Checks::by_both::<V>()).unwrap();
    seal(value, Checks::by_debug::<V, V>()).unwrap();
}

macro_rules! values {
    ($($item:item)*) => {$(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)*};
}

values! {
    struct Range { min: u32, max: u32 }
    struct Marker;
    enum Shape { Point, Circle(f32), Line(u8, u8), Box { side: i64 } }
    #[serde(untagged)]
    enum Loose { Id(uuid::Uuid), Number(i64), Range(Range), Text(String) }
    #[serde(tag = "type")]
    enum Tagged { Span(Range), At { address: std::net::IpAddr } }
    struct Flat {
        #[serde(flatten)]
        range: Range,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        #[serde(flatten)]
        rest: HashMap<String, Vec<u8>>,
    }
    enum Chain { End, Link(Box<Chain>) }
}

#[test]
fn plain_values_survive() {
    survives(&((), true, 'é', i8::MIN, u64::MAX, i128::MIN, u128::MAX, 0.1_f32, -0.0_f64));
    survives(&(Marker, Some(1), None::<u8>, Ok::<u8, String>(1), std::sync::Arc::new([1, 2])));
    survives(&[Shape::Point, Shape::Circle(1.5), Shape::Line(1, 2), Shape::Box { side: -3 }]);
    survives(&(0..300).map(|length| "x".repeat(length)).collect::<Vec<_>>());
    assert!(read_as::<f64>(&f64::NAN).unwrap().is_nan());
}

#[test]
fn self_describing_values_survive() {
    let range = || Range { min: 1, max: 2 };
    let id = uuid::Uuid::from_u128(77);
    survives(&[Loose::Id(id), Loose::Number(-1), Loose::Range(range()), Loose::Text("a".into())]);
    survives(&[Tagged::Span(range()), Tagged::At { address: [127, 0, 0, 1].into() }]);
    let rest = (0..20).map(|number| (number.to_string(), vec![number])).collect();
    survives(&Flat { range: range(), note: None, rest });
    survives(&serde_json::json!({"a": [1, -2, 2.5, null, {"b": u64::MAX}], "c": "d"}));
}

#[test]
fn hashed_collections_survive_in_any_order() {
    let set = |size: u32| (0..size).map(|number| format!("{{{number}, \"")).collect::<HashSet<_>>();
    survives(&(0..20).map(|size| ((size, '}', '\''), set(size))).collect::<HashMap<_, _>>());
}

#[test]
fn a_changed_struct_is_a_miss_or_has_the_right_fields() {
    values! {
        struct Swapped { max: u32, min: i32 }
        struct Skipping { min: u32, max: u32, #[serde(skip)] step: u32 }
        struct Fewer { min: u32 }
        struct Optional { min: u32, max: u32, step: Option<u32> }
        struct Defaulted { min: u32, max: u32, #[serde(default)] step: u32 }
        struct Omitted {
            min: u32,
            max: u32,
            #[serde(skip_serializing_if = "Option::is_none")]
            step: Option<u32>,
        }
        struct Renamed { min: u32, #[serde(alias = "max")] top: u32 }
        struct Crossed {
            #[serde(rename(deserialize = "max"))]
            min: u32,
            #[serde(rename(deserialize = "min"))]
            max: u32,
        }
    }
    let stored = Range { min: 1, max: 2 };
    assert_eq!(read_as(&stored), Some(Swapped { max: 2, min: 1 }));
    assert_eq!(read_as::<Skipping>(&stored), None);
    assert_eq!(read_as::<Fewer>(&stored), None);
    assert_eq!(read_as::<Optional>(&stored), None);
    assert_eq!(read_as::<Defaulted>(&stored), None);
    assert_eq!(read_as::<Omitted>(&stored), None);
    assert_eq!(read_as::<Renamed>(&stored), None);
    assert_eq!(read_as::<Crossed>(&stored), None);
    assert_eq!(read_as::<Vec<Optional>>(&vec![stored; 256]), None);
    assert_eq!(read_as::<Range>(&(1, 2)), None, "positions are not names");
}

#[test]
fn a_lossy_conversion_is_a_miss() {
    values! { enum Known { Circle, #[serde(other)] Other } }
    assert_eq!(read_as::<f32>(&0.1_f64), None);
    assert_eq!(read_as::<f64>(&1), None);
    assert_eq!(read_as::<u8>(&256), None);
    assert_eq!(read_as::<u128>(&-1), None);
    assert_eq!(read_as::<HashSet<u8>>(&vec![1, 1]), None);
    assert_eq!(read_as::<Known>(&Shape::Point), None);
}

#[test]
fn damage_never_gives_another_value() {
    let value = (Range { min: 1, max: 300 }, Shape::Circle(1.5), vec!["abc".to_owned(); 2]);
    let payload = seal(&value, Checks::NONE).unwrap();
    let read = |bytes: &[u8]| decode::<(Range, Shape, Vec<String>)>(bytes, payload.shape);
    for index in 0..payload.bytes.len() {
        assert_eq!(read(&payload.bytes[..index]), None);
        for byte in 0..=u8::MAX {
            let mut damaged = payload.bytes.clone();
            damaged[index] = byte;
            assert!(read(&damaged).is_none_or(|decoded| decoded == value));
        }
    }
    assert_eq!(read(&[&payload.bytes[..], &[0]].concat()), None);
}

#[test]
fn nesting_is_limited() {
    values! { struct Endless(Option<Box<Endless>>); }
    let chain = |links| (0..links).fold(Chain::End, |chain, _| Chain::Link(chain.into()));
    survives(&chain(MAX_DEPTH - 1));
    assert_eq!(seal(&chain(MAX_DEPTH), Checks::NONE).unwrap_err(), Unshareable::TooDeep);
    assert_eq!(decode::<Chain>(&b"\x81\xa4Link".repeat(100_000), 0), None);
    assert_eq!(decode::<serde_json::Value>(&vec![0x91; 100_000], 0), None);
    assert_eq!(decode::<Endless>(&[1], 0), None);
}

#[test]
fn a_claimed_length_is_not_believed() {
    struct Hint<'a>(&'a mut Option<usize>);
    impl<'de> serde::de::Visitor<'de> for Hint<'_> {
        type Value = ();

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_seq<A: serde::de::SeqAccess<'de>>(self, list: A) -> Result<(), A::Error> {
            *self.0 = list.size_hint();
            Ok(())
        }
    }
    let (survey, mut hint) = (Survey::default(), None);
    let mut reader = Reader::new(b"\xdd\xff\xff\xff\xff\x01\x02", MAX_DEPTH, &survey);
    assert!(serde::Deserializer::deserialize_seq(&mut reader, Hint(&mut hint)).is_err());
    assert_eq!(hint, Some(2));
}

#[test]
fn a_failing_serialize_and_a_panicking_deserialize_are_contained() {
    values! { #[serde(from = "u8")] struct Touchy(u8); }
    impl From<u8> for Touchy {
        fn from(_: u8) -> Self {
            panic!("a value from another build")
        }
    }
    assert_eq!(read_as::<Touchy>(&1), None);
    let before_the_epoch = std::time::UNIX_EPOCH - std::time::Duration::from_secs(1);
    assert_eq!(seal(&before_the_epoch, Checks::NONE).unwrap_err(), Unshareable::Unserializable);
}

#[test]
fn comparing_shows_what_serde_changed() {
    values! { struct Row { weight: f64, #[serde(skip)] owner: u8 } }
    let row = Row { weight: f64::NAN, owner: 7 };
    let changed = |field: Option<&str>| Some(Unshareable::ChangedBySerde(field.map(Into::into)));
    assert_eq!(seal(&row, Checks::by_both::<Row>()).err(), changed(Some("Row.owner")));
    assert_eq!(seal(&Row { owner: 0, ..row }, Checks::by_both::<Row>()).err(), None);

    assert_eq!(seal(&Some(None::<u8>), Checks::by_eq::<Option<Option<u8>>>()).err(), changed(None));
    assert_eq!(seal(&1, Checks::by_eq::<i32>()).err(), None);
}

#[test]
fn without_partial_eq_a_field_that_serde_leaves_out_is_named() {
    fn left_out<V: Stored + Debug>(value: &V) -> Option<String> {
        match seal(value, Checks::by_debug::<V, V>()) {
            Err(Unshareable::LeftOut(field)) => Some(field),
            other => other.map(|_| None).unwrap(),
        }
    }
    values! {
        #[serde(rename_all = "camelCase")]
        struct Account { user_id: u8, #[serde(skip)] token: () }
        struct Pair(u8, u8, #[serde(skip)] ());
        #[serde(rename_all = "kebab-case")]
        enum Event { SignedIn { #[serde(rename = "who")] user: u8, #[serde(skip)] token: () } }
        struct Whole {
            #[serde(rename = "a")]
            text: String,
            #[serde(skip_serializing_if = "Option::is_none")]
            note: Option<u8>,
            #[serde(skip)]
            marker: std::marker::PhantomData<(u8, u8)>,
        }
    }
    let account = Account { user_id: 1, token: () };
    assert_eq!(left_out(&vec![Some(account)]).as_deref(), Some("Account.token"));
    assert_eq!(left_out(&Pair(1, 2, ())).as_deref(), Some("Pair"));
    assert_eq!(left_out(&Event::SignedIn { user: 1, token: () }).as_deref(), Some("SignedIn"));
    let text = "Whole { a: 1, b: 2, c: 3, d: 4 }".to_owned();
    assert_eq!(left_out(&Whole { text, note: None, marker: std::marker::PhantomData }), None);
}

#[test]
fn a_claimed_unpacked_size_is_bounded() {
    let payload = seal(&"x".repeat(64 << 20), Checks::NONE).unwrap();
    assert_eq!(payload.packing, Packing::Plain);
    let bytes = lz4_flex::block::compress_prepend_size(&payload.bytes);
    assert_eq!(open::<String>(&Payload { bytes, packing: Packing::Lz4, ..payload }), None);
}

#[test]
fn bytes_extensions_and_long_names_survive() {
    values! {
        #[serde(rename = "_ExtStruct")]
        struct Extension((i8, std::ffi::CString));
        struct Wordy { a_name_that_is_too_long_for_the_short_form: u8, #[serde(alias = "old")] new: u8 }
    }
    for length in [0, 1, 2, 3, 4, 8, 16, 255, 256, 70_000] {
        let bytes = std::ffi::CString::new(vec![7; length]).unwrap();
        survives(&(bytes.clone(), Extension((-3, bytes)), 9));
    }
    survives(&Wordy { a_name_that_is_too_long_for_the_short_form: 1, new: 2 });
}

fn documents() -> impl Strategy<Value = serde_json::Value> {
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Into::into),
        (any::<i64>(), 0..64_u8).prop_map(|(number, shift)| (number >> shift).into()),
        (any::<u64>(), 0..64_u8).prop_map(|(number, shift)| (number >> shift).into()),
        (-1e9..1e9_f64).prop_map(Into::into),
        ".{0,100}".prop_map(Into::into),
    ];
    leaf.prop_recursive(3, 60, 20, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..20).prop_map(serde_json::Value::Array),
            prop::collection::vec((".{0,5}", inner), 0..20).prop_map(serde_json::Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn damage_to_a_compressed_payload_never_gives_another_value(at: prop::sample::Index, flip in 1..=255_u8) {
        let value: Vec<_> = (0..300).map(|min| Range { min, max: 7 }).collect();
        let mut payload = seal(&value, Checks::NONE).unwrap();
        prop_assert_eq!(payload.packing, Packing::Lz4);
        *at.get_mut(&mut payload.bytes) ^= flip;
        // Members may change places, which only the envelope's checksum shows.
        prop_assert!(open::<Vec<Range>>(&payload).is_none_or(|it| it.len() == 300 && value.iter().all(|row| it.contains(row))));
    }

    #[test]
    fn what_rmp_serde_writes_is_read_as_it_reads_it(value in documents(), cut: prop::sample::Index, flip: u8) {
        let mut bytes = rmp_serde::to_vec_named(&value).unwrap();
        let survey = Survey::default();
        let read = |bytes: &[u8]| serde_json::Value::deserialize(&mut Reader::new(bytes, MAX_DEPTH, &survey)).ok();
        prop_assert_eq!(read(&bytes), Some(value));
        prop_assert_eq!(read(&bytes[..cut.index(bytes.len())]), None);
        *cut.get_mut(&mut bytes) ^= flip;
        prop_assert_eq!(read(&bytes), rmp_serde::from_slice(&bytes).ok());
    }

    #[test]
    fn any_debug_text_names_only_words(text in r#"(A|é|a1| \{ | \}|\{|\(|\)|\[|\]|, |: |"|'|\\|PhantomData){0,30}"#) {
        prop_assert!(debug_text::sorted(&text).is_none_or(|sorted| sorted.len() == text.len()));
        let mut paths = Vec::new();
        let open = debug_text::structs(&text, |it| paths.push(it.path(it.fields.last().copied())));
        paths.extend(open.iter().map(|it| it.path(it.fields.last().copied())));
        prop_assert!(paths.concat().chars().all(|it| it.is_alphanumeric() || it == '.'));
    }
}

#[test]
fn debug_is_blind_to_nothing_but_the_order_of_maps_and_sets() {
    assert!(!same_by_debug(&vec![1, 2], &vec![2, 1]));
    assert!(!same_by_debug(&"{1, 2}".to_owned(), &"{2, 1}".to_owned()));
    assert!(!same_by_debug(&Range { min: 1, max: 2 }, &Range { min: 2, max: 1 }));
    assert!(!same_by_debug(&BTreeMap::from([(1, 3), (2, 4)]), &BTreeMap::from([(1, 4), (2, 3)])));
    assert!(!same_by_debug(&HashSet::from([(1, 2, 3, 4)]), &HashSet::from([(1, 3, 2, 4)])));
}

#[test]
fn a_left_out_field_is_found_under_tags_other_names_and_flatten() {
    values! {
        #[serde(tag = "type")]
        struct WithTag { id: u8, #[serde(skip)] token: u8 }
        #[serde(rename = "other")]
        struct Renamed { id: u8, #[serde(skip)] token: u8 }
        #[serde(tag = "type", rename_all = "snake_case")]
        enum Tagged { SignedIn { id: u8, #[serde(skip)] token: u8 }, Whole { id: u8 } }
        #[serde(untagged)]
        enum Untagged { Session { id: u8, #[serde(skip)] token: u8 } }
        #[serde(rename_all = "camelCase")]
        struct Flattening { user_id: u8, #[serde(flatten)] range: Range, #[serde(skip)] token: u8 }
    }
    let left_out = |field: &str| Some(Unshareable::LeftOut(field.into()));
    macro_rules! verdict {
        ($type:ty: $value:expr) => {
            seal(&$value, Checks::by_debug::<$type, $type>()).err()
        };
    }
    assert_eq!(verdict!(WithTag: WithTag { id: 1, token: 0 }), left_out("WithTag.token"));
    assert_eq!(verdict!(Renamed: Renamed { id: 1, token: 0 }), left_out("Renamed.token"));
    assert_eq!(verdict!(Tagged: Tagged::SignedIn { id: 1, token: 0 }), left_out("SignedIn.token"));
    assert_eq!(verdict!(Tagged: Tagged::Whole { id: 1 }), None);
    assert_eq!(
        verdict!(Untagged: Untagged::Session { id: 1, token: 0 }),
        left_out("Session.token")
    );
    let flattening = Flattening { user_id: 1, range: Range { min: 1, max: 2 }, token: 0 };
    assert_eq!(verdict!(Flattening: flattening), left_out("Flattening.token"));
}

#[test]
fn only_standard_types_are_spared_the_printing() {
    let is_plain = super::compare::is_plain;
    assert!(is_plain(std::any::type_name::<Option<HashMap<String, Vec<(u8, bool)>>>>()));
    assert!(!is_plain("alloc::vec::Vec<shop_core::Account>") && !is_plain("(u8, f64)"));
}

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::limit::MAX_DEPTH;
use super::{Unshareable, decode, encode, same_by_debug, same_by_eq};

/// What a build whose type is `New` makes of a stored value.
fn read_as<New: Serialize + DeserializeOwned>(stored: &impl Serialize) -> Option<New> {
    let payload = encode(stored).unwrap();
    decode(&payload.bytes, payload.shape)
}

#[track_caller]
fn survives<V: Serialize + DeserializeOwned + PartialEq + Debug>(value: &V) {
    let decoded = read_as::<V>(value).expect("decodes");
    assert_eq!(&decoded, value);
    assert!(same_by_debug(value, &decoded));
}

macro_rules! values {
    ($($item:item)*) => {$(#[derive(Debug, PartialEq, Serialize, Deserialize)] $item)*};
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
        struct Swapped { max: u32, min: u64 }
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
    assert_eq!(read_as::<Fewer>(&stored), None);
    assert_eq!(read_as::<Optional>(&stored), None);
    assert_eq!(read_as::<Defaulted>(&stored), None);
    assert_eq!(read_as::<Omitted>(&stored), None);
    assert_eq!(read_as::<Renamed>(&stored), None);
    assert_eq!(read_as::<Crossed>(&stored), None);
    assert_eq!(read_as::<Vec<Optional>>(&vec![&stored; 256]), None);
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
    let payload = encode(&value).unwrap();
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
    assert_eq!(read_as::<Chain>(&chain(MAX_DEPTH)), None);
    assert_eq!(decode::<Chain>(&b"\x81\xa4Link".repeat(100_000), 0), None);
    assert_eq!(decode::<serde_json::Value>(&vec![0x91; 100_000], 0), None);
    assert_eq!(decode::<Endless>(&[1], 0), None);
}

#[test]
fn a_claimed_length_is_not_believed() {
    struct Hint;
    impl<'de> serde::de::Visitor<'de> for Hint {
        type Value = Option<usize>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_seq<A: serde::de::SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
            Err(serde::de::Error::custom(format!("{:?}", list.size_hint())))
        }
    }
    let bytes = b"\xdd\xff\xff\xff\xff";
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
    let limited = super::limit::Limited::new(&mut deserializer, bytes.len());
    let hint = serde::Deserializer::deserialize_seq(limited, Hint).unwrap_err();
    assert_eq!(hint.to_string(), "Some(5)");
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
    let borrowed = std::cell::RefCell::new(1);
    let _guard = borrowed.borrow_mut();
    assert_eq!(encode(&borrowed).unwrap_err(), Unshareable::Unserializable);
}

#[test]
fn comparing_shows_what_serde_changed() {
    values! { struct Row { weight: f64, #[serde(skip)] owner: u8 } }
    let row = Row { weight: f64::NAN, owner: 7 };
    let decoded = read_as::<Row>(&row).unwrap();
    assert_eq!(same_by_eq(&row, &decoded), None);
    assert!(!same_by_debug(&row, &decoded));
    assert!(same_by_debug(&decoded, &decoded));

    let nested = Some(None::<u8>);
    assert_eq!(same_by_eq(&nested, &read_as(&nested).unwrap()), Some(false));
    assert_eq!(same_by_eq(&1, &1), Some(true));
}

#[test]
fn debug_is_blind_to_nothing_but_the_order_of_maps_and_sets() {
    assert!(!same_by_debug(&vec![1, 2], &vec![2, 1]));
    assert!(!same_by_debug(&"{1, 2}", &"{2, 1}"));
    assert!(!same_by_debug(&Range { min: 1, max: 2 }, &Range { min: 2, max: 1 }));
    assert!(!same_by_debug(&BTreeMap::from([(1, 3), (2, 4)]), &BTreeMap::from([(1, 4), (2, 3)])));
    assert!(!same_by_debug(&HashSet::from([(1, 2, 3, 4)]), &HashSet::from([(1, 3, 2, 4)])));
}

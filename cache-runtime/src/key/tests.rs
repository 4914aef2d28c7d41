use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ::uuid::Uuid;
use indexmap::{IndexMap, IndexSet};
use proptest::prelude::*;
use serde::{Serialize, Serializer};

use super::{Exposure, Key, KeyBuffer, KeyError, MAX_WORDS};

fn key(parts: &(impl Serialize + ?Sized)) -> Key {
    Key::new(parts, Exposure::Readable).unwrap()
}

fn count_parts(parts: &(impl Serialize + ?Sized)) -> Result<usize, KeyError> {
    let mut buffer = KeyBuffer::new();
    super::encoder::write_parts(&mut buffer, parts)?;
    Ok(super::form::Form::of_values(&buffer.into_words()).len())
}

fn text(parts: &(impl Serialize + ?Sized)) -> String {
    key(parts).text()
}

#[derive(Serialize)]
struct Page {
    shop: u32,
    after: Option<&'static str>,
}

#[derive(Serialize)]
enum Order {
    Newest,
    Price(u8),
    Between(u8, u8),
    Near { km: u8 },
}

#[derive(Serialize)]
struct Id<T>(T);

struct Displayed<'a>(&'a str);

impl Serialize for Displayed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self.0)
    }
}

/// Any value of serde's data model. Equal exactly when the keys have to be.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
enum Part {
    Unit,
    Bool(bool),
    Negative(i128),
    Natural(u128),
    Float(#[serde(serialize_with = "as_float")] u64),
    Text(String),
    Bytes(#[serde(serialize_with = "as_bytes")] Vec<u8>),
    Maybe(Option<Box<Part>>),
    List(Vec<Part>),
    Map(BTreeMap<Part, Part>),
    Struct { a: Box<Part> },
    Enum(Box<Choice>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
enum Choice {
    #[serde(rename = "a")]
    Plain,
    #[serde(rename = "a")]
    Holding(Part),
    #[serde(rename = "a/ {")]
    Odd,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn as_float<S: Serializer>(bits: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(f64::from_bits(*bits))
}

fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// Few distinct leaves, rich in the text's own punctuation, so that near misses are common.
fn part() -> impl Strategy<Value = Part> {
    let power = || (0..127_u32, 0..2_u8).prop_map(|(bits, less)| (1 << bits) - i128::from(less));
    let leaf = prop_oneof![
        Just(Part::Unit),
        Just(Part::Maybe(None)),
        any::<bool>().prop_map(Part::Bool),
        (0..3_u128).prop_map(Part::Natural),
        power().prop_map(|value| Part::Natural(value.unsigned_abs() << 1)),
        power().prop_map(|value| Part::Negative(-value - 1)),
        prop::sample::select(&[0.0, -0.0, 1.0, 1e21, f64::INFINITY][..])
            .prop_map(|value| Part::Float(value.to_bits())),
        "[a\0\":,%2{} \u{85}é]{0,3}".prop_map(Part::Text),
        "a{0,20}[\0b]?a{0,20}".prop_map(Part::Text),
        prop::collection::vec(prop::sample::select(&b"a\0\xff\xc3\xa9"[..]), 0..10)
            .prop_map(Part::Bytes),
        prop_oneof![Just(Choice::Plain), Just(Choice::Odd)].prop_map(|it| Part::Enum(it.into())),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            inner.clone().prop_map(|it| Part::Maybe(Some(it.into()))),
            inner.clone().prop_map(|it| Part::Struct { a: it.into() }),
            inner.clone().prop_map(|it| Part::Enum(Choice::Holding(it).into())),
            prop::collection::vec(inner.clone(), 0..4).prop_map(Part::List),
            prop::collection::btree_map(inner.clone(), inner, 0..3).prop_map(Part::Map),
        ]
    })
}

fn is_safe(text: &str) -> bool {
    !text.chars().any(|it| it.is_whitespace() || it.is_control() || "{}".contains(it))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, ..crate::seeded() })]

    #[test]
    fn different_parts_have_different_words_and_text(
        parts in prop::collection::vec(part(), 400),
    ) {
        let singles = parts.iter().map(|it| (vec![it], key(&(it,))));
        let pairs = parts.windows(2).map(|it| (vec![&it[0], &it[1]], key(&(&it[0], &it[1]))));
        let (mut by_words, mut by_text) = (HashMap::new(), HashMap::new());
        for (parts, key) in singles.chain(pairs) {
            prop_assert!(key.words().len() <= MAX_WORDS && is_safe(&key.text()));
            prop_assert!(!key.text().contains('!'), "every word is understood");
            prop_assert_eq!(&*by_text.entry(key.text()).or_insert(parts.clone()), &parts);
            prop_assert_eq!(&*by_words.entry(key).or_insert(parts.clone()), &parts);
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn an_integer_is_one_key_at_any_width(bits: i128, shift in 0..128_u32) {
        let value = bits >> shift;
        let expected = key(&value);
        prop_assert_eq!(expected.text(), value.to_string());
        macro_rules! same_as {
            ($($type:ty)*) => {$(
                if let Ok(narrow) = <$type>::try_from(value) {
                    prop_assert_eq!(&key(&narrow), &expected);
                }
            )*};
        }
        same_as!(i8 i16 i32 i64 u8 u16 u32 u64 u128);
    }

    #[test]
    fn a_string_reads_back(value in "[a-z0-9é]{0,100}") {
        prop_assert_eq!(text(&value), format!("\"{value}\""));
    }

    #[test]
    fn displayed_text_equals_the_string(value in ".{0,300}") {
        prop_assert_eq!(key(&Displayed(&value)), key(&value));
    }

    #[test]
    fn a_uuid_equals_its_string(bits: u128) {
        let id = Uuid::from_u128(bits);
        prop_assert_eq!(key(&(&id, Some(id))), key(&(id.to_string(), Some(id.to_string()))));
        prop_assert_eq!(key(&id), key(&id.to_string()));
        prop_assert_eq!(text(&id), format!("\"{id}\""));
        let capitals = id.to_string().to_uppercase();
        prop_assert_eq!(text(&capitals), format!("\"{capitals}\""));
    }

    #[test]
    fn parts_are_counted(first in part(), second in part()) {
        prop_assert_eq!(count_parts(&(&first,)), Ok(1));
        prop_assert_eq!(count_parts(&(first, second)), Ok(2));
    }

    #[test]
    #[cfg(feature = "admin")]
    fn text_reads_back(parts in (part(), part()), bits: u128, ids in 0..20_usize) {
        let ids = vec![Uuid::from_u128(bits); ids];
        for key in [key(&parts), key(&(&parts.0, ids)), Key::new(&parts, Exposure::Secret).unwrap()] {
            prop_assert_eq!(Key::from_text(&key.text()), Some(key));
        }
    }

    #[test]
    #[cfg(feature = "admin")]
    fn damaged_text_is_refused_or_names_what_it_says(
        parts in (part(), part()),
        at: prop::sample::Index,
        noise in r#"[\[\]()"%#?@/.:,=b0-9é -]{0,3}"#,
    ) {
        let mut damaged: Vec<char> = text(&parts).chars().collect();
        let at = at.index(damaged.len());
        damaged.splice(at..=at, noise.chars());
        let damaged = String::from_iter(damaged);
        prop_assert!(Key::from_text(&damaged).is_none_or(|key| key.text() == damaged));
    }

    #[test]
    fn any_name_has_a_form(name in r"(&|'a|mut| |<|>|\(|\)|\[|\]|,|;|::|é|Option|Vec|u8){0,24}") {
        let declared = super::Part::declared(&name);
        prop_assert!(!declared.to_string().is_empty());
        // Nothing that it cannot read rules a part out.
        let is_known = ["u8", "(", "[", "Option", "Vec"].iter().any(|it| name.contains(it));
        prop_assert!(is_known || declared.form.admits(&super::form::Form::Text));
    }

    #[test]
    fn any_words_have_safe_text_and_cross_the_wire(
        words in prop::collection::vec(prop_oneof![any::<u64>(), 0..0x2000_u64], 0..=MAX_WORDS),
    ) {
        let key = Key::from_words(&words);
        prop_assert!(is_safe(&key.text()));
        let mut wire = Vec::new();
        key.write_wire(&mut wire);
        prop_assert_eq!(Key::from_wire(&wire), Some(key));
    }
}

#[test]
fn the_words_are_pinned() {
    assert_eq!(key(&()).words(), [0_u64; 0]);
    assert_eq!(key(&(42, -1)).words(), [0x2a0, 0xffff_ffff_ffff_fff0]);
    assert_eq!(key(&((1_u64 << 59) - 1)).words(), [0x7fff_ffff_ffff_fff0]);
    assert_eq!(key(&u64::MAX).words(), [0x01, u64::MAX]);
    assert_eq!(key(&(u128::MAX - 1)).words(), [0x02, u64::MAX - 1, u64::MAX]);
    assert_eq!(key(&1.0).words(), [0x03, 0x3ff0_0000_0000_0000]);
    assert_eq!(key(&(true, None::<u8>, Some(()))).words(), [0x24, 0x34, 0x44, 0x04]);
    assert_eq!(key("abc").words(), [0x6362_6138]);
    assert_eq!(key("abcdefghi").words(), [0x6463_6261_0000_0988, 0x6968_6766_6564_6362]);
    assert_eq!(key(&Order::Near { km: 1 }).words(), [0x72_6165_4e4c, 0x64, 0x6d_6b2a, 0x10, 0x74]);
    let mut wire = Vec::new();
    key("abc").write_wire(&mut wire);
    assert_eq!(wire, b"\x38abc\0\0\0\0");
}

#[test]
fn the_text_is_pinned() {
    assert_eq!(text(&()), "");
    assert_eq!(text(&(42, -1.5, true, ())), "42:-1.5:true:unit");
    assert_eq!(text(&(None::<&str>, Some("None"), Some(""))), r#"none:?"None":?"""#);
    assert_eq!(text(&("a:b", "c")), r#""a:b":"c""#);
    assert_eq!(text(&("a", "b:c")), r#""a":"b:c""#);
    assert_eq!(text("{é} \"%\n"), r#""%7Bé%7D%20%22%25%0A""#);
    assert_eq!(text(&(vec![vec![1, 2], vec![]], 3)), "[[1,2],[]]:3");
    assert_eq!(text(&Page { shop: 7, after: None }), "(.shop=7,.after=none)");
    assert_eq!(
        text(&(Order::Newest, Order::Price(1), Order::Between(1, 2), Order::Near { km: 3 })),
        "@Newest:@Price/1:@Between/[1,2]:@Near/(.km=3)"
    );
    assert_eq!(text(&BTreeMap::from([("b", 2), ("a", 1)])), r#"("a"=1,"b"=2)"#);
}

#[test]
fn a_secret_key_is_a_digest_of_its_words() {
    let secret = Key::new("abc", Exposure::Secret).unwrap();
    let digest = blake3::hash(b"\x38abc\0\0\0\0");
    let mut wire = Vec::new();
    secret.write_wire(&mut wire);
    assert_eq!(wire[8..], digest.as_bytes()[8..]);
    assert_eq!((secret.text().len(), &secret.text()[..1]), (64, "#"));
    assert_eq!(format!("{:?}", key("abc")), "Key(..)");
}

#[test]
fn a_long_key_keeps_a_prefix_and_ends_in_a_digest() {
    for length in [300, 5000, 1 << 24] {
        let long = |last| text(&(7, "x".repeat(length) + last));
        let (first, second) = (long("a"), long("b"));
        assert_ne!(first, second);
        assert_eq!(first.split_once('#').unwrap().0, format!("7:\"{}\"", "x".repeat(44)));
    }
    assert!(text(&vec![1; 100]).starts_with("[1,1,1,1,1,1,1#"));
    assert_eq!(key(&vec![1; 30]).words().len(), MAX_WORDS);
}

#[test]
fn a_buffer_can_be_used_again() {
    let mut buffer = KeyBuffer::new();
    buffer.encode(&vec![1; 100], Exposure::Readable).unwrap();
    assert_eq!(buffer.encode(&42, Exposure::Readable).unwrap(), key(&42).words());
}

#[test]
fn wrappers_and_ownership_do_not_matter() {
    assert_eq!(key(&(Id(7_u8), Box::new("a"), 'c')), key(&(&7_i64, String::from("a"), "c")));
    assert_eq!(key(&([1, 2],)), key(&(vec![1, 2],)));
    assert_eq!(key(&Id((1, 2))), key(&((1, 2),)));
    assert_eq!(Key::tag("x"), Key::tag(&("x",)));
    assert_eq!(key(&f64::NAN), key(&-f32::NAN));
    assert_eq!((count_parts(&()), count_parts("x")), (Ok(0), Ok(1)));
    assert!(super::uuid::is_uuid::<&Uuid>(), "the short cut still recognises the type");
}

#[test]
fn only_an_order_that_means_something_counts() {
    let pairs = || (0..50).map(|number| (number.to_string(), number));
    assert_eq!(key(&pairs().collect::<HashMap<_, _>>()), key(&pairs().collect::<BTreeMap<_, _>>()));
    assert_eq!(key(&pairs().collect::<HashSet<_>>()), key(&pairs().collect::<BTreeSet<_>>()));

    assert_ne!(key(&vec![1, 2]), key(&vec![2, 1]));
    assert_ne!(key(&IndexSet::from([1, 2])), key(&IndexSet::from([2, 1])));
    assert_ne!(key(&IndexMap::from([(1, 0), (2, 0)])), key(&IndexMap::from([(2, 0), (1, 0)])));
    let (one, two) = (HashSet::from([1]), HashSet::from([2]));
    assert_ne!(key(&[&one, &two][..]), key(&[&two, &one][..]));
    let queue = std::collections::VecDeque::from;
    assert_ne!(key(&queue([&one, &two])), key(&queue([&two, &one])));
}

#[test]
fn bad_input_is_refused() {
    let borrowed = std::cell::RefCell::new(1);
    let _guard = borrowed.borrow_mut();
    assert_eq!(Key::new(&(1, &borrowed), Exposure::Readable), Err(KeyError));
    assert_eq!(Key::from_wire(&[0; 9]), None);
    assert_eq!(Key::from_wire(&[0; 8 * (MAX_WORDS + 1)]), None);
}

//! Which parts a function's key can have, so that an invalidation by name with others can fail.
//!
//! A form is read from a type's name. For a type of the user's, only a key that has been made shows it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::token::{Token, Tokens};
use super::type_name::{TypeName, referent};
use super::word::{Label, Mark};
use super::{Key, uuid};

/// One part of a key: what it can be, or what it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Part {
    /// Its type's name, where that is known in full.
    #[serde(skip)]
    name: Option<&'static str>,
    pub(super) form: Form,
}

impl Part {
    /// From its type as the function declares it.
    pub(crate) fn declared(name: &str) -> Self {
        Self { name: None, form: Form::of_type(name) }
    }

    /// From the type of a tuple of parts, and a key that it has made.
    pub(crate) fn learned(tuple: &'static str, sample: &Key) -> Vec<Self> {
        let mut samples =
            Form::of_values(if sample.has_digest() { &[] } else { sample.words() }).into_iter();
        let part = |name| {
            let form = Form::of_type(name).refined(samples.next().unwrap_or(Form::Any));
            Self { name: Some(name), form }
        };
        members(tuple).into_iter().map(part).collect()
    }

    /// Whether its type is that of a tuple's member. Anything but a tuple is its only member.
    pub(super) fn is_type_of(&self, tuple: &str, index: usize) -> bool {
        let names = self.name.zip(members(tuple).get(index).copied());
        names.is_some_and(|(own, given)| referent(own) == referent(given))
    }
}

fn members(name: &str) -> Vec<&str> {
    if let TypeName::Tuple(members) = TypeName::parse(name) { members } else { vec![name] }
}

/// The values of a type, or one value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Form {
    /// Not known.
    Any,
    /// Known to be anything, as a JSON value is.
    Dynamic,
    Unit,
    Bool,
    /// The least and the most. All beyond `i128` count as its maximum.
    Integer(i128, i128),
    /// An `f32`, or an `f64` that one can hold.
    Single,
    Double,
    /// Only a sample has shown it, and not its width.
    Float,
    Text,
    Uuid,
    Bytes,
    Option(Box<Self>),
    List(Box<Self>),
    Set(Box<Self>),
    /// A list, a set or a tuple, which a sample cannot tell apart.
    Sequence(Box<Self>),
    /// Also one list, which is `sorted` if it is in the order of a set.
    Tuple {
        members: Vec<Self>,
        sorted: bool,
    },
    /// With the forms of its names and values, where its type shows that it is sorted.
    Map(Option<Box<(Self, Self)>>),
    Struct(Vec<(Vec<u8>, Self)>),
    Variant,
}

impl Form {
    fn of_type(name: &str) -> Self {
        let (name, arguments) = match TypeName::parse(name) {
            TypeName::Tuple(members) if members.is_empty() => return Self::Unit,
            TypeName::Tuple(members) => {
                let members = members.into_iter().map(Self::of_type).collect();
                return Self::Tuple { members, sorted: false };
            }
            TypeName::Slice(member) => return Self::List(Self::of_type(member).into()),
            TypeName::Path(name, arguments) => (name, arguments),
        };
        macro_rules! integers {
            ($($type:ident)*) => {$(if name == stringify!($type) {
                return Self::Integer(saturated($type::MIN), saturated($type::MAX));
            })*};
        }
        integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);
        match (name, &arguments[..]) {
            ("bool", []) => Self::Bool,
            ("f32", []) => Self::Single,
            ("f64", []) => Self::Double,
            ("str" | "String" | "char", []) => Self::Text,
            ("Uuid", []) => Self::Uuid,
            ("Value", []) => Self::Dynamic,
            ("Box" | "Rc" | "Arc" | "Cow", [inner, ..]) => Self::of_type(inner),
            ("Option", [inner]) => Self::Option(Self::of_type(inner).into()),
            ("Vec" | "VecDeque", [member, ..]) => Self::List(Self::of_type(member).into()),
            ("HashSet" | "BTreeSet", [member, ..]) => Self::Set(Self::of_type(member).into()),
            ("HashMap" | "BTreeMap", [name, value, ..]) => {
                Self::Map(Some((Self::of_type(name), Self::of_type(value)).into()))
            }
            _ => Self::Any,
        }
    }

    pub(super) fn of_values(words: &[u64]) -> Vec<Self> {
        let mut tokens = Tokens::new(words);
        std::iter::from_fn(|| Self::of_value(&mut tokens)).collect()
    }

    /// `None` at the end of what it is in.
    #[expect(clippy::cast_possible_truncation, clippy::float_cmp, reason = "that is the test")]
    pub(super) fn of_value(tokens: &mut Tokens<'_>) -> Option<Self> {
        Some(match tokens.next()? {
            Token::Signed(number) => Self::Integer(number, number),
            Token::Unsigned(number) => Self::Integer(saturated(number), saturated(number)),
            Token::Float(it) if it.is_nan() || f64::from(it as f32) == it => Self::Single,
            Token::Float(_) => Self::Double,
            Token::Mark(Mark::Unit) => Self::Unit,
            Token::Mark(Mark::False | Mark::True) => Self::Bool,
            Token::Mark(Mark::None) => Self::Option(Self::Any.into()),
            Token::Mark(Mark::Some) => Self::Option(Self::of_value(tokens)?.into()),
            Token::Mark(Mark::List) => Self::of_list(tokens),
            Token::Mark(Mark::Map) => Self::of_map(tokens),
            Token::Mark(Mark::End) => return None,
            Token::String(Label::Text, text) if uuid::parse(&text).is_some() => Self::Uuid,
            Token::String(Label::Text | Label::Field, _) => Self::Text,
            Token::String(Label::Bytes, _) => Self::Bytes,
            Token::String(Label::UnitVariant, _) => Self::Variant,
            Token::String(Label::Variant, _) => Self::of_value(tokens).map(|_| Self::Variant)?,
            Token::Digest(_) => Self::Any,
        })
    }

    fn of_list(tokens: &mut Tokens<'_>) -> Self {
        let (mut members, mut sorted, mut last) = (Vec::new(), true, None);
        loop {
            let words = tokens.rest();
            let Some(member) = Self::of_value(tokens) else {
                return Self::Tuple { members, sorted };
            };
            let words = Some(&words[..words.len() - tokens.rest().len()]);
            (sorted, last) = (sorted && last < words, words);
            members.push(member);
        }
    }

    fn of_map(tokens: &mut Tokens<'_>) -> Self {
        let (mut fields, mut is_struct) = (Vec::new(), true);
        loop {
            let name = Tokens::new(tokens.rest()).next();
            let Some(value) = Self::of_value(tokens).and_then(|_| Self::of_value(tokens)) else {
                return if is_struct { Self::Struct(fields) } else { Self::Map(None) };
            };
            match name {
                Some(Token::String(Label::Field, name)) => fields.push((name.to_vec(), value)),
                _ => is_struct = false,
            }
        }
    }

    /// With what is not known of a type taken from one of its values.
    fn refined(self, sample: Self) -> Self {
        let first = |members: Vec<Self>| members.into_iter().next().unwrap_or(Self::Any);
        match (self, sample) {
            (Self::Any, Self::Integer(..)) => Self::Integer(i128::MIN, i128::MAX),
            (Self::Any, Self::Single | Self::Double) => Self::Float,
            (Self::Any, Self::Option(it)) => Self::Option(Self::Any.refined(*it).into()),
            (Self::Any, Self::Tuple { members, .. }) => {
                let mut forms: Vec<_> =
                    members.into_iter().map(|it| Self::Any.refined(it)).collect();
                forms.dedup();
                Self::Sequence(forms.pop().filter(|_| forms.is_empty()).unwrap_or(Self::Any).into())
            }
            (Self::Any, Self::Struct(fields)) => Self::Struct(
                fields.into_iter().map(|(name, it)| (name, Self::Any.refined(it))).collect(),
            ),
            (Self::Any, sample) => sample,
            (Self::Option(own), Self::Option(it)) => Self::Option(own.refined(*it).into()),
            (Self::List(own), Self::Tuple { members, .. }) => {
                Self::List(own.refined(first(members)).into())
            }
            (Self::Set(own), Self::Tuple { members, .. }) => {
                Self::Set(own.refined(first(members)).into())
            }
            (Self::Tuple { members: own, sorted }, Self::Tuple { members, .. }) => {
                let members = own.into_iter().zip(members).map(|(own, it)| own.refined(it));
                Self::Tuple { members: members.collect(), sorted }
            }
            (own, _) => own,
        }
    }

    pub(super) fn admits(&self, value: &Self) -> bool {
        match (self, value) {
            (Self::Any | Self::Dynamic, _)
            | (_, Self::Any)
            | (Self::Double | Self::Float, Self::Single | Self::Double)
            | (Self::Map(_), Self::Map(_))
            | (Self::Text, Self::Uuid) => true,
            (Self::Integer(least, most), Self::Integer(it, _)) => (least..=most).contains(&it),
            (Self::Option(own), Self::Option(it)) => own.admits(it),
            (Self::List(own) | Self::Sequence(own), Self::Tuple { members, .. })
            | (Self::Set(own), Self::Tuple { members, sorted: true }) => {
                members.iter().all(|it| own.admits(it))
            }
            (Self::Tuple { members: own, .. }, Self::Tuple { members, .. }) => {
                own.len() == members.len()
                    && own.iter().zip(members).all(|(own, it)| own.admits(it))
            }
            // An empty one could be either.
            (Self::Map(_), Self::Struct(fields)) | (Self::Struct(fields), Self::Map(_)) => {
                fields.is_empty()
            }
            // Either may have omitted some fields.
            (Self::Struct(own), Self::Struct(fields)) => {
                let place = |name| own.iter().position(|(own, _)| own == name);
                let common: Vec<_> =
                    fields.iter().filter_map(|(name, it)| Some((place(name)?, it))).collect();
                (own.is_empty() || fields.is_empty() || !common.is_empty())
                    && common.is_sorted_by_key(|(place, _)| *place)
                    && common.iter().all(|(place, it)| own[*place].1.admits(it))
            }
            (own, value) => own == value,
        }
    }
}

fn saturated(number: impl TryInto<i128>) -> i128 {
    number.try_into().unwrap_or(i128::MAX)
}

/// What the part can be. It never shows a value.
impl fmt::Display for Part {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.form.fmt(out)
    }
}

impl fmt::Display for Form {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Any | Self::Dynamic => "any value",
            Self::Unit => "`()`",
            Self::Bool => "a `bool`",
            Self::Integer(i128::MIN, i128::MAX) => "an integer",
            Self::Integer(least, most) => return write!(out, "an integer from {least} to {most}"),
            Self::Single => "an `f32`",
            Self::Double | Self::Float => "a float",
            Self::Text => "text",
            Self::Uuid => "a UUID, or its text in lower case with hyphens",
            Self::Bytes => "bytes",
            Self::Option(inner) => return write!(out, "an `Option` of {inner}"),
            Self::List(member) | Self::Sequence(member) => {
                return write!(out, "a list, each member {member}");
            }
            Self::Set(member) => return write!(out, "a set, each member {member}"),
            Self::Tuple { members, .. } => {
                let members: Vec<_> = members.iter().map(Self::to_string).collect();
                return write!(out, "a tuple ({})", members.join("; "));
            }
            Self::Map(_) => "a map",
            Self::Struct(fields) => {
                let names: Vec<_> =
                    fields.iter().map(|(name, _)| String::from_utf8_lossy(name)).collect();
                return write!(out, "the function's own struct ({})", names.join(", "));
            }
            Self::Variant => "a variant of the function's own enum",
        })
    }
}

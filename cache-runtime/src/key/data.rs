//! Gives a key that has arrived as data the types of its function's own.
//!
//! JSON has no `Some`, variant, struct or set. A part's [`Form`] says which was meant. Where it does
//! not, each possible *spelling* is returned.

use super::form::Form;
use super::given::Misfit;
use super::token::{Token, Tokens};
use super::word::{Label, Mark, Tag};
use super::{KeyBuffer, Part};

/// A key that could be written in more ways is refused.
const MOST_SPELLINGS: usize = 64;
const UNKNOWN: &str =
    "of the function's own type, which is not known well enough to read it from data";

/// The words of each way in which a value may have been written.
type Spellings = Vec<Vec<u64>>;

/// The words of one value.
#[derive(Clone, Copy)]
pub(super) struct Value<'a>(pub(super) &'a [u64]);

impl<'a> Value<'a> {
    /// The values that follow each other, up to the end of what they are in.
    pub(super) fn all(words: &'a [u64]) -> Vec<Self> {
        let mut tokens = Tokens::new(words);
        let next = || {
            let rest = tokens.rest();
            Form::of_value(&mut tokens).map(|_| Self(&rest[..rest.len() - tokens.rest().len()]))
        };
        std::iter::from_fn(next).collect()
    }

    pub(super) fn members(self) -> Option<Vec<Self>> {
        self.0.strip_prefix(&[mark(Mark::List)]).map(Self::all)
    }

    fn entries(self) -> Option<Vec<[Self; 2]>> {
        Some(Self::all(self.0.strip_prefix(&[mark(Mark::Map)])?).as_chunks().0.to_vec())
    }

    fn head(self) -> Option<Token> {
        Tokens::new(self.0).next()
    }

    fn text(self) -> Option<Vec<u8>> {
        let Token::String(Label::Text, text) = self.head()? else { return None };
        Some(text.to_vec())
    }

    fn is_null(self) -> bool {
        self.0 == [mark(Mark::Unit)]
    }

    /// Whether it is something that JSON lacks, and so comes from a type.
    fn is_typed(self) -> bool {
        let is_field =
            |[name, _]: &[Self; 2]| matches!(name.head(), Some(Token::String(Label::Field, _)));
        match self.head() {
            Some(Token::Mark(Mark::None | Mark::Some)) => true,
            Some(Token::String(label, _)) => label != Label::Text,
            _ => self.entries().is_some_and(|entries| entries.iter().any(is_field)),
        }
    }
}

pub(super) fn spell_parts(own: &[Part], given: &[Value<'_>]) -> Result<Spellings, Misfit> {
    if own.len() != given.len() {
        return Err(Misfit::Count { given: given.len() });
    }
    own.iter().zip(given).enumerate().try_fold(
        vec![Vec::new()],
        |before, (index, (part, value))| {
            join([Some(before), spell(&part.form, *value)]).ok_or_else(|| {
                let is_known = part.form != Form::Any;
                Misfit::Part {
                    index,
                    expected: if is_known { part.to_string() } else { UNKNOWN.into() },
                }
            })
        },
    )
}

#[expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    reason = "as the type would"
)]
fn spell(form: &Form, value: Value<'_>) -> Option<Spellings> {
    let as_it_is =
        || form.admits(&Form::of_value(&mut Tokens::new(value.0))?).then(|| vec![value.0.to_vec()]);
    let number = || match value.head()? {
        Token::Signed(number) => Some(number as f64),
        Token::Float(number) => Some(number),
        _ => None,
    };
    match form {
        _ if value.is_typed() => as_it_is(),
        Form::Any => guess(value),
        Form::Option(_) if value.is_null() => marked(Mark::None),
        Form::Option(inner) => join([marked(Mark::Some), spell(inner, value)]),
        Form::Single => number().and_then(|it| written(|to| to.float((it as f32).into()))),
        Form::Double => number().and_then(|it| written(|to| to.float(it))),
        Form::Float => any_of([spell(&Form::Single, value), spell(&Form::Double, value)]),
        Form::Sequence(member) => {
            any_of([Form::List, Form::Set].map(|kind| spell(&kind(member.clone()), value)))
        }
        Form::Uuid => {
            let uuid = uuid::Uuid::try_parse_ascii(&value.text()?).ok()?;
            written(|to| to.uuid(uuid.into_bytes()))
        }
        Form::Bytes => {
            let byte = |it: &Value<'_>| match it.head()? {
                Token::Signed(number) => u8::try_from(number).ok(),
                _ => None,
            };
            labelled(Label::Bytes, &value.members()?.iter().map(byte).collect::<Option<Vec<_>>>()?)
        }
        Form::Variant => match value.entries().as_deref() {
            Some(&[[name, content]]) => {
                join([labelled(Label::Variant, &name.text()?), guess(content)])
            }
            _ => labelled(Label::UnitVariant, &value.text()?),
        },
        Form::List(member) => {
            enclose(Mark::List, value.members()?.iter().map(|it| spell(member, *it)))
        }
        Form::Set(member) => {
            sorted(Mark::List, value.members()?.iter().map(|it| spell(member, *it)))
        }
        Form::Tuple { members: own, .. } => {
            let members = value.members().filter(|members| members.len() == own.len())?;
            enclose(Mark::List, own.iter().zip(members).map(|(form, it)| spell(form, it)))
        }
        Form::Map(forms) => {
            let (names, values) = forms.as_deref()?;
            let entry =
                |[name, value]: [_; 2]| join([spell_name(names, name), spell(values, value)]);
            sorted(Mark::Map, value.entries()?.into_iter().map(entry))
        }
        Form::Struct(fields) => spell_struct(fields, &value.entries()?),
        Form::Dynamic | Form::Unit | Form::Bool | Form::Integer(..) | Form::Text => as_it_is(),
    }
}

/// JSON's names are text, whatever the map's are.
fn spell_name(form: &Form, name: Value<'_>) -> Option<Spellings> {
    let number = || str::from_utf8(&name.text()?).ok()?.parse().ok();
    match (form, number()) {
        (Form::Integer(..), Some(number)) => written(|to| to.signed_128(number)),
        (Form::Any, Some(_)) => None,
        _ => spell(form, name),
    }
}

fn spell_struct(fields: &[(Vec<u8>, Form)], entries: &[[Value<'_>; 2]]) -> Option<Spellings> {
    let given =
        |field: &[u8]| entries.iter().find(|[name, _]| name.text().as_deref() == Some(field));
    if fields.iter().filter_map(|(name, _)| given(name)).count() != entries.len() {
        return None;
    }
    let field = |(name, form): &(Vec<u8>, Form)| {
        let label = labelled(Label::Field, name);
        match (form, given(name).map(|&[_, value]| value)) {
            // Serde may leave a `None` out.
            (Form::Option(_), value) if value.is_none_or(Value::is_null) => {
                any_of([join([label, marked(Mark::None)]), written(|_| ())])
            }
            (_, value) => join([label, spell(form, value?)]),
        }
    };
    enclose(Mark::Map, fields.iter().map(field))
}

/// For a type that nothing is known of. The order of an object's fields cannot be guessed.
fn guess(value: Value<'_>) -> Option<Spellings> {
    if value.is_null() {
        return any_of([marked(Mark::None), marked(Mark::Unit)]);
    }
    let plain = guess_plain(value);
    any_of([plain.clone(), join([marked(Mark::Some), plain])])
}

/// As [`guess`], for what is no `Option`.
fn guess_plain(value: Value<'_>) -> Option<Spellings> {
    let as_it_is = Some(vec![value.0.to_vec()]);
    match value.head()? {
        Token::Mark(Mark::Map) => None,
        Token::Mark(Mark::List) => spell(&Form::Sequence(Form::Any.into()), value),
        Token::Float(_) => spell(&Form::Float, value),
        Token::String(Label::Text, text) => any_of([as_it_is, labelled(Label::UnitVariant, &text)]),
        _ => as_it_is,
    }
}

/// Nothing tells a tag's types. Its first part says what kind it is, and so is no `Option`.
pub(super) fn spell_tag(parts: &[Value<'_>]) -> Spellings {
    let spellings = parts.split_first().and_then(|(first, rest)| {
        join([guess_plain(*first)].into_iter().chain(rest.iter().map(|it| spell(&Form::Any, *it))))
    });
    spellings.unwrap_or_default()
}

/// The spellings of all, each once.
fn any_of<const N: usize>(ways: [Option<Spellings>; N]) -> Option<Spellings> {
    let mut all = ways.into_iter().collect::<Option<Vec<_>>>()?.concat();
    all.sort_unstable();
    all.dedup();
    Some(all)
}

/// Each spelling of the first, followed by each of the next, and so on.
fn join(pieces: impl IntoIterator<Item = Option<Spellings>>) -> Option<Spellings> {
    pieces.into_iter().try_fold(vec![Vec::new()], |mut starts: Spellings, ends| match &ends?[..] {
        [only] => {
            for start in &mut starts {
                start.extend(only);
            }
            Some(starts)
        }
        ends if starts.len() * ends.len() > MOST_SPELLINGS => None,
        ends => Some(
            starts
                .iter()
                .flat_map(|start| ends.iter().map(|end| [&start[..], end].concat()))
                .collect(),
        ),
    })
}

fn enclose(open: Mark, members: impl Iterator<Item = Option<Spellings>>) -> Option<Spellings> {
    join([marked(open), join(members), marked(Mark::End)])
}

/// As [`enclose`], with the members in the order of a set, or the entries in that of a map.
fn sorted(open: Mark, members: impl Iterator<Item = Option<Spellings>>) -> Option<Spellings> {
    let sort = |words: &Vec<u64>| {
        let values: Vec<_> = Value::all(words).iter().map(|value| value.0).collect();
        let mut members: Vec<_> = values.chunks(if open == Mark::Map { 2 } else { 1 }).collect();
        members.sort_unstable();
        members.dedup();
        members.concat().concat()
    };
    join([marked(open), Some(join(members)?.iter().map(sort).collect()), marked(Mark::End)])
}

#[expect(clippy::unnecessary_wraps, reason = "it is a piece for `join`")]
fn written(write: impl FnOnce(&mut KeyBuffer)) -> Option<Spellings> {
    let mut buffer = KeyBuffer::new();
    write(&mut buffer);
    Some(vec![buffer.into_words()])
}

fn labelled(label: Label, bytes: &[u8]) -> Option<Spellings> {
    written(|to| to.string(label, bytes))
}

fn marked(mark: Mark) -> Option<Spellings> {
    written(|to| to.mark(mark))
}

fn mark(mark: Mark) -> u64 {
    Tag::Mark.with(mark as u64)
}

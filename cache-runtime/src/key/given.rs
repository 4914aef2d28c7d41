//! A key that a user has put together, checked against the parts that its function's keys have.

use std::any::type_name;

use serde::Serialize;
use smallvec::{SmallVec, smallvec};

use super::data::{self, Value};
use super::form::Form;
use super::type_name::referent;
use super::{Exposure, Key, KeyBuffer, KeyError, Part, encoder};

/// All that a given key can stand for. Invalidating one too many does no harm.
pub(crate) type Keys = SmallVec<[Key; 1]>;

/// Why a function has no such key.
pub(crate) enum Misfit {
    Count { given: usize },
    Part { index: usize, expected: String },
}

pub(crate) struct Given {
    words: Vec<u64>,
    /// One for each part.
    forms: Vec<Form>,
    /// The name of the tuple of parts, or of the one part.
    type_name: Option<&'static str>,
    /// Whether it has come through JSON, and so has lost its types.
    is_json: bool,
    /// Whether it may be a sequence of the parts, as a tuple is.
    may_list_parts: bool,
}

impl Given {
    pub(crate) fn new<K: Serialize + ?Sized>(parts: &K) -> Result<Self, KeyError> {
        let mut buffer = KeyBuffer::new();
        encoder::write_parts(&mut buffer, parts)?;
        let (words, name) = (buffer.into_words(), type_name::<K>());
        Ok(Self {
            forms: Form::of_values(&words),
            type_name: Some(name),
            words,
            is_json: name.contains("serde_json::value::Value"),
            may_list_parts: !referent(name).starts_with('('),
        })
    }

    #[cfg(feature = "admin")]
    pub(crate) fn of_key(Key(words): &Key) -> Self {
        let (forms, words) = (Form::of_values(words), words.to_vec());
        Self { words, forms, type_name: None, is_json: false, may_list_parts: false }
    }

    /// The keys that it can mean for a function with these parts.
    fn keys_in_form(&self, own: &[Part], exposure: Exposure) -> Result<Keys, Misfit> {
        let key = |words: &[u64]| Key::of_parts(words, exposure);
        let as_data = |values: &[Value<'_>]| -> Result<Keys, Misfit> {
            Ok(data::spell_parts(own, values)?.iter().map(|words| key(words)).collect())
        };
        let whole = if self.is_json {
            as_data(&Value::all(&self.words))
        } else {
            self.check(own).map(|()| smallvec![key(&self.words)])
        };
        match self.listed_parts() {
            Some(parts) if self.is_json && whole.is_err() => as_data(&parts),
            Some(parts) => either(as_data(&parts), whole),
            None => whole,
        }
    }

    /// The keys that it can mean in any form that has been learned, or else in the declared one.
    pub(crate) fn keys<'a>(
        &self,
        learned: impl Iterator<Item = &'a Vec<Part>>,
        declared: &[Part],
        exposure: Exposure,
    ) -> Result<Keys, Misfit> {
        let by_learned = learned.map(|form| self.keys_in_form(form, exposure)).reduce(either);
        by_learned.unwrap_or_else(|| self.keys_in_form(declared, exposure))
    }

    /// The tags that it can mean.
    pub(crate) fn tags(&self) -> Keys {
        let listed = self.listed_parts().filter(|parts| !parts.is_empty());
        let mut readings = vec![self.words.clone()];
        readings.extend(listed.as_ref().map(|_| self.words[1..self.words.len() - 1].to_vec()));
        if self.is_json {
            readings.extend(data::spell_tag(&listed.unwrap_or_else(|| Value::all(&self.words))));
        }
        readings.sort_unstable();
        readings.dedup();
        readings.iter().map(|words| Key::of_parts(words, Exposure::Readable)).collect()
    }

    fn listed_parts(&self) -> Option<Vec<Value<'_>>> {
        let is_one = self.may_list_parts && self.forms.len() == 1;
        is_one.then(|| Value(&self.words).members())?
    }

    fn check(&self, own: &[Part]) -> Result<(), Misfit> {
        if own.len() != self.forms.len() {
            return Err(Misfit::Count { given: self.forms.len() });
        }
        // One type can have several forms, as an untagged enum has.
        let is_same_type =
            |index: usize| self.type_name.is_some_and(|it| own[index].is_type_of(it, index));
        let index = (0..own.len())
            .find(|&index| !own[index].form.admits(&self.forms[index]) && !is_same_type(index));
        index.map_or(Ok(()), |index| Err(Misfit::Part { index, expected: own[index].to_string() }))
    }
}

/// The keys of two readings. If neither fits, the misfit that has come further.
fn either(a: Result<Keys, Misfit>, b: Result<Keys, Misfit>) -> Result<Keys, Misfit> {
    match (a, b) {
        (Ok(mut keys), Ok(mut more)) => {
            more.retain(|key| !keys.contains(key));
            keys.append(&mut more);
            Ok(keys)
        }
        (Ok(keys), Err(_)) | (Err(_), Ok(keys)) => Ok(keys),
        (Err(Misfit::Count { .. }), Err(misfit @ Misfit::Part { .. })) | (Err(misfit), Err(_)) => {
            Err(misfit)
        }
    }
}

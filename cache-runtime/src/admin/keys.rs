//! Keys and tags for functions that only the catalog describes.

use serde::Serialize;

use crate::catalog::records::Declared;
use crate::error::Error;
use crate::function::key_parts::misfit_error;
use crate::key::{Exposure, Given, Key, Part};

/// A key or a tag, as data or as its text in Redis.
pub struct Written {
    given: Given,
    text: Option<Key>,
}

impl Written {
    pub fn data(parts: &impl Serialize) -> Result<Self, Error> {
        Ok(Self { given: Given::new(parts)?, text: None })
    }

    /// `None` if no key has this text.
    #[must_use]
    pub fn text(text: &str) -> Option<Self> {
        Key::from_text(text).map(|key| Self { given: Given::of_key(&key), text: Some(key) })
    }

    /// The key that a text names, whatever parts its function is known to have.
    #[must_use]
    pub fn unchecked(&self) -> Option<Key> {
        self.text.as_ref().map(|key| Key::of_parts(key.words(), Exposure::Readable))
    }
}

/// The keys that `written` can mean, given what the function's keys have looked like.
pub fn keys_of(
    function: &Declared,
    learned: &[Vec<Part>],
    written: &Written,
) -> Result<Vec<Key>, Error> {
    if written.text.as_ref().is_some_and(Key::has_digest) {
        return Ok(written.unchecked().into_iter().collect());
    }
    let exposure = if function.secret { Exposure::Secret } else { Exposure::Readable };
    let declared: Vec<_> = function.key.iter().map(|(_, ty)| Part::declared(ty)).collect();
    let keys = written.given.keys(learned.iter(), &declared, exposure);
    keys.map(Vec::from_iter).map_err(|it| misfit_error(it, &function.name, function.key.len()))
}

#[must_use]
pub fn tags_of(written: &Written) -> Vec<Key> {
    written.given.tags().into_vec()
}

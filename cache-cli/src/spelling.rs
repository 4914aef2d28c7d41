//! What a key or a tag that has been typed can mean.

use anyhow::{Result, anyhow, bail};
use cache_runtime::admin::{Key, Written, tags_of};
use serde_json::Value;

/// The ways to read one argument or line.
pub struct Spelled {
    pub readings: Vec<Written>,
    /// As one part of text, whose quotes the shell may have taken. It counts if nothing else fits.
    pub as_word: Vec<Written>,
}

impl Spelled {
    pub fn of_argument(text: &str) -> Result<Self> {
        let is_word = !text.starts_with(['[', '{', '"']);
        let readings = if is_word { Self::of_line(text).ok() } else { Some(Self::of_line(text)?) };
        let as_word =
            [Written::data(&Value::from(text)).ok(), Written::text(&format!("\"{text}\""))];
        Ok(Self {
            readings: readings.map(|it| it.readings).unwrap_or_default(),
            as_word: as_word.into_iter().flatten().filter(|_| is_word).collect(),
        })
    }

    /// JSON, or a key's exact text.
    pub fn of_line(text: &str) -> Result<Self> {
        let exact = Written::text(text).filter(|_| !text.is_empty());
        let data = match (serde_json::from_str::<Value>(text), &exact) {
            (Ok(json), _) => Some(Written::data(&json)?),
            (Err(_), Some(_)) => None,
            (Err(error), None) => {
                bail!("it is neither JSON ({}) nor the text of a key", brief(&error))
            }
        };
        Ok(Self { readings: exact.into_iter().chain(data).collect(), as_word: Vec::new() })
    }

    pub fn of_json(json: &Value) -> Result<Self> {
        Ok(Self { readings: vec![Written::data(json)?], as_word: Vec::new() })
    }

    /// Nothing tells a tag's type, so it is all that it can be.
    pub fn tags(&self) -> Result<Vec<Key>> {
        let mut tags: Vec<_> =
            self.readings.iter().chain(&self.as_word).flat_map(tags_of).collect();
        // No parts at all would name every tagged value.
        let is_empty = |tag: &Key| matches!(&*tag.text(), "" | "[]");
        tags.retain(|tag| !is_empty(tag));
        tags.sort();
        tags.dedup();
        (!tags.is_empty()).then_some(tags).ok_or_else(|| anyhow!("a tag has at least one part"))
    }
}

/// The error with its column, since its line is always the first.
pub fn brief(error: &serde_json::Error) -> String {
    error.to_string().replace(" at line 1 column", " at column")
}

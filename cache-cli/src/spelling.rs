//! What a key or a tag that has been typed can mean.

use anyhow::{Result, bail, ensure};
use cache_runtime::admin::{Key, Written, tags_of};
use serde_json::Value;

/// The ways to read one argument or line, the likeliest first. Each that fits counts.
pub struct Spelled(pub Vec<Written>);

impl Spelled {
    pub fn of_argument(text: &str) -> Result<Self> {
        if text.starts_with(['[', '{', '"']) {
            return Self::of_line(text);
        }
        let mut readings = Self::of_line(text).map(|it| it.0).unwrap_or_default();
        // The shell may have taken the quotes from one part, or from each.
        let quoted = |part: &str| {
            if Written::text(part).is_some() { part.into() } else { format!("\"{part}\"") }
        };
        readings.extend(Written::text(&text.split(':').map(quoted).collect::<Vec<_>>().join(":")));
        readings.extend(Written::text(&format!("\"{text}\"")));
        readings.push(Written::data(&Value::from(text))?);
        Ok(Self(readings))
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
        Ok(Self(data.into_iter().chain(exact).collect()))
    }

    pub fn of_json(json: &Value) -> Result<Self> {
        Ok(Self(vec![Written::data(json)?]))
    }

    pub fn tags(&self) -> Result<Vec<Key>> {
        let mut tags: Vec<_> = self.0.iter().flat_map(tags_of).collect();
        // No parts at all would name every tagged value.
        tags.retain(|tag| !matches!(&*tag.text(), "" | "[]"));
        tags.sort();
        tags.dedup();
        ensure!(!tags.is_empty(), "a tag has at least one part");
        Ok(tags)
    }
}

/// The error with its column, since its line is always the first.
pub fn brief(error: &serde_json::Error) -> String {
    error.to_string().replace(" at line 1 column", " at column")
}

//! What is known of the parts of a function's key, for checking those that a user puts together.

use std::sync::OnceLock;

use parking_lot::RwLock;

use crate::key::{Key, Part};

#[derive(Debug)]
pub(crate) struct KeyParts {
    declared: OnceLock<Vec<Part>>,
    /// For each instantiation that has been used, by the name of its tuple of parts.
    learned: RwLock<Vec<(&'static str, Vec<Part>)>>,
}

/// A part that the key cannot have.
pub(super) struct Misfit {
    pub(super) index: usize,
    pub(super) expected: String,
}

impl KeyParts {
    pub(super) const fn new() -> Self {
        Self { declared: OnceLock::new(), learned: RwLock::new(Vec::new()) }
    }

    /// Takes in a key that a tuple of this type has made.
    pub(crate) fn learn(&self, tuple: &'static str, sample: &Key) {
        let mut learned = self.learned.write();
        if !learned.iter().any(|(known, _)| *known == tuple) {
            learned.push((tuple, Part::learned(tuple, sample)));
        }
    }

    /// `declared` counts until something has been learned.
    pub(super) fn check(&self, declared: &[&str], given: &[Part]) -> Result<(), Misfit> {
        let check = |parts: &[Part]| {
            let index = parts.iter().zip(given).position(|(part, given)| !part.admits(given));
            index.map_or(Ok(()), |index| Err(Misfit { index, expected: parts[index].to_string() }))
        };
        let learned = self.learned.read();
        learned.iter().map(|(_, parts)| check(parts)).reduce(Result::or).unwrap_or_else(|| {
            check(
                self.declared
                    .get_or_init(|| declared.iter().map(|it| Part::declared(it)).collect()),
            )
        })
    }
}

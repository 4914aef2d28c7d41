//! What is known of the parts of a function's key, for checking those that a user puts together.

use std::sync::OnceLock;

use parking_lot::RwLock;

use super::Spec;
use crate::error::Error;
use crate::key::{Given, Key, Keys, Misfit, Part};

#[derive(Debug)]
pub(crate) struct KeyParts {
    declared: OnceLock<Vec<Part>>,
    /// For each instantiation that has been used, by the name of its tuple of parts.
    learned: RwLock<Vec<(&'static str, Vec<Part>)>>,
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

    pub(crate) fn learned(&self) -> Vec<Vec<Part>> {
        self.learned.read().iter().map(|(_, parts)| parts.clone()).collect()
    }

    pub(super) fn keys(&self, spec: &Spec, given: &Given) -> Result<Keys, Misfit> {
        let declared = || spec.key_parts.iter().map(|(_, ty)| Part::declared(ty)).collect();
        let (learned, declared) = (self.learned.read(), self.declared.get_or_init(declared));
        given.keys(learned.iter().map(|(_, parts)| parts), declared, spec.exposure)
    }
}

/// The error for a key that does not fit a function with this many parts.
pub(crate) fn misfit_error(misfit: Misfit, function: &str, parts: usize) -> Error {
    let function = function.to_owned();
    match misfit {
        Misfit::Count { given } => Error::KeyParts { function, expected: parts, given },
        Misfit::Part { index, expected } => {
            Error::KeyPart { function, position: index + 1, expected }
        }
    }
}

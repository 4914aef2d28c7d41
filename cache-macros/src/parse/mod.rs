//! Reads the attribute's options and the function under it.

mod function;
mod options;
mod values;

pub(crate) use function::{Argument, Binding, Form, Function, bound_names, ungrouped};
pub(crate) use options::Options;
pub(crate) use values::{Bloom, EntryName, Fallback, Period, Strategy, Tier};

/// Starts a sentence on what to write in place of the unknown word `given`.
pub(crate) fn remedy(given: &str, known: &[impl AsRef<str>]) -> String {
    let known = known.iter().map(AsRef::as_ref);
    let nearest = known.clone().map(|word| (strsim::damerau_levenshtein(given, word), word)).min();
    match nearest {
        Some((edits, word)) if edits <= given.len().div_ceil(3) => {
            format!("did you mean `{word}`?")
        }
        Some(_) => format!("use one of `{}`", known.collect::<Vec<_>>().join("`, `")),
        None => "remove it".to_owned(),
    }
}

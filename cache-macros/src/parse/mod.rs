//! Reads the attribute's options and the function under it.

mod batch;
mod function;
mod options;
mod values;

use proc_macro2::TokenTree;
use quote::ToTokens;
use syn::Ident;
use syn::ext::IdentExt;

pub(crate) use batch::BatchOption;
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

/// Whether `code` may use the variable, also from inside a format string. It errs towards yes.
pub(crate) fn mentions(code: &impl ToTokens, name: &Ident) -> bool {
    let tokens: Vec<_> = code.to_token_stream().into_iter().collect();
    tokens.iter().enumerate().any(|(place, token)| match token {
        TokenTree::Ident(ident) => {
            ident.unraw() == name.unraw() && !names_a_member(&tokens[..place])
        }
        TokenTree::Group(group) => mentions(&group.stream(), name),
        TokenTree::Literal(text) => text.to_string().contains(&format!("{{{}", name.unraw())),
        TokenTree::Punct(_) => false,
    })
}

/// Whether the word after these tokens is a field, a method or a part of a path.
fn names_a_member(before: &[TokenTree]) -> bool {
    let symbol =
        |token: &TokenTree| if let TokenTree::Punct(it) = token { it.as_char() } else { ' ' };
    let mut symbols = before.iter().rev().map(symbol);
    match (symbols.next(), symbols.next()) {
        (Some('.'), earlier) => earlier != Some('.'),
        (last, earlier) => last == Some(':') && earlier == last,
    }
}

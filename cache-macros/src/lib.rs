//! The `#[cached]` attribute. Depend on `cache-runtime`, which re-exports it.

// Three steps: `parse` reads tokens, `check` applies the rules, and `expand` cannot fail.
mod check;
mod expand;
#[cfg(test)]
mod manual;
mod parse;

use proc_macro2::TokenStream;

#[doc = include_str!("reference.md")]
#[proc_macro_attribute]
pub fn cached(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let item = TokenStream::from(item);
    transform(options.into(), item.clone())
        // The item stays, so that its callers and the editor report nothing further.
        .unwrap_or_else(|error| TokenStream::from_iter([error.into_compile_error(), item]))
        .into()
}

fn transform(options: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let options = parse::Options::parse(options)?;
    let function = parse::Function::parse(item)?;
    Ok(expand::expand(check::check(options, function)?))
}

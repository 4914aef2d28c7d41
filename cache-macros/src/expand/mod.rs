//! Writes the code that replaces the function. Each step in it is one call into the runtime.

/// Like `quote!`, but the variables that it declares cannot clash with the user's, and lints know
/// the code for generated. With `at span =>`, a compile error in it underlines `span`.
macro_rules! code {
    (at $span:expr => $($tokens:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site().located_at($span)=> $($tokens)*)
    };
    ($($tokens:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($tokens)*)
    };
}

mod batch;
mod describe;
mod entry;
mod flow;
mod key;
mod places;
mod receiver;

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{AttrStyle, Attribute, Signature, Visibility};

use crate::check::Model;
use crate::parse::{Argument, Form, Function, mentions};

pub(crate) fn expand(mut model: Model) -> TokenStream {
    let on_self = receiver::is_associated(&model);
    let take_receiver = receiver::rename_if_needed(&mut model);
    allow_underscored_arguments(&mut model.function);
    let description = describe::describe(&model);
    let preamble = code!(#description #take_receiver);
    match &model.options.entry {
        Some(name) => entry::with_entry(&model, name, on_self, &preamble),
        None => in_place(&model, &preamble),
    }
}

/// The expansion passes on `_db` like any argument, which clippy would take for the user's doing.
fn allow_underscored_arguments(function: &mut Function) {
    let underscored = |Argument { name, .. }: &Argument| {
        name.to_string().starts_with('_') && !mentions(&function.body, name)
    };
    if function.arguments.iter().any(underscored) {
        let lints = code!(clippy::no_effect_underscore_binding, clippy::used_underscore_binding);
        function.attrs.push(syn::parse_quote!(#[allow(#lints)]));
    }
}

fn in_place(model: &Model, preamble: &TokenStream) -> TokenStream {
    let look_up = match &model.batch {
        Some(batch) => batch::look_up_in_place(model, batch),
        None => key::look_up_in_place(model),
    };
    let flow = flow::flow(model);
    let mut body = code! {
        #preamble
        #look_up
        let flow = move || async move { #flow };
        __cache::boxed(flow).await
    };
    let function = &model.function;
    if function.form == Form::Boxed {
        body = code!(::std::boxed::Box::pin(async move { #body }));
    }
    item(&function.attrs, &function.vis, &function.sig, &body)
}

fn item(attrs: &[Attribute], vis: &Visibility, sig: &Signature, body: &TokenStream) -> TokenStream {
    let (outer, inner): (Vec<_>, Vec<_>) =
        attrs.iter().partition(|attr| matches!(attr.style, AttrStyle::Outer));
    // An item that ends in the user's own span is theirs to lints, so an unused one still warns.
    quote::quote_spanned!(sig.ident.span()=> #(#outer)* #vis #sig { #(#inner)* #body })
}

/// The runtime crate's path.
fn runtime(model: &Model) -> TokenStream {
    model.options.runtime.as_ref().map_or_else(|| code!(::cache_runtime), ToTokens::to_token_stream)
}

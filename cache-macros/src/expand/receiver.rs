//! Renames `self` where the body has to move into a closure, which cannot bind that name.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::quote_spanned;
use syn::visit::Visit;
use syn::visit_mut::VisitMut;
use syn::{FnArg, Ident, Item, LitStr, Macro, Path};

use super::flow::is_unique_reference;
use super::mentions;
use crate::check::Model;

/// Returns the statement that moves `self` to its new name, if it got one.
pub(super) fn rename_if_needed(model: &mut Model) -> Option<TokenStream> {
    let Model { options, function, key, batch, .. } = model;
    let receiver = function.arguments.first_mut().filter(|argument| argument.is_receiver())?;
    let shared_with_fallback = is_unique_reference(&receiver.ty)
        && options.fallback.as_ref().is_some_and(|to| mentions(&to.output, &receiver.name));
    let is_rebound =
        options.strategy.loads_in_background() || options.entry.is_some() || batch.is_some();
    if !(is_rebound || shared_with_fallback) {
        return None;
    }
    let other_parts = batch.iter_mut().filter_map(|batch| batch.other_parts.as_mut()).flatten();
    options
        .expressions_mut()
        .chain(key)
        .chain(other_parts)
        .for_each(|expr| Renamer.visit_expr_mut(expr));
    Renamer.visit_block_mut(&mut function.body);
    if let Some(FnArg::Receiver(written)) = function.sig.inputs.first_mut() {
        written.mutability = None;
    }
    let new = new_name(receiver.name.span());
    let old = std::mem::replace(&mut receiver.name, new.clone());
    Some(code!(let #new = #old;))
}

/// Whether the function shows that it is inside an `impl` or a trait. A macro cannot look outside.
pub(super) fn is_associated(model: &Model) -> bool {
    struct SelfType(bool);
    impl Visit<'_> for SelfType {
        fn visit_ident(&mut self, ident: &Ident) {
            self.0 |= ident == "Self";
        }
        fn visit_token_stream(&mut self, tokens: &TokenStream) {
            let has = |word| mentions(tokens, &Ident::new(word, Span::call_site()));
            self.0 |= has("Self") && !has("impl") && !has("trait");
        }
        fn visit_item(&mut self, _: &Item) {}
    }
    let function = &model.function;
    let mut found = SelfType(function.sig.receiver().is_some());
    found.visit_signature(&function.sig);
    found.visit_block(&function.body);
    found.0
}

fn new_name(span: Span) -> Ident {
    Ident::new("__self", span)
}

struct Renamer;

impl VisitMut for Renamer {
    fn visit_path_mut(&mut self, path: &mut Path) {
        if path.is_ident("self") {
            path.segments[0].ident = new_name(path.segments[0].ident.span());
        }
        syn::visit_mut::visit_path_mut(self, path);
    }

    /// A nested item has a `self` of its own, but a local `macro_rules!` uses the function's.
    fn visit_item_mut(&mut self, item: &mut Item) {
        if let Item::Macro(definition) = item {
            self.visit_macro_mut(&mut definition.mac);
        }
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        let name = call.path.segments.last().map(|segment| &segment.ident);
        call.tokens = rename_in_tokens(std::mem::take(&mut call.tokens), name);
    }
}

/// `called` is the macro that `tokens` are the arguments of, if they are.
fn rename_in_tokens(tokens: TokenStream, called: Option<&Ident>) -> TokenStream {
    let mut tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let mut in_nested_fn = false;
    for index in 0..tokens.len() {
        let (before, after) = (&tokens[..index], &tokens[index + 1..]);
        let renamed = match &tokens[index] {
            TokenTree::Group(group) if in_nested_fn => {
                in_nested_fn = group.delimiter() != Delimiter::Brace;
                continue;
            }
            TokenTree::Group(group) => {
                let called = match before {
                    [.., TokenTree::Ident(name), bang] if is_punct(bang, '!') => Some(name),
                    _ => None,
                };
                let inner = rename_in_tokens(group.stream(), called);
                let mut renamed = Group::new(group.delimiter(), inner);
                renamed.set_span(group.span());
                renamed.into()
            }
            TokenTree::Ident(word) if word == "fn" => {
                in_nested_fn = matches!(after, [TokenTree::Ident(_), ..]);
                continue;
            }
            TokenTree::Ident(word) if word == "self" && !in_nested_fn => match after {
                [first, second, ..] if is_punct(first, ':') && is_punct(second, ':') => continue,
                _ => new_name(word.span()).into(),
            },
            _ => continue,
        };
        tokens[index] = renamed;
    }
    let named = called.and_then(|called| format_argument(called, &tokens));
    tokens.into_iter().chain(named.into_iter().flatten()).collect()
}

/// `, self = __self`, for a macro whose format string captures `self`.
///
/// The string is never edited: were it not a format string after all, that would silently change
/// the function's result, where one argument too many is a compile error.
fn format_argument(called: &Ident, tokens: &[TokenTree]) -> Option<TokenStream> {
    let before_format = match called.to_string().as_str() {
        "vec" | "concat" | "stringify" | "matches" | "json" | "dbg" => return None,
        "assert_eq" | "assert_ne" | "debug_assert_eq" | "debug_assert_ne" => 2,
        _ => 0,
    };
    let mut arguments = tokens.split(|token| is_punct(token, ',')).skip(before_format);
    let format = arguments.find_map(|argument| match argument {
        [only] => syn::parse2::<LitStr>(only.clone().into()).ok(),
        _ => None,
    })?;
    let text = format.value().replace("{{", "");
    let captures =
        text.split("{self").skip(1).any(|rest| rest.trim_start().starts_with(['}', ':']));
    captures.then(|| {
        let comma = tokens.last().filter(|last| !is_punct(last, ',')).map(|_| code!(,));
        let name = new_name(format.span());
        quote_spanned!(format.span()=> #comma self = #name)
    })
}

fn is_punct(token: &TokenTree, symbol: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == symbol)
}

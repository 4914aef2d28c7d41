//! The synchronous start of a call: `valid_if`, the key, and the look in process memory.

use proc_macro2::TokenStream;
use syn::Expr;
use syn::spanned::Spanned;

use super::places::{Access, Scope};
use crate::check::Model;

/// Statements that return a hit, and otherwise leave `call` for the flow.
pub(super) fn look_up_in_place(model: &Model) -> TokenStream {
    let mut scope = Scope::new(model, Access::Direct);
    let check = invalid(model, &mut scope).map(|(invalid, absent)| {
        let invalid = scope.enclose(&invalid);
        code!(if #invalid { return #absent; })
    });
    let (key, tags) = (key(model, &mut scope), tags(model, &mut scope));
    let look_up = scope.enclose(&code!(site.look_up(#key, #tags)));
    code! {
        #check
        let call = match #look_up {
            __cache::Local::Hit(output) => return output,
            __cache::Local::Miss(call) => call,
        };
    }
}

/// The same as a closure's body, for an entry or for one id of a list. `purpose` says why it runs.
pub(super) fn look_up_for_purpose(model: &Model, access: Access) -> TokenStream {
    let mut scope = Scope::new(model, access);
    let check = invalid(model, &mut scope).map(|(invalid, absent)| {
        code!(if purpose.loads() && #invalid { return __cache::Local::Hit(#absent); })
    });
    let (key, tags) = (key(model, &mut scope), tags(model, &mut scope));
    let bindings = scope.bindings();
    code!(#bindings #check site.look_up_for(purpose, #key, #tags))
}

/// A reference to the tuple of the key's parts.
pub(super) fn key(model: &Model, scope: &mut Scope) -> TokenStream {
    parts(&model.key, scope)
}

pub(super) fn parts(parts: &[Expr], scope: &mut Scope) -> TokenStream {
    let parts = parts.iter().map(|part| {
        let borrowed = borrow(&scope.adapt(part));
        code!(at part.span() => __cache::key_part(#borrowed).identify())
    });
    code!(&(#(#parts,)*))
}

/// A closure, because a hit needs no tags.
fn tags(model: &Model, scope: &mut Scope) -> TokenStream {
    if model.options.tags.is_empty() {
        return code!(__cache::no_tags);
    }
    let tags = model.options.tags.iter().map(|tag| {
        let borrowed = borrow(&scope.adapt(tag));
        code!(at tag.span() => __cache::part(#borrowed))
    });
    code!(|| [#(__cache::Key::tag(#tags)),*])
}

/// The negated `valid_if`, and the answer when it holds.
fn invalid(model: &Model, scope: &mut Scope) -> Option<(TokenStream, TokenStream)> {
    let condition = scope.adapt(model.options.valid_if.as_ref()?);
    let (option, output) = (model.options.given("valid_if")?, &model.function.output);
    let absent = if model.batch.is_some() {
        code!(layout.absent())
    } else {
        code!(at option.span() => __cache::absent::<#output>())
    };
    Some((code!(!(#condition)), absent))
}

/// A tuple is borrowed element by element, since building it would move them.
fn borrow(expr: &Expr) -> TokenStream {
    match expr {
        Expr::Group(group) => borrow(&group.expr),
        Expr::Paren(paren) => borrow(&paren.expr),
        Expr::Tuple(tuple) => {
            let elements = tuple.elems.iter().map(borrow);
            code!(at expr.span() => &(#(#elements,)*))
        }
        // Printing a syntax tree adds the parentheses that precedence needs.
        _ => {
            let mut reference: syn::ExprReference = syn::parse_quote!(&());
            reference.and_token.span = proc_macro2::Span::mixed_site().located_at(expr.span());
            *reference.expr = expr.clone();
            code!(#reference)
        }
    }
}

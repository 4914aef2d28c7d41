//! The rules of `batch(...)`.

use proc_macro2::Span;
use syn::{
    Error, Expr, ExprField, ExprGroup, ExprParen, ExprReference, ExprUnary, Ident, Result, Type,
    parse_quote,
};

use super::ownership::type_argument;
use super::plain;
use crate::parse::{Argument, BatchOption, Function, Options, mentions, remedy, ungrouped};

pub(crate) struct Batch {
    /// It is not among the function's arguments, which are the same for each id.
    pub(crate) list: Argument,
    /// Its place in the signature.
    pub(crate) position: usize,
    pub(crate) id_type: Type,
    /// The variable that refers to one id.
    pub(crate) id: Ident,
    pub(crate) by: Option<Expr>,
    pub(crate) max: Option<Expr>,
    /// The key's parts without the id, unless one has both it and something else.
    pub(crate) other_parts: Option<Vec<Expr>>,
}

/// Takes the list out of the arguments, and puts one id in its place in the key.
pub(super) fn check(
    BatchOption { list, id, by, max, .. }: BatchOption,
    options: &Options,
    function: &mut Function,
    key: &mut [Expr],
) -> Result<Batch> {
    let is_list = |it: &Argument| it.pattern().is_none() && plain(&it.name) == plain(&list);
    let Some(position) = function.arguments.iter().position(is_list) else {
        let known: Vec<_> = function.arguments.iter().map(|it| plain(&it.name)).collect();
        let message = format!("no argument is named `{list}`; {}", remedy(&plain(&list), &known));
        return Err(Error::new(list.span(), message));
    };
    if let Some(id) = id.as_ref().filter(|id| function.arguments.iter().any(|it| it.name == **id)) {
        return Err(Error::new(
            id.span(),
            format!("an argument is named `{id}` too; choose another name"),
        ));
    }
    let argument = function.arguments.remove(position);
    let Some(id_type) = item_type(&argument.ty).cloned() else {
        return Err(Error::new_spanned(
            &argument.ty,
            "the list of ids must be written as `&[K]` or `Vec<K>`",
        ));
    };
    check_uses(&list, options)?;

    let id = id.unwrap_or_else(|| Ident::new("__id", Span::mixed_site().located_at(list.span())));
    let is_default_part =
        |part: &&mut Expr| matches!(part, Expr::Path(it) if it.path.is_ident(&argument.name));
    key.iter_mut().filter(is_default_part).for_each(|part| *part = parse_quote!(#id));
    if !key.iter().any(|part| mentions(part, &id)) {
        let message = format!(
            "each id needs a key of its own; write `batch(id in {list})`, and put `id` in `key(...)`"
        );
        return Err(Error::new(options.given("key").unwrap_or(&list).span(), message));
    }
    let other_parts = other_parts(key, &id, options)?;
    Ok(Batch { list: argument, position, id_type, id, by, max, other_parts })
}

fn check_uses(list: &Ident, options: &Options) -> Result<()> {
    if let Some(skipped) = options.skip.iter().find(|name| *name == list) {
        return Err(Error::new(
            skipped.span(),
            "each id is a part of its key, so the list cannot be skipped",
        ));
    }
    let mut per_id = options.key.iter().flatten().chain(&options.tags).chain(&options.valid_if);
    let message = format!(
        "this is evaluated for each id; name one with `batch(id in {list})`, and use `id` here"
    );
    per_id
        .find(|expr| mentions(expr, list))
        .map_or(Ok(()), |expr| Err(Error::new_spanned(expr, message)))
}

fn other_parts(key: &[Expr], id: &Ident, options: &Options) -> Result<Option<Vec<Expr>>> {
    let (with_id, others): (Vec<_>, Vec<_>) =
        key.iter().cloned().partition(|part| mentions(part, id));
    match with_id.iter().find(|part| !is_only_of(id, part)) {
        None => Ok(Some(others)),
        Some(mixed) if options.gathers() => {
            let message = "`gather` joins calls whose other key parts are equal; give the id a part of its own, as in `key(shop, id)`";
            Err(Error::new_spanned(mixed, message))
        }
        Some(_) => Ok(None),
    }
}

/// Whether nothing but the id goes into a part. A call of a function might read the caller's task.
fn is_only_of(id: &Ident, part: &Expr) -> bool {
    match part {
        Expr::Path(path) => path.path.is_ident(id),
        Expr::Field(ExprField { base: inner, .. })
        | Expr::Group(ExprGroup { expr: inner, .. })
        | Expr::Paren(ExprParen { expr: inner, .. })
        | Expr::Reference(ExprReference { expr: inner, .. })
        | Expr::Unary(ExprUnary { expr: inner, .. }) => is_only_of(id, inner),
        Expr::MethodCall(call) => call.args.is_empty() && is_only_of(id, &call.receiver),
        _ => false,
    }
}

/// The `K` of `&[K]`, `Vec<K>` or `&Vec<K>`.
fn item_type(list: &Type) -> Option<&Type> {
    let list = match ungrouped(list) {
        Type::Reference(reference) if reference.mutability.is_none() => {
            match ungrouped(&reference.elem) {
                Type::Slice(slice) => return Some(&slice.elem),
                referent => referent,
            }
        }
        owned => owned,
    };
    type_argument(list, "Vec")
}

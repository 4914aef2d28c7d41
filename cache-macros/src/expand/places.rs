//! Lets an option's expression use arguments with their declared types where only borrows exist.
//!
//! An entry lends its arguments, and a pattern is matched against a borrow so that the argument
//! stays whole. In both cases `id` is a reference, so `id > 0` is rewritten to `(*id) > 0`.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Ident, Pat, Token, Type, parse_quote};

use super::mentions;
use crate::check::Model;
use crate::parse::{Argument, bound_names, ungrouped};

/// What the arguments' variables hold where an expression is evaluated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Direct,
    Borrowed,
}

/// Adapts expressions, and remembers which patterns they need.
pub(super) struct Scope<'a> {
    arguments: &'a [Argument],
    access: Access,
    adapted: TokenStream,
}

impl<'a> Scope<'a> {
    pub(super) fn new(model: &'a Model, access: Access) -> Self {
        Self { arguments: &model.function.arguments, access, adapted: TokenStream::new() }
    }

    pub(super) fn adapt(&mut self, expr: &Expr) -> Expr {
        expr.to_tokens(&mut self.adapted);
        let mut borrowed = Vec::new();
        for argument in self.arguments {
            borrowed.extend((self.access == Access::Borrowed).then(|| argument.name.clone()));
            // Matching a reference without `&` binds references in the body too.
            let by_value = |pattern: &&Pat| {
                !is_reference(&argument.ty) || matches!(pattern, Pat::Reference(_))
            };
            let names = argument.pattern().filter(by_value).into_iter().flat_map(bound_names);
            borrowed.extend(names.filter(|name| name.by_ref.is_none()).map(|n| n.ident.clone()));
        }
        let mut expr = expr.clone();
        if !borrowed.is_empty() {
            Dereferencer { borrowed }.visit_expr_mut(&mut expr);
        }
        expr
    }

    /// The statements that the expressions adapted so far need before them.
    pub(super) fn bindings(&mut self) -> TokenStream {
        let adapted = std::mem::take(&mut self.adapted);
        let bindings = self.arguments.iter().filter_map(|argument| {
            let pattern = argument.pattern()?;
            bound_names(pattern).iter().find(|name| mentions(&adapted, &name.ident))?;
            let mut pattern = match pattern {
                Pat::Reference(reference) => (*reference.pat).clone(),
                other => other.clone(),
            };
            PlainBindings.visit_pat_mut(&mut pattern);
            let name = &argument.name;
            let lent = (self.access == Access::Borrowed).then(|| code!(*));
            let referent = is_reference(&argument.ty).then(|| code!(*));
            Some(code!(#[allow(unused_variables)] let #pattern = &#lent #referent #name;))
        });
        bindings.collect()
    }

    /// `expr`, in a block with its bindings if it has any.
    pub(super) fn enclose(&mut self, expr: &TokenStream) -> TokenStream {
        let bindings = self.bindings();
        if bindings.is_empty() { expr.clone() } else { code!({ #bindings #expr }) }
    }
}

pub(super) fn is_reference(ty: &Type) -> bool {
    matches!(ungrouped(ty), Type::Reference(_))
}

/// Drops `mut` and `ref`, which a match against a borrow does not allow.
struct PlainBindings;

impl VisitMut for PlainBindings {
    fn visit_pat_ident_mut(&mut self, name: &mut syn::PatIdent) {
        (name.by_ref, name.mutability) = (None, None);
        visit_mut::visit_pat_ident_mut(self, name);
    }
}

/// Rewrites each use of a borrowed variable, except where the expression shadows it.
struct Dereferencer {
    borrowed: Vec<Ident>,
}

impl Dereferencer {
    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = self.borrowed.clone();
        visit(self);
        self.borrowed = outer;
    }
}

impl VisitMut for Dereferencer {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Path(path) if self.borrowed.iter().any(|name| path.path.is_ident(name)) => {
                let place = code!(at syn::spanned::Spanned::span(path) => (*#path));
                *expr = parse_quote!(#place);
            }
            // A pattern comes first in the source, but binds only after its value is evaluated.
            Expr::Let(test) => {
                self.visit_expr_mut(&mut test.expr);
                self.visit_pat_mut(&mut test.pat);
            }
            Expr::ForLoop(each) => self.scoped(|this| {
                this.visit_expr_mut(&mut each.expr);
                this.visit_pat_mut(&mut each.pat);
                this.visit_block_mut(&mut each.body);
            }),
            Expr::If(choice) => {
                self.scoped(|this| {
                    this.visit_expr_mut(&mut choice.cond);
                    this.visit_block_mut(&mut choice.then_branch);
                });
                if let Some((_, otherwise)) = &mut choice.else_branch {
                    self.visit_expr_mut(otherwise);
                }
            }
            Expr::Closure(_) | Expr::While(_) => {
                self.scoped(|this| visit_mut::visit_expr_mut(this, expr));
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_local_mut(&mut self, local: &mut syn::Local) {
        if let Some(init) = &mut local.init {
            self.visit_local_init_mut(init);
        }
        self.visit_pat_mut(&mut local.pat);
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        self.scoped(|this| visit_mut::visit_block_mut(this, block));
    }

    fn visit_arm_mut(&mut self, arm: &mut syn::Arm) {
        self.scoped(|this| visit_mut::visit_arm_mut(this, arm));
    }

    fn visit_pat_ident_mut(&mut self, shadow: &mut syn::PatIdent) {
        self.borrowed.retain(|name| *name != shadow.ident);
        visit_mut::visit_pat_ident_mut(self, shadow);
    }

    fn visit_field_value_mut(&mut self, field: &mut syn::FieldValue) {
        self.visit_expr_mut(&mut field.expr);
        if !matches!(field.expr, Expr::Path(_)) {
            field.colon_token.get_or_insert_default();
        }
    }

    /// A macro with another syntax than a list of expressions sees the references.
    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        let list = Punctuated::<Expr, Token![,]>::parse_terminated;
        let Ok(mut arguments) = call.parse_body_with(list) else { return };
        // The second argument of `matches!` only looks like an expression.
        let expressions = if call.path.is_ident("matches") { 1 } else { arguments.len() };
        for argument in arguments.iter_mut().take(expressions) {
            match argument {
                Expr::Assign(named) => self.visit_expr_mut(&mut named.right),
                positional => self.visit_expr_mut(positional),
            }
        }
        call.tokens = arguments.into_token_stream();
    }

    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
}

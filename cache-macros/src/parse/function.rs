//! The function under the attribute: an `async fn`, or what `#[async_trait]` has made of one.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident};
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::{
    Attribute, Block, Error, Expr, FnArg, GenericArgument, Ident, ItemFn, Pat, PatIdent, PatType,
    PathArguments, Receiver, ReceiverKind, Result, ReturnType, Signature, Stmt, Token, Type,
    TypeParamBound, Visibility, parse_quote, parse_quote_spanned,
};

pub(crate) struct Function {
    pub(crate) attrs: Vec<Attribute>,
    pub(crate) vis: Visibility,
    /// As written, except that each argument is a plain name: patterns move into the body.
    pub(crate) sig: Signature,
    pub(crate) form: Form,
    pub(crate) arguments: Vec<Argument>,
    /// What the function's future gives.
    pub(crate) output: Type,
    pub(crate) body: Block,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    AsyncFn,
    /// A plain `fn` whose body is `Box::pin(async move { ... })`.
    Boxed,
}

pub(crate) struct Argument {
    /// The variable that holds the whole argument.
    pub(crate) name: Ident,
    pub(crate) ty: Type,
    pub(crate) binding: Binding,
    /// The argument as the user wrote it, for errors.
    pub(crate) written: TokenStream,
}

/// How the body sees an argument.
pub(crate) enum Binding {
    Receiver(Option<Token![mut]>),
    Name(Option<Token![mut]>),
    Pattern(Box<Pat>),
    /// A pattern that `#[async_trait]` has already moved into the body.
    PatternInBody(Option<Token![mut]>, Box<Pat>),
}

impl Argument {
    pub(crate) fn is_receiver(&self) -> bool {
        matches!(self.binding, Binding::Receiver(_))
    }

    pub(crate) fn pattern(&self) -> Option<&Pat> {
        match &self.binding {
            Binding::Pattern(pattern) | Binding::PatternInBody(_, pattern) => Some(pattern),
            Binding::Receiver(_) | Binding::Name(_) => None,
        }
    }

    fn receiver(receiver: &Receiver) -> Self {
        let span = receiver.self_token.span;
        let ty = match &receiver.kind {
            ReceiverKind::Reference(_, lifetime, mutability) => {
                parse_quote_spanned!(span=> &#lifetime #mutability Self)
            }
            ReceiverKind::Typed(_, ty) => (**ty).clone(),
            _ => parse_quote_spanned!(span=> Self),
        };
        let binding = Binding::Receiver(receiver.mutability);
        Self { name: receiver.self_token.into(), ty, binding, written: receiver.to_token_stream() }
    }

    /// Also leaves a plain name in the signature.
    fn typed(position: usize, typed: &mut PatType, form: Form, body: &Block) -> Result<Self> {
        if let Some(cfg) = typed.attrs.iter().find(|attr| attr.path().is_ident("cfg")) {
            let message =
                "a cached function's argument cannot have `#[cfg]`; put it on the function";
            return Err(Error::new_spanned(cfg, message));
        }
        let written = typed.to_token_stream();
        let (name, binding) = match &*typed.pat {
            Pat::Ident(PatIdent { ident, mutability, by_ref: None, subpat: None, .. }) => {
                let binding = match moved_pattern(ident, body).filter(|_| form == Form::Boxed) {
                    Some(pattern) => Binding::PatternInBody(*mutability, Box::new(pattern)),
                    None => Binding::Name(*mutability),
                };
                (ident.clone(), binding)
            }
            pattern => {
                let span = pattern.span().resolved_at(Span::mixed_site());
                (format_ident!("arg{position}", span = span), Binding::Pattern(typed.pat.clone()))
            }
        };
        *typed.pat = parse_quote!(#name);
        Ok(Self { name, ty: (*typed.ty).clone(), binding, written })
    }
}

impl Function {
    pub(crate) fn parse(item: TokenStream) -> Result<Self> {
        let Ok(ItemFn { attrs, vis, mut sig, block, .. }) = syn::parse2(item) else {
            let message = "`#[cached]` goes on an `async fn` that has a body";
            return Err(Error::new(Span::call_site(), message));
        };
        let declared = match &sig.output {
            ReturnType::Default => parse_quote_spanned!(sig.ident.span()=> ()),
            ReturnType::Type(_, ty) => (**ty).clone(),
        };
        let (form, output, body) = if sig.asyncness.is_some() {
            (Form::AsyncFn, declared, *block)
        } else if let Some((output, body)) = boxed_output(&declared).zip(boxed_body(&block)) {
            (Form::Boxed, output.clone(), body.clone())
        } else {
            let message =
                "a cached function waits for Redis and for other callers; make it `async`";
            return Err(Error::new(sig.fn_token.span, message));
        };
        let arguments = sig.inputs.iter_mut().enumerate().map(|(position, input)| match input {
            FnArg::Receiver(receiver) => Ok(Argument::receiver(receiver)),
            FnArg::Typed(typed) => Argument::typed(position, typed, form, &body),
        });
        let arguments = arguments.collect::<Result<_>>()?;
        Ok(Self { attrs, vis, sig, form, arguments, output, body })
    }
}

/// The `T` of `Pin<Box<dyn Future<Output = T>>>`.
fn boxed_output(ty: &Type) -> Option<&Type> {
    let path = match ungrouped(ty) {
        Type::Path(wrapper) => &wrapper.path,
        Type::TraitObject(object) => match object.bounds.first()? {
            TypeParamBound::Trait(future) => &future.path,
            _ => return None,
        },
        _ => return None,
    };
    let PathArguments::AngleBracketed(generics) = &path.segments.last()?.arguments else {
        return None;
    };
    match generics.args.first()? {
        GenericArgument::Type(inner) => boxed_output(inner),
        GenericArgument::AssocType(output) if output.ident == "Output" => Some(&output.ty),
        _ => None,
    }
}

/// The inner block of `{ Box::pin(async move { ... }) }`.
fn boxed_body(block: &Block) -> Option<&Block> {
    let [Stmt::Expr(Expr::Call(call), None)] = &block.stmts[..] else { return None };
    match (&*call.func, call.args.first()?) {
        (Expr::Path(func), Expr::Async(future)) if func.path.segments.last()?.ident == "pin" => {
            Some(&future.block)
        }
        _ => None,
    }
}

/// `#[async_trait]` names a pattern argument `__argN`, and binds it with
/// `let pattern = { ...; __argN };` unless it is `_`. Options still use the pattern's names.
fn moved_pattern(name: &Ident, body: &Block) -> Option<Pat> {
    struct Finder<'a>(&'a Ident, Pat);
    impl Visit<'_> for Finder<'_> {
        fn visit_local(&mut self, local: &syn::Local) {
            if let Some(Expr::Block(value)) = local.init.as_ref().map(|init| &*init.expr)
                && let Some(Stmt::Expr(Expr::Path(tail), None)) = value.block.stmts.last()
                && tail.path.is_ident(self.0)
            {
                self.1 = local.pat.clone();
            }
            syn::visit::visit_local(self, local);
        }
    }
    name.to_string().starts_with("__arg").then(|| {
        let mut finder = Finder(name, parse_quote!(_));
        finder.visit_block(body);
        finder.1
    })
}

/// The variables that a pattern binds.
pub(crate) fn bound_names(pattern: &Pat) -> Vec<&PatIdent> {
    struct Names<'a>(Vec<&'a PatIdent>);
    impl<'a> Visit<'a> for Names<'a> {
        fn visit_pat_ident(&mut self, name: &'a PatIdent) {
            self.0.push(name);
            syn::visit::visit_pat_ident(self, name);
        }
    }
    let mut names = Names(Vec::new());
    names.visit_pat(pattern);
    names.0
}

/// Looks through parentheses, and the invisible ones that `macro_rules!` adds.
pub(crate) fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        Type::Paren(paren) => ungrouped(&paren.elem),
        other => other,
    }
}

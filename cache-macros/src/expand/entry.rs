//! With `entry`, the static and the body move to a second function, which the original calls.

use proc_macro2::{Span, TokenStream};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, FnArg, GenericParam, Ident, Lifetime, Meta, ParenthesizedGenericArguments, Safety,
    Signature, TypeFnPtr, TypeImplTrait, TypeReference, parse_quote,
};

use super::places::Access;
use super::{batch, flow, item, key, runtime};
use crate::check::{Batch, Model};
use crate::parse::{EntryName, Strategy};

pub(super) fn with_entry(
    model: &Model,
    entry: &EntryName,
    on_self: bool,
    preamble: &TokenStream,
) -> TokenStream {
    let original = original(model, &entry.name, on_self || entry.on_self);
    let entry = entry_function(model, &entry.name, preamble);
    code!(#original #entry)
}

fn original(model: &Model, entry: &Ident, on_self: bool) -> TokenStream {
    let (function, runtime) = (&model.function, runtime(model));
    let mut sig = function.sig.clone();
    let owner = on_self.then(|| code!(Self::));
    let generics: Vec<_> = (sig.generics.params.iter())
        .filter_map(|param| match param {
            GenericParam::Type(param) => Some(param.ident.clone()),
            GenericParam::Const(param) => Some(param.ident.clone()),
            GenericParam::Lifetime(_) => None,
        })
        .collect();
    let generics = (!generics.is_empty()).then(|| code!(::<#(#generics),*>));
    let arguments = sig.inputs.iter_mut().map(|input| match input {
        FnArg::Receiver(receiver) => {
            receiver.mutability = None;
            let name = receiver.self_token;
            code!(#name)
        }
        FnArg::Typed(typed) => {
            let name = &typed.pat;
            code!(#name)
        }
    });
    let mut arguments: Vec<_> = arguments.collect();
    if let Some(Batch { position, id, .. }) = &model.batch {
        arguments[*position] = code!(#id);
    }
    let mut entry = code!(#owner #entry #generics(#(#arguments),*));
    if matches!(sig.safety, Safety::Unsafe(_)) {
        entry = code!(unsafe { #entry });
    }
    let start = model.batch.as_ref().map_or_else(
        || code!(start(#entry)),
        |it @ Batch { id, .. }| {
            let ids = batch::as_slice(it);
            code!(start_batch(#ids, |#id| #entry))
        },
    );
    let body = code! {
        use #runtime::__private as __cache;
        let flow = match __cache::#start {
            __cache::Local::Hit(output) => return output,
            __cache::Local::Miss(flow) => flow,
        };
        flow.await
    };
    let attrs: Vec<_> = function.attrs.iter().map(allow_for_expect).collect();
    item(&attrs, &function.vis, &sig, &body)
}

fn entry_function(model: &Model, name: &Ident, preamble: &TokenStream) -> TokenStream {
    let (function, runtime) = (&model.function, runtime(model));
    let output = &function.output;
    let mut sig = function.sig.clone();
    sig.ident = name.clone();
    sig.asyncness = None;
    // The future is a type of its own so that callers can see whether it is `Send`.
    let types = code!(Output = #output, Flow = impl ::core::future::Future<Output = #output>);
    sig.output = parse_quote!(-> #runtime::Entry<impl #runtime::Source<#types>>);
    if let Some(Batch { position, id, id_type, .. }) = &model.batch {
        sig.inputs[*position] = parse_quote!(#id: #id_type);
        sig.output = parse_quote!(-> #runtime::BatchEntry<impl #runtime::BatchSource<Id = #id_type, #types>>);
    }
    name_lifetimes_in_impl_trait(&mut sig);

    let doc = format!(" The cache entry of `{}` for these arguments.", function.sig.ident);
    let mut attrs = vec![parse_quote!(#[doc = #doc])];
    if matches!(sig.safety, Safety::Unsafe(_)) {
        attrs.push(parse_quote!(#[doc = "\n # Safety\n\n As for that function."]));
    }
    attrs.extend(function.attrs.iter().filter(|attr| is_shared(attr)).map(allow_for_expect));

    let names: Vec<_> = function.arguments.iter().map(|argument| &argument.name).collect();
    let arguments = code!((#(#names,)*));
    let (look_up, flow) = (key::look_up_for_purpose(model, Access::Borrowed), flow::flow(model));
    let flow = code!(move |#arguments, call| async move { #flow });
    let lent = code!(#[allow(unused_variables)] #arguments);
    let start = if let Some(it @ Batch { id, .. }) = &model.batch {
        let group = batch::group(model, it, Access::Borrowed);
        let look_up = code!(move |#lent, #id, purpose| { #look_up });
        code!(batch.entry((#id, #arguments), |#lent| { #group }, #look_up, #flow))
    } else {
        code!(site.entry(#arguments, move |#lent, purpose| { #look_up }, #flow))
    };
    let pinnable = (model.options.strategy == Strategy::NeverExpire)
        .then(|| code!(.pinnable(|probe| probe.cloner())));
    let body = code! {
        #preamble
        #start
        #pinnable
    };
    item(&attrs, &function.vis, &sig, &body)
}

/// Lint levels follow the body. Docs and other macros stay with the original alone.
fn is_shared(attr: &Attribute) -> bool {
    let shared = ["allow", "expect", "warn", "deny", "forbid", "cfg"];
    shared.iter().any(|name| attr.path().is_ident(name))
}

/// A lint that `#[expect]` waits for may now come up in only one of the two functions.
fn allow_for_expect(attr: &Attribute) -> Attribute {
    let mut attr = attr.clone();
    if let Meta::List(list) = &mut attr.meta
        && list.path.is_ident("expect")
    {
        list.path = parse_quote!(allow);
    }
    attr
}

/// An `async fn` may write `impl Trait<'_>`, but a plain `fn` has to name the lifetime.
fn name_lifetimes_in_impl_trait(sig: &mut Signature) {
    let mut namer = LifetimeNamer { in_impl_trait: false, named: Vec::new() };
    sig.inputs.iter_mut().for_each(|input| namer.visit_fn_arg_mut(input));
    for lifetime in namer.named {
        sig.generics.params.insert(0, parse_quote!(#lifetime));
    }
}

struct LifetimeNamer {
    in_impl_trait: bool,
    named: Vec<Lifetime>,
}

impl VisitMut for LifetimeNamer {
    fn visit_type_impl_trait_mut(&mut self, opaque: &mut TypeImplTrait) {
        let outer = std::mem::replace(&mut self.in_impl_trait, true);
        visit_mut::visit_type_impl_trait_mut(self, opaque);
        self.in_impl_trait = outer;
    }

    fn visit_type_reference_mut(&mut self, reference: &mut TypeReference) {
        if self.in_impl_trait {
            reference.lifetime.get_or_insert_with(|| parse_quote!('_));
        }
        visit_mut::visit_type_reference_mut(self, reference);
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        if self.in_impl_trait && lifetime.ident == "_" {
            *lifetime = Lifetime::new(&format!("'elided{}", self.named.len()), Span::call_site());
            self.named.push(lifetime.clone());
        }
    }

    // These have elision rules of their own.
    fn visit_parenthesized_generic_arguments_mut(&mut self, _: &mut ParenthesizedGenericArguments) {
    }
    fn visit_type_fn_ptr_mut(&mut self, _: &mut TypeFnPtr) {}
}

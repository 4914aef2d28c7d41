//! What follows a local miss: the `match` that shows the strategy, with the body in it.

use proc_macro2::TokenStream;
use syn::{Pat, Stmt, Type, TypeReference};

use super::places::{Access, Scope};
use super::{batch, key, mentions};
use crate::check::{Batch, Model, Ownership};
use crate::parse::{Argument, Binding, Fallback, bound_names, ungrouped};

/// Statements that turn `call` into the function's output.
pub(super) fn flow(model: &Model) -> TokenStream {
    let (outcome, site) = match &model.batch {
        Some(batch) => (batch::flow(model, batch), code!(batch)),
        None if model.options.strategy.loads_in_background() => (in_background(model), code!(site)),
        None => (in_callers_task(model), code!(site)),
    };
    let Some(Fallback { reason, output }) = &model.options.fallback else {
        return code!(#outcome #site.finish(outcome));
    };
    let mut scope = Scope::new(model, Access::Direct);
    let output = scope.adapt(output);
    let bindings = scope.bindings();
    // The braces move `outcome` away, so that an error that is not `Send` is not held over an await.
    code! {
        #outcome
        let #reason = match { outcome } {
            __cache::Ok(output) => return output,
            __cache::Err(rejected) => rejected,
        };
        #bindings
        #output
    }
}

fn in_callers_task(model: &Model) -> TokenStream {
    let body = body(model, &TokenStream::new());
    // The body would take a `&mut` argument away from the fallback.
    let fallback = model.options.fallback.as_ref().map(|fallback| &fallback.output);
    let reborrows = (model.function.arguments.iter())
        .filter(|argument| is_unique_reference(&argument.ty) && mentions(&fallback, &argument.name))
        .map(|Argument { name, .. }| code!(let #name = &mut *#name;));
    code! {
        let outcome = match call.await {
            __cache::Step::Fresh(answer) | __cache::Step::Stale(answer, _) => site.open(answer),
            __cache::Step::Missing(lease) => {
                #(#reborrows)*
                let body = #body;
                let load = lease.run(body);
                site.store(lease, load).await
            }
        };
    }
}

pub(super) fn is_unique_reference(ty: &Type) -> bool {
    matches!(ungrouped(ty), Type::Reference(TypeReference { mutability: Some(_), .. }))
}

/// An expression for the body with its owned arguments.
pub(super) fn loader(model: &Model) -> TokenStream {
    let arguments = &model.function.arguments;
    let names: Vec<_> = arguments.iter().map(|argument| &argument.name).collect();
    let (owned, lent): (Vec<_>, Vec<_>) = arguments
        .iter()
        .zip(&model.ownership)
        .map(|(argument, ownership)| own_and_lend(argument, *ownership))
        .unzip();
    let (site, list, lent_list, id) = match &model.batch {
        Some(it @ Batch { list: Argument { name, .. }, id, .. }) => {
            (code!(batch), code!(, #name), batch::lend_list(it), code!(#id))
        }
        None => (code!(site), code!(), code!(), code!(())),
    };
    let body = body(model, &code!(#(#lent)* #lent_list));
    let mut loader = code!(at model.function.sig.ident.span() =>
        #site.loader((#(#owned,)*), |(#(#names,)*) #list| #body)
    );
    // Only an expression can come out differently in the load's own task.
    if model.options.key.is_some() {
        let mut scope = Scope::new(model, Access::Direct);
        let key = key::key(model, &mut scope);
        let bindings = scope.bindings();
        let lent = lent.iter().map(|lent| code!(#[allow(unused_variables)] #lent));
        loader = code! {
            #loader.keyed(|(#(#names,)*), #id, exposure| {
                #(#lent)*
                #bindings
                __cache::Identity::new(#key, exposure)
            })
        };
    }
    loader
}

fn in_background(model: &Model) -> TokenStream {
    let loader = loader(model);
    code! {
        let loader = move || #loader;
        let outcome = match call.await {
            __cache::Step::Fresh(answer) => site.open(answer),
            __cache::Step::Stale(answer, refresh) => {
                refresh.start(loader());
                site.open(answer)
            }
            __cache::Step::Missing(lease) => site.receive(lease.spawn(loader()).await),
        };
    }
}

/// The expression that owns an argument, and the statement that gives it back its declared type.
fn own_and_lend(argument: &Argument, ownership: Ownership) -> (TokenStream, TokenStream) {
    let name = &argument.name;
    let (own, lend) = match ownership {
        Ownership::Value => (code!(keep), code!(#name.take())),
        Ownership::Reference => (code!(copy), code!(&*#name)),
        Ownership::OptionalReference => (code!(copy_some), code!(#name.as_deref())),
    };
    // Given the bare name, rustc would replace the remedy with the wrong advice to add a `&`.
    (code!(at name.span() => __cache::#own((#name))), code!(let #name = #lend;))
}

/// The user's body as an `async` block that behaves as the function did.
pub(super) fn body(model: &Model, prelude: &TokenStream) -> TokenStream {
    let function = &model.function;
    let output = &function.output;
    let list = model.batch.iter().map(|batch| &batch.list);
    let bindings = function.arguments.iter().chain(list).map(|argument| bind(model, argument));
    let block: &dyn quote::ToTokens = match &function.body.stmts[..] {
        // Braces around a lone expression would raise `unused_braces`.
        [Stmt::Expr(only, None)] => only,
        _ => &function.body,
    };
    // The `return` that never happens gives `?`, `return` and the tail their declared type.
    code! {
        async move {
            if let __cache::Some(declared) = __cache::None::<#output> {
                return declared;
            }
            #prelude
            #(#bindings)*
            #block
        }
    }
}

/// Gives an argument its pattern back, and its place in the order of drops.
fn bind(model: &Model, argument: &Argument) -> TokenStream {
    let name = &argument.name;
    let in_background = model.options.strategy.loads_in_background();
    // An argument that only the options use is not an unused one.
    let only_for_options = |name| !mentions(&model.function.body, name) && used(model, name);
    let allow = |needed: bool| needed.then(|| code!(#[allow(unused_variables)]));
    match &argument.binding {
        Binding::Receiver(_) if name == "self" => TokenStream::new(),
        Binding::Pattern(pattern) if matches!(**pattern, Pat::Wild(_)) => {
            code!(let _unnamed = #name;)
        }
        Binding::Pattern(pattern) => {
            let names = bound_names(pattern);
            let allow = allow(
                used(model, name) || names.iter().any(|bound| only_for_options(&bound.ident)),
            );
            let mutable = names.iter().any(|bound| bound.by_ref.and(bound.mutability).is_some());
            let mutable = mutable.then(|| code!(mut));
            code!(let #mutable #name = #name; #allow let #pattern = #name;)
        }
        Binding::Receiver(mutable)
        | Binding::Name(mutable)
        | Binding::PatternInBody(mutable, _) => {
            let has_drop = !matches!(ungrouped(&argument.ty), Type::Reference(_));
            let mentioned = mentions(&model.function.body, name);
            if mutable.is_none() && mentioned && (in_background || !has_drop) {
                return TokenStream::new();
            }
            let allow = allow(only_for_options(name) || (argument.is_receiver() && !mentioned));
            code!(#allow let #mutable #name = #name;)
        }
    }
}

/// Whether the key or another option uses the variable.
fn used(model: &Model, name: &syn::Ident) -> bool {
    let options = &model.options;
    let fallback = options.fallback.iter().map(|fallback| &fallback.output);
    let mut uses = model.key.iter().chain(&options.tags).chain(&options.valid_if).chain(fallback);
    uses.any(|expr| mentions(expr, name))
}

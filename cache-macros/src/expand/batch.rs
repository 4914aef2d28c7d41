//! What a batch function has in place of one look-up and one load.

use proc_macro2::TokenStream;
use syn::Type;
use syn::spanned::Spanned;

use super::flow::{body, is_unique_reference, loader};
use super::key;
use super::places::{Access, Scope, is_reference};
use crate::check::{Batch, Model};
use crate::parse::{Argument, Strategy, mentions, ungrouped};

/// A statement that says how the output's rows belong to the ids.
pub(super) fn layout(model: &Model, Batch { id_type, by, .. }: &Batch) -> TokenStream {
    let output = &model.function.output;
    let at = output.span();
    let layout =
        by.as_ref().map_or_else(|| code!(at at => by_key()), |by| code!(at at => by_row(#by)));
    code!(at at => let layout = __cache::listing::<#id_type, #output>().#layout;)
}

/// A statement that makes `batch` from `site`, which deals in one id.
pub(super) fn site(Model { options, .. }: &Model, batch: &Batch) -> TokenStream {
    let ids = if options.gathers() || options.strategy.loads_in_background() {
        code!(at batch.id_type.span() => __cache::sending_ids)
    } else {
        code!(__cache::keeping_ids)
    };
    code!(let batch = site.batch(layout, #ids);)
}

/// Statements that return the hits if they are all, and otherwise leave `call` for the flow.
pub(super) fn look_up_in_place(model: &Model, batch: &Batch) -> TokenStream {
    let (ids, id) = (as_slice(batch), &batch.id);
    let group = if model.options.gathers() || model.options.strategy == Strategy::NeverExpire {
        let group = group(model, batch, Access::Direct);
        code!({ #group })
    } else {
        code!(__cache::None)
    };
    let look_up = key::look_up_for_purpose(model, Access::Direct);
    code! {
        let call = match batch.look_up(#ids, || #group, |#id, purpose| { #look_up }) {
            __cache::Local::Hit(output) => return output,
            __cache::Local::Miss(call) => call,
        };
    }
}

pub(super) fn as_slice(Batch { list: Argument { name, ty, .. }, .. }: &Batch) -> TokenStream {
    if is_reference(ty) { code!(#name) } else { code!(&#name) }
}

/// A closure's body that gives what calls must have in common to share a run.
pub(super) fn group(model: &Model, batch: &Batch, access: Access) -> TokenStream {
    let Some(parts) = &batch.other_parts else { return code!(__cache::None) };
    let mut scope = Scope::new(model, access);
    let parts = key::parts(parts, &mut scope);
    let bindings = scope.bindings();
    code!(#bindings __cache::other_parts(#parts))
}

/// Statements that turn `call` into `outcome`.
pub(super) fn flow(model: &Model, batch: &Batch) -> TokenStream {
    let list = &batch.list.name;
    let fallback = model.options.fallback.as_ref().map(|fallback| &fallback.output);
    let lend = lend_list(batch);
    let for_fallback = mentions(&fallback, list).then(|| code!(let #list = call.ids(); #lend));
    if model.options.strategy.loads_in_background() {
        let loader = loader(model);
        return code! {
            #for_fallback
            let loader = move || #loader;
            let outcome = call.load_in_background(loader).await;
        };
    }
    let (again, body) = (model.function.arguments.iter().map(again), body(model, &lend));
    code! {
        #for_fallback
        let mut call = call;
        while let __cache::Some((lease, #list)) = call.next_run().await {
            #(#again)*
            let body = #body;
            let loaded = lease.run(body).await;
            if let __cache::Some(error) = call.store(lease, loaded) {
                return error;
            }
        }
        let outcome = call.outcome();
    }
}

/// The statement that gives a `Vec` of ids the list's declared type.
pub(super) fn lend_list(Batch { list: Argument { name, ty, .. }, .. }: &Batch) -> TokenStream {
    match ungrouped(ty) {
        Type::Reference(to) if matches!(ungrouped(&to.elem), Type::Slice(_)) => {
            code!(let #name = #name.as_slice();)
        }
        Type::Reference(_) => code!(let #name = &#name;),
        _ => TokenStream::new(),
    }
}

/// The statement that keeps a run from using an argument up.
fn again(Argument { name, ty, .. }: &Argument) -> TokenStream {
    if is_unique_reference(ty) {
        code!(let #name = &mut *#name;)
    } else if is_reference(ty) {
        TokenStream::new()
    } else {
        code!(at name.span() => let #name = __cache::again(&#name);)
    }
}

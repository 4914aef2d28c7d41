//! The start of an expansion: the static that holds the options, and the site that knows the types.

use std::time::Duration;

use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, format_ident};
use syn::spanned::Spanned;
use syn::{Expr, Ident};

use super::{batch, runtime};
use crate::check::Model;
use crate::parse::{Argument, Bloom, Options, Period, Tier};

/// The fields of the runtime's `Traits`. Clippy objects to a `..` that has none left to fill.
const TRAITS: usize = 10;

pub(super) fn describe(model: &Model) -> TokenStream {
    let runtime = runtime(model);
    let spec = spec(model);
    let site = site(model);
    // Clippy would take the `unsafe` inside `submit!` for the user's, and warn on their type's
    // `derive(Deserialize)`, where no `allow` from here reaches.
    code! {
        use #runtime::__private as __cache;
        struct __Marker;
        static __FUNCTION: __cache::Function = __cache::Function::new(#spec);
        #[cfg(not(clippy))]
        __cache::submit!(__cache::Registration(&__FUNCTION));
        #site
    }
}

/// Only the options that were given appear.
fn spec(model: &Model) -> TokenStream {
    let options = &model.options;
    let strategy = format_ident!("{}", format!("{:?}", options.strategy));
    let key_parts = model.key.iter().map(|part| {
        let (name, ty) = (as_text(part), declared_type(model, part));
        // A name that the macro has made up begins so.
        let name = name.trim_start_matches("__");
        code!((#name, #ty))
    });
    let given = [
        options.entry.as_ref().map(|entry| {
            let names = [&entry.name, &model.function.sig.ident];
            let names = names.map(|name| syn::ext::IdentExt::unraw(name).to_string());
            code!(entry: __cache::Some((#(#names),*)))
        }),
        options.name.as_ref().map(|name| code!(name: __cache::Some(#name))),
        options.version.as_ref().map(|version| code!(version: #version)),
        options.given("tier").map(|_| {
            let tier = format_ident!("{}", format!("{:?}", options.tier));
            code!(tier: __cache::Tier::#tier)
        }),
        options.propagate.map(|propagate| code!(propagate: #propagate)),
        options.secret.then(|| code!(exposure: __cache::Exposure::Secret)),
        options.origin.as_ref().map(|origin| code!(origin: #origin)),
        options.bloom.as_ref().map(|Bloom { items, error }| {
            // A constant of any integer type will do, and a static can convert it only with `as`.
            let items =
                if let Expr::Lit(_) = items { code!(#items) } else { code!((#items) as u64) };
            code!(bloom: __cache::Some(__cache::Bloom { items: #items, error: #error }))
        }),
        model.batch.as_ref().and_then(|batch| batch.max.as_ref()).map(|max| {
            if let Expr::Lit(_) = max {
                code!(max_ids: #max)
            } else {
                code!(max_ids: (#max) as usize)
            }
        }),
        timing(options),
    ];
    let rest = given.iter().any(Option::is_none).then(|| code!(..__cache::Spec::DEFAULT));
    let given = given.into_iter().flatten();
    code! {
        __cache::Spec {
            marker: ::core::any::type_name::<__Marker>,
            location: (::core::file!(), ::core::line!(), ::core::column!()),
            strategy: __cache::Strategy::#strategy,
            key_parts: &[#(#key_parts),*],
            #(#given,)*
            #rest
        }
    }
}

/// As text, since a static cannot name the generic parameters that a type may have.
fn declared_type(model: &Model, part: &Expr) -> String {
    let arguments = model.function.arguments.iter().map(|Argument { name, ty, .. }| (name, ty));
    let mut declared = arguments.chain(model.batch.iter().map(|batch| (&batch.id, &batch.id_type)));
    let ty = declared
        .find(|(name, _)| matches!(part, Expr::Path(it) if it.path.is_ident(*name)))
        .map(|(_, ty)| ty);
    ty.map_or_else(|| "_".to_owned(), as_text)
}

fn as_text(code: &impl ToTokens) -> String {
    code.to_token_stream().to_string().replace("& ", "&")
}

fn timing(options: &Options) -> Option<TokenStream> {
    let periods = options.periods.iter().map(|(option, period)| {
        let (field, duration) = (field(option), duration(period));
        code!(#field: __cache::Some(#duration))
    });
    let jitter = options.jitter.iter().map(|jitter| code!(jitter: __cache::Some(#jitter)));
    let fields: Vec<_> = periods.chain(jitter).collect();
    (!fields.is_empty())
        .then(|| code!(timing: || __cache::Timing { #(#fields,)* ..__cache::Timing::DEFAULT }))
}

fn duration(period: &Period) -> TokenStream {
    match period {
        Period::Expression(expr) => code!(__cache::duration(#expr)),
        Period::Literal(Duration::MAX) => code!(__cache::Duration::MAX),
        Period::Literal(duration) => {
            let seconds = Literal::u64_unsuffixed(duration.as_secs());
            if duration.subsec_nanos() == 0 {
                return code!(__cache::Duration::from_secs(#seconds));
            }
            let nanos = Literal::u32_unsuffixed(duration.subsec_nanos());
            code!(__cache::Duration::new(#seconds, #nanos))
        }
    }
}

/// What the types can do is found here, where they are declared: see the runtime's `Probe`.
fn site(model: &Model) -> TokenStream {
    let (options, output) = (&model.options, &model.function.output);
    let at = output.span();
    let mut traits = Vec::new();
    if options.tier != Tier::Local {
        traits.push(code!(at at => codec: probe.codec()));
        traits.extend((!options.unverified).then(|| code!(at at => checks: probe.checks())));
    }
    traits.extend(options.given("weigh").is_none().then(|| code!(estimate: probe.estimate())));
    if options.given("clone_error").is_none() {
        traits.push(code!(share_error: probe.share_error()));
    }
    traits.push(match (&options.fallback, options.given("timeout")) {
        (Some(_), _) => code!(refusal: __cache::Refusal::Fallback),
        (None, Some(timeout)) => code!(at timeout.span() => refusal: probe.required_refusal()),
        (None, None) => code!(refusal: probe.refusal()),
    });
    traits.extend(
        options.callbacks.iter().map(|(option, function)| callback(model, option, function)),
    );
    let nullable = options
        .given("bloom")
        .filter(|_| model.batch.is_none())
        .map(|bloom| code!(at bloom.span() => let _ = __cache::absent::<#output>;));
    let rest = (traits.len() < TRAITS).then(|| code!(..probe.defaults()));
    let traits = code!(|probe| __cache::Traits { #(#traits,)* #rest });
    let (layout, batch) =
        model.batch.as_ref().map(|it| (batch::layout(model, it), batch::site(model, it))).unzip();
    let returning = if layout.is_some() {
        code!(at at => layout.returning())
    } else {
        code!(at at => __cache::returning::<#output>())
    };
    code! {at at =>
        #nullable
        #layout
        let site = #returning.shape().site(&__FUNCTION, || (), #traits);
        #batch
    }
}

fn callback(model: &Model, option: &Ident, function: &Expr) -> TokenStream {
    let function = match function {
        Expr::Closure(_) => code!(#function),
        // Through a closure, a function of `&str` also takes a `&String`.
        Expr::Path(_) => code!(at function.span() => |value| #function(value)),
        _ => code!(at function.span() => |value| (#function)(value)),
    };
    let field = field(option);
    let (apply, if_absent) = match option.to_string().as_str() {
        "clone_error" => {
            return code!(at option.span() => share_error: probe.share_error_by(#function));
        }
        "ttl_from" => (code!(at option.span() => ttl_of), code!(__cache::Duration::MAX)),
        "tags_from" => {
            (code!(at option.span() => tags_of), code!(__cache::Ok(::std::vec::Vec::new())))
        }
        "weigh" => (code!(at option.span() => weight_of), code!(0)),
        _ => return code!(#field: __cache::Some(#function)),
    };
    let mut applied = code!(at option.span() => __cache::#apply(value, #function));
    if model.batch.is_some() {
        applied = code!(value.as_ref().map_or(#if_absent, |value| #applied));
    }
    code!(at option.span() => #field: __cache::Some(|value| #applied))
}

fn field(option: &Ident) -> Ident {
    Ident::new(&option.to_string(), proc_macro2::Span::mixed_site())
}

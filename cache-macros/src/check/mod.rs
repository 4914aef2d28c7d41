//! The rules that tie options to each other and to the signature.

mod batch;
mod ownership;

use std::time::Duration;

use syn::ext::IdentExt;
use syn::visit::Visit;
use syn::{Error, Expr, Ident, Pat, Result, TypeImplTrait, parse_quote};

pub(crate) use batch::Batch;
pub(crate) use ownership::Ownership;

use crate::parse::{Argument, Form, Function, Options, Period, Strategy, bound_names, remedy};

/// The longest tuple that serde can write.
const MAX_KEY_PARTS: usize = 16;

/// A function and options that can be expanded.
pub(crate) struct Model {
    pub(crate) options: Options,
    pub(crate) function: Function,
    /// The key's parts: those of `key(...)`, or else the arguments that are not skipped.
    pub(crate) key: Vec<Expr>,
    /// How a background load comes to own each argument; empty under `mutex`.
    pub(crate) ownership: Vec<Ownership>,
    pub(crate) batch: Option<Batch>,
}

pub(crate) fn check(mut options: Options, mut function: Function) -> Result<Model> {
    check_strategy(&options)?;
    check_periods(&options)?;
    check_output(&function)?;
    check_entry(&options, &function)?;
    let mut key = key_parts(&options, &function)?;
    let batch = options
        .batch
        .take()
        .map(|it| batch::check(it, &options, &mut function, &mut key))
        .transpose()?;
    let ownership = if options.strategy.loads_in_background() {
        function.arguments.iter().map(Ownership::of).collect::<Result<_>>()?
    } else {
        Vec::new()
    };
    Ok(Model { options, function, key, ownership, batch })
}

fn check_strategy(options: &Options) -> Result<()> {
    let (unusable, reason): (&[&str], _) = match options.strategy {
        Strategy::NeverExpire => (
            &["ttl", "max_stale", "stale_if_error", "ttl_from"],
            r#"has no use under "never_expire", where no value expires; remove it, and set `refresh_every`"#,
        ),
        Strategy::Mutex | Strategy::LogicalExpire => {
            (&["refresh_every"], r#"needs `strategy = "never_expire"`; set that, or use `ttl`"#)
        }
    };
    match unusable.iter().find_map(|option| options.given(option)) {
        Some(option) => Err(Error::new(option.span(), format!("`{option}` {reason}"))),
        None => Ok(()),
    }
}

fn check_periods(options: &Options) -> Result<()> {
    for (option, period) in &options.periods {
        if matches!(period, Period::Literal(Duration::ZERO))
            && (option == "timeout" || option == "refresh_every")
        {
            return Err(Error::new(option.span(), format!("`{option}` must be longer than zero")));
        }
    }
    Ok(())
}

fn check_output(function: &Function) -> Result<()> {
    struct Opaque<'a>(Option<&'a TypeImplTrait>);
    impl<'a> Visit<'a> for Opaque<'a> {
        fn visit_type_impl_trait(&mut self, opaque: &'a TypeImplTrait) {
            self.0 = Some(opaque);
        }
    }
    let mut found = Opaque(None);
    found.visit_type(&function.output);
    let message = "a cached result is told apart by its declared type; name the type";
    found.0.map_or(Ok(()), |opaque| Err(Error::new_spanned(opaque, message)))
}

fn check_entry(options: &Options, function: &Function) -> Result<()> {
    let Some(entry) = &options.entry else { return Ok(()) };
    let message = if function.form == Form::Boxed {
        "`entry` cannot add a function to a trait; \
         set `name`, and call `runtime().invalidate(name, (parts,))`"
    } else if entry.name == function.sig.ident {
        "`entry` adds a second function; give it a name of its own"
    } else {
        return Ok(());
    };
    Err(Error::new(entry.name.span(), message))
}

fn key_parts(options: &Options, function: &Function) -> Result<Vec<Expr>> {
    let known: Vec<String> = function.arguments.iter().flat_map(names).collect();
    if let Some(unknown) = options.skip.iter().find(|name| !known.contains(&plain(name))) {
        let remedy = remedy(&plain(unknown), &known);
        let message = format!("no argument is named `{unknown}`; {remedy}");
        return Err(Error::new(unknown.span(), message));
    }
    let parts = match &options.key {
        Some(parts) => parts.clone(),
        None => unskipped_arguments(&options.skip, &function.arguments)?,
    };
    if let Some(extra) = parts.get(MAX_KEY_PARTS) {
        let message =
            format!("a key has at most {MAX_KEY_PARTS} parts; group some as in `key((a, b), c)`");
        return Err(Error::new_spanned(extra, message));
    }
    Ok(parts)
}

fn unskipped_arguments(skip: &[Ident], arguments: &[Argument]) -> Result<Vec<Expr>> {
    let mut parts = Vec::new();
    for argument in arguments {
        let (skipped, kept): (Vec<_>, Vec<_>) = names(argument)
            .into_iter()
            .partition(|name| skip.iter().any(|skipped| plain(skipped) == *name));
        let message = match (skipped.is_empty(), kept.is_empty()) {
            (false, true) => continue,
            (false, false) => {
                "only a part of this argument is skipped; name the parts to keep in `key(...)`"
            }
            (true, _) if argument.is_receiver() => {
                "say whether the result depends on `self`: if every instance gives the same \
                 result, add `skip(self)`; if not, name what tells them apart, as in \
                 `key(self.tenant, id)`"
            }
            (true, _) => {
                let name = &argument.name;
                parts.push(parse_quote!(#name));
                continue;
            }
        };
        return Err(Error::new_spanned(&argument.written, message));
    }
    Ok(parts)
}

/// The names by which `skip` can refer to an argument.
fn names(argument: &Argument) -> Vec<String> {
    match argument.pattern() {
        None => vec![plain(&argument.name)],
        Some(Pat::Wild(_)) => vec!["_".to_owned()],
        Some(pattern) => bound_names(pattern).iter().map(|name| plain(&name.ident)).collect(),
    }
}

fn plain(name: &Ident) -> String {
    name.unraw().to_string()
}

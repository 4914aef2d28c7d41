//! The process's cached functions, and their names.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use once_cell::sync::Lazy;
use serde::Serialize;

use super::key_parts::misfit_error;
use super::{Function, Registration, Spec};
use crate::error::{Error, nearest};
use crate::key::{Given, Keys};

/// A function with the name that it has in Redis, configuration and metrics.
pub(crate) struct Named {
    pub(crate) function: &'static Function,
    /// Unique in the process.
    pub(crate) name: Arc<str>,
}

impl Named {
    /// The function's keys that a user can mean by `parts`.
    pub(crate) fn keys(&self, parts: &impl Serialize) -> Result<Keys, Error> {
        let Function { spec, key_parts, .. } = self.function;
        let keys = key_parts.keys(spec, &Given::new(parts)?);
        keys.map_err(|misfit| misfit_error(misfit, &self.name, spec.key_parts.len()))
    }
}

struct Registry {
    functions: Vec<Named>,
    indices: foldhash::HashMap<Arc<str>, usize>,
    clash: Option<Error>,
}

static REGISTRY: Lazy<Registry> = Lazy::new(|| {
    let mut namesakes: HashMap<String, Vec<&'static Function>> = HashMap::new();
    for Registration(function) in inventory::iter::<Registration> {
        let name = function.spec.name.map_or_else(|| path(&function.spec), str::to_owned);
        namesakes.entry(name).or_default().push(function);
    }

    let mut functions = Vec::new();
    let mut clash = None;
    for (name, group) in namesakes {
        if let [function] = group[..] {
            functions.push(Named { function, name: name.into() });
            continue;
        }
        // Equal paths are told apart by their place in the source. The ordinal is the last resort
        // of a process that never calls `init`: it can differ between builds, so `init` fails.
        let places: Vec<_> = group.iter().map(|function| place(&function.spec)).collect();
        for (ordinal, (&function, place)) in group.iter().zip(&places).enumerate() {
            let mut unique = format!("{name}@{place}");
            if function.spec.name.is_some() || places[..ordinal].contains(place) {
                let matches = group.iter().map(|function| path(&function.spec)).collect();
                clash = Some(Error::AmbiguousFunction { name: name.clone(), matches });
                unique = format!("{unique}#{ordinal}");
            }
            functions.push(Named { function, name: unique.into() });
        }
    }

    functions.sort_by(|a, b| a.name.cmp(&b.name));
    for (index, named) in functions.iter().enumerate() {
        named.function.index.store(index, Ordering::Relaxed);
    }
    let indices = functions.iter().map(|named| named.name.clone()).zip(0..).collect();
    Registry { functions, indices, clash }
});

fn path(spec: &Spec) -> String {
    let marker = (spec.marker)().replace("::{{closure}}", "");
    let path = marker.rsplit_once("::").map_or(&*marker, |(path, _)| path);
    match spec.entry.and_then(|(entry, name)| Some((path.strip_suffix(entry)?, name))) {
        Some((parent, name)) => format!("{parent}{name}"),
        None => path.to_owned(),
    }
}

fn place(spec: &Spec) -> String {
    let (_, line, column) = spec.location;
    format!("{line}:{column}")
}

/// Every cached function, in the order of their indices.
pub(crate) fn all() -> &'static [Named] {
    &REGISTRY.functions
}

/// Fails if two functions have one name.
pub(crate) fn check_names() -> Result<(), Error> {
    REGISTRY.clash.clone().map_or(Ok(()), Err)
}

/// The index of the function with exactly this name.
pub(crate) fn index_of(name: &str) -> Option<usize> {
    REGISTRY.indices.get(name).copied()
}

/// The function that a user means by `name`: its name, or the end of only its path.
pub(crate) fn named(name: &str) -> Result<&'static Named, Error> {
    Ok(&all()[resolve(name)?])
}

/// The index of the function that [`named`] finds.
pub(crate) fn resolve(name: &str) -> Result<usize, Error> {
    index_of(name).map_or_else(|| find(name, all().iter().map(|named| &*named.name)), Ok)
}

/// The place of `name` among `names`, or of the only one that is a path with this end.
///
/// # Errors
///
/// If there is none, or more than one.
pub fn find<'a>(name: &str, names: impl Iterator<Item = &'a str> + Clone) -> Result<usize, Error> {
    if let Some(place) = names.clone().position(|it| it == name) {
        return Ok(place);
    }
    let ending = format!("::{name}");
    let matches: Vec<_> =
        names.clone().enumerate().filter(|(_, it)| it.ends_with(&ending)).collect();
    match matches[..] {
        [(place, _)] => Ok(place),
        [] => {
            let short = names.clone().filter_map(|name| name.rsplit("::").next());
            let nearest = nearest(name, names.chain(short)).map(str::to_owned);
            Err(Error::UnknownFunction { name: name.to_owned(), nearest })
        }
        _ => Err(Error::AmbiguousFunction {
            name: name.to_owned(),
            matches: matches.iter().map(|&(_, name)| name.to_owned()).collect(),
        }),
    }
}

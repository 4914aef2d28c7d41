//! `show`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use cache_runtime::admin::{Entry, Key, State, Stored, Strategy, Tier};
use serde::Serialize;

use super::processes::Who;
use super::{exit_code, printable};
use crate::catalog::{Catalog, Function};
use crate::fleet::{Fleet, Role};
use crate::output::{Format, Report, Span, note, table};
use crate::spelling::Spelled;
use crate::value::Decoded;

#[derive(Serialize)]
struct Shown<'a> {
    function: &'a str,
    /// One for each server, build and instantiation that has stored any.
    values: Vec<Value>,
    loading: Vec<Who>,
}

#[derive(Serialize)]
struct Value {
    key: String,
    server: Role,
    variant: String,
    state: Standing,
    #[serde(flatten)]
    facts: Option<Facts>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Standing {
    Fresh,
    Stale,
    Cleared,
    DependencyInvalidated,
    Unverified,
    Unreadable,
}

#[derive(Serialize)]
struct Facts {
    /// Absent where it is secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Decoded>,
    age: Span,
    time_left: Span,
    stale_for: Span,
    size: usize,
    compressed: bool,
    revision: u64,
    loaded_by: Option<Who>,
    copied: bool,
    makeshift: bool,
    tags: Vec<String>,
    dependencies: Vec<Dependency>,
}

#[derive(Serialize)]
struct Dependency {
    function: String,
    /// Absent for all of the function's keys.
    key: Option<String>,
}

pub async fn run(
    mut fleet: Fleet,
    name: &str,
    key: Option<&str>,
    reveal: bool,
    format: Format,
) -> Result<ExitCode> {
    if let Err(error) = fleet.find_backup().await {
        note(format_args!("warning: {error:#}"));
    }
    let (catalog, function) = (&fleet.catalog, fleet.catalog.function(name)?);
    let spelled = Spelled::of_argument(key.unwrap_or("[]")).context("cannot read the key")?;
    let is_hidden = !reveal && function.is_secret();
    let mut shown = Shown { function: function.name(), values: Vec::new(), loading: Vec::new() };
    let keys = fleet.keys(function, &spelled).await?;
    for (role, deployment) in fleet.deployments() {
        let Ok(server) =
            deployment.server.as_ref().inspect_err(|it| note(format_args!("warning: {it}")))
        else {
            continue;
        };
        for key in &keys {
            let Entry { values, loading } = Entry::read(server, function.name(), key).await?;
            shown.loading.extend(loading.into_iter().map(|id| Who::is(id, catalog)));
            for (variant, stored) in values {
                let read = stored.and_then(|it| Facts::of(it, function, catalog));
                let (state, mut facts) =
                    read.map_or((Standing::Unreadable, None), |(state, it)| (state, Some(it)));
                if let (true, Some(facts)) = (is_hidden, &mut facts) {
                    facts.value = None;
                }
                shown.values.push(Value {
                    key: printable(&key.text()).into(),
                    server: role,
                    variant,
                    state,
                    facts,
                });
            }
        }
    }
    if function.latest().declared.tier == Tier::Local {
        note("This function keeps its values in the processes, where they cannot be shown.");
    }
    shown.print(format)?;
    Ok(exit_code(!shown.values.is_empty()))
}

impl Facts {
    fn of(stored: Stored, function: &Function, catalog: &Catalog) -> Option<(Standing, Self)> {
        let is_pinned = function.latest().declared.strategy == Strategy::NeverExpire;
        let standing = match stored.state {
            State::Valid if stored.fresh_for.is_zero() && !is_pinned => Standing::Stale,
            State::Valid => Standing::Fresh,
            State::Cleared => Standing::Cleared,
            State::DependencyInvalidated => Standing::DependencyInvalidated,
            State::Unknown => Standing::Unverified,
        };
        let dependency = |(function, key): (String, Option<Key>)| Dependency {
            function,
            key: key.map(|key| printable(&key.text()).into()),
        };
        let facts = Self {
            value: Some(stored.value.map_or(Some(Decoded::NULL), |bytes| Decoded::new(&bytes))?),
            age: Span(stored.age),
            time_left: Span(stored.fresh_for),
            stale_for: Span(stored.stale_for),
            size: stored.size,
            compressed: stored.is_compressed,
            revision: stored.revision,
            loaded_by: stored.author.map(|half| Who::starts_with(half, catalog)),
            copied: stored.is_copy,
            makeshift: stored.is_makeshift,
            tags: stored.tags.iter().map(Key::text).collect(),
            dependencies: stored.dependencies.into_iter().map(dependency).collect(),
        };
        Some((standing, facts))
    }

    fn rows(&self) -> Vec<(&'static str, String)> {
        let left = match self.stale_for {
            Span(Duration::ZERO) => self.time_left.to_string(),
            over => format!("none, for {over}"),
        };
        let packing = if self.compressed { ", compressed" } else { "" };
        let loader =
            self.loaded_by.as_ref().map_or_else(|| "a process of 0.1.0".into(), Who::to_string);
        let mut rows = vec![
            ("age", self.age.to_string()),
            ("time left", left),
            ("size", format!("{}{packing}", ByteSize(self.size as u64))),
            ("loaded by", loader),
        ];
        let cut_short = "its time is cut short by `expire`, or since it was made from a stale value or a failure";
        rows.extend(self.makeshift.then(|| ("note", cut_short.into())));
        rows.extend(self.copied.then(|| ("note", "it was copied from the other server".into())));
        rows.extend(self.tags.iter().map(|tag| ("tag", tag.clone())));
        rows.extend(self.dependencies.iter().map(|Dependency { function, key }| {
            ("depends on", format!("{function} {}", key.as_deref().unwrap_or("(any key)")))
        }));
        rows
    }
}

impl Report for Shown<'_> {
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Value { key, server, variant, state, facts } in &self.values {
            let state = match state {
                Standing::Fresh => "fresh",
                Standing::Stale => "past its ttl",
                Standing::Cleared => "not served: `clear` or a tag has outdated it",
                Standing::DependencyInvalidated => {
                    "not served: something that it depends on has been invalidated"
                }
                Standing::Unverified => "unknown: 0.1.0 wrote it, and did not record its tags",
                Standing::Unreadable => "not served: it is damaged, or of a later format",
            };
            let mut rows = vec![
                ("function", self.function.into()),
                ("key", key.clone()),
                ("state", state.into()),
            ];
            rows.extend(
                (self.values.len() > 1)
                    .then(|| ("where", format!("the {server}, variant {variant}"))),
            );
            rows.extend(facts.iter().flat_map(Facts::rows));
            lines.extend((!lines.is_empty()).then(String::new));
            lines.extend(table(["", ""], rows.into_iter().map(|(name, text)| [name.into(), text])));
            match facts.as_ref().map(|facts| facts.value.as_ref()) {
                Some(Some(value)) => {
                    lines.extend(
                        serde_json::to_string_pretty(value)
                            .unwrap_or_default()
                            .lines()
                            .map(String::from),
                    );
                }
                Some(None) => {
                    lines.push("The function is `secret`; --reveal shows its value.".into());
                }
                None => {}
            }
        }
        lines.extend(self.values.is_empty().then(|| "Redis has no value under this key.".into()));
        lines
            .extend(self.loading.iter().map(|process| format!("It is being loaded by {process}.")));
        lines
    }
}

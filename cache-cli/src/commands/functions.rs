//! `functions`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use cache_runtime::admin::{Declared, Strategy, Tier, Usage};
use serde::Serialize;

use super::processes::{TooOld, Who};
use crate::catalog::Function;
use crate::fleet::Fleet;
use crate::output::{Format, Report, Span, table};

#[derive(Serialize)]
struct Overview<'a> {
    functions: Vec<Row<'a>>,
    processes: Vec<Who>,
    too_old: TooOld,
}

#[derive(Serialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are what JSON shows")]
struct Row<'a> {
    name: &'a str,
    key: Vec<KeyPart<'a>>,
    strategy: Strategy,
    tier: Tier,
    version: u32,
    secret: bool,
    bloom: bool,
    origin: &'a str,
    /// Absent until the function's first call.
    #[serde(flatten)]
    times: BTreeMap<&'static str, Span>,
    /// As configured.
    enabled: bool,
    /// By `disable`.
    disabled: bool,
    disabled_for: Option<Span>,
    processes: Vec<Who>,
}

#[derive(Serialize)]
struct KeyPart<'a> {
    name: &'a str,
    r#type: &'a str,
}

pub async fn run(fleet: &Fleet, format: Format) -> Result<ExitCode> {
    let (catalog, switches) = (&fleet.catalog, fleet.server()?.switches().await?);
    let row = |function| {
        let latest = Function::latest(function);
        let Declared { name, key, origin, .. } = &latest.declared;
        let Declared { strategy, tier, version, secret, bloom, .. } = latest.declared;
        let off_for = switches.iter().find(|(other, _)| other == name).map(|&(_, left)| Span(left));
        Row {
            name,
            key: key.iter().map(|(name, r#type)| KeyPart { name, r#type }).collect(),
            strategy,
            tier,
            version,
            secret,
            bloom,
            origin,
            times: latest.usage.as_ref().map(|usage| times(strategy, usage)).unwrap_or_default(),
            enabled: latest.usage.as_ref().is_none_or(|usage| usage.enabled),
            disabled: off_for.is_some(),
            disabled_for: off_for,
            processes: function.processes.iter().map(|&id| Who::is(id, catalog)).collect(),
        }
    };
    let functions = catalog.functions.iter().map(row).collect();
    let processes = catalog.members().map(|process| Who::is(process.id, catalog)).collect();
    Overview { functions, processes, too_old: TooOld::find(fleet).await }.print(format)?;
    Ok(ExitCode::SUCCESS)
}

fn times(strategy: Strategy, usage: &Usage) -> BTreeMap<&'static str, Span> {
    let mut times = vec![("null_ttl", usage.null_ttl)];
    times.extend(usage.timeout.map(|timeout| ("timeout", timeout)));
    if strategy == Strategy::NeverExpire {
        times.push(("refresh_every", usage.ttl));
    } else {
        times.extend([
            ("ttl", usage.ttl),
            ("max_stale", usage.max_stale),
            ("stale_if_error", usage.stale_if_error),
        ]);
    }
    times.into_iter().map(|(name, time)| (name, Span(time))).collect()
}

impl Row<'_> {
    /// Those that say something, as the attribute has them.
    fn options(&self) -> String {
        let tier = match self.tier {
            Tier::Both => None,
            Tier::Redis => Some("tier=redis".into()),
            Tier::Local => Some("tier=local".into()),
        };
        let is_telling = |name: &str, time: Duration| match name {
            "null_ttl" => false,
            "stale_if_error" => time != self.times["max_stale"].0,
            _ => !time.is_zero(),
        };
        let times = self.times.iter().rev().filter(|(name, time)| is_telling(name, time.0));
        let others = [
            tier,
            (self.version != 0).then(|| format!("version={}", self.version)),
            (self.origin != "default").then(|| format!("origin={}", self.origin)),
            self.secret.then(|| "secret".into()),
            self.bloom.then(|| "bloom".into()),
        ];
        let times =
            times.map(|(name, time)| format!("{name}={}", time.to_string().replace(' ', "")));
        times.chain(others.into_iter().flatten()).collect::<Vec<_>>().join(" ")
    }

    fn state(&self) -> String {
        match self.disabled_for {
            Some(Span(Duration::MAX)) => "disabled".into(),
            Some(left) => format!("disabled for {left}"),
            None if !self.enabled => "off by configuration".into(),
            None if self.times.is_empty() => "not called yet".into(),
            None => "on".into(),
        }
    }
}

impl Report for Overview<'_> {
    fn lines(&self) -> Vec<String> {
        let row = |row: &Row<'_>| {
            let part = |KeyPart { name, r#type }: &_| match *r#type {
                "_" => (*name).to_owned(),
                known => format!("{name}: {known}"),
            };
            let key = format!("({})", row.key.iter().map(part).collect::<Vec<_>>().join(", "));
            let strategy = match row.strategy {
                Strategy::Mutex => "mutex",
                Strategy::LogicalExpire => "logical_expire",
                Strategy::NeverExpire => "never_expire",
            };
            [
                row.name.into(),
                key,
                strategy.into(),
                row.state(),
                row.processes.len().to_string(),
                row.options(),
            ]
        };
        let headings = ["FUNCTION", "KEY", "STRATEGY", "STATE", "PROCESSES", "OPTIONS"];
        let mut lines = table(headings, self.functions.iter().map(row));
        lines.push(String::new());
        lines.extend(self.processes.iter().map(|process| format!("running: {process}")));
        lines.extend(
            self.processes.is_empty().then(|| "No process that publishes is running.".into()),
        );
        lines.extend(
            self.too_old.text().map(|who| format!("too old to publish its functions: {who}")),
        );
        lines
    }
}

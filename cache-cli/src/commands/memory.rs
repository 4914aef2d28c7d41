//! `memory`. A scan goes in the order of the keys' hashes, so its start is a fair sample.

#![expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "estimates"
)]

use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use cache_runtime::admin::{Direct, Prefix, Server};
use serde::Serialize;

use crate::fleet::Fleet;
use crate::output::{Format, Report, table};
use crate::scan::{Scan, failure};

/// Entries of further functions that the catalog lacks count as other keys.
const MOST_FUNCTIONS: usize = 10_000;

#[derive(Default, Serialize)]
struct Memory {
    /// The largest first.
    functions: Vec<Row>,
    /// The tokens of tags, and all else in the namespace.
    other: Amount,
    /// Of the database, in any namespace.
    keys_seen: u64,
    keys_in_all: u64,
    estimated: bool,
}

#[derive(Serialize)]
struct Row {
    name: String,
    #[serde(flatten)]
    amount: Amount,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Amount {
    keys: u64,
    /// With the function's filter.
    bytes: u64,
}

impl Amount {
    fn add(&mut self, Self { keys, bytes }: Self, times: f64) {
        self.keys += (keys as f64 * times).round() as u64;
        self.bytes += (bytes as f64 * times).round() as u64;
    }
}

/// By a function's name as keys have it. Other keys have none.
type Amounts = HashMap<Option<Vec<u8>>, Amount>;

pub async fn run(fleet: &Fleet, sample: u64, format: Format) -> Result<ExitCode> {
    let (server, mut memory, mut amounts) = (fleet.server()?, Memory::default(), Amounts::new());
    for master in server.masters().await {
        measure(server, &mut master?, sample, (&mut memory, &mut amounts)).await?;
    }
    let start = server.key(Prefix::Entry, "").len();
    for function in &fleet.catalog.functions {
        let (name, key) = (function.name(), server.key(Prefix::Entry, function.name()));
        let mut amount = amounts.remove(&Some(key[start..].into())).unwrap_or_default();
        if function.declarations.iter().any(|it| it.declared.bloom) {
            amount.bytes +=
                server.ask::<u64>("STRLEN", server.key(Prefix::Filter, name), &[]).await?;
        }
        memory.functions.push(Row { name: name.into(), amount });
    }
    for (name, amount) in amounts {
        match name {
            Some(name) => {
                memory.functions.push(Row { name: String::from_utf8_lossy(&name).into(), amount });
            }
            None => memory.other = amount,
        }
    }
    memory.functions.sort_by(|a, b| (b.amount.bytes, &a.name).cmp(&(a.amount.bytes, &b.name)));
    memory.print(format)?;
    Ok(ExitCode::SUCCESS)
}

async fn measure(
    server: &Server,
    master: &mut Direct,
    sample: u64,
    (memory, all): (&mut Memory, &mut Amounts),
) -> Result<()> {
    let [entries, filters] = [Prefix::Entry, Prefix::Filter].map(|prefix| server.key(prefix, ""));
    let namespace = &entries.as_bytes()[..entries.len() - 2];
    let (mut scan, mut own) = (Scan::begin(master, None).await?, Amounts::new());
    while scan.passed < sample
        && let Some(mut keys) = scan.step().await?
    {
        // Filters are few and large, which a sample gets wrong.
        let is_ours =
            |key: &[u8]| key.strip_prefix(namespace).is_some_and(|it| it.get(1) == Some(&b'/'));
        keys.retain(|key| is_ours(key) && !key.starts_with(filters.as_bytes()));
        if keys.is_empty() {
            continue;
        }
        let mut questions = redis::pipe();
        for key in &keys {
            questions.cmd("MEMORY").arg("USAGE").arg(key);
        }
        let sizes = questions.query_async::<Vec<Option<u64>>>(&mut scan.master.commands).await;
        for (key, bytes) in
            keys.iter().zip(sizes.with_context(|| failure("MEMORY USAGE", scan.master))?)
        {
            let name = key
                .strip_prefix(entries.as_bytes())
                .and_then(|it| it.split(|&byte| byte == b'/').next());
            let name = name
                .map(Vec::from)
                .filter(|it| own.len() < MOST_FUNCTIONS || own.contains_key(&Some(it.clone())));
            own.entry(name)
                .or_default()
                .add(Amount { keys: bytes.is_some().into(), bytes: bytes.unwrap_or(0) }, 1.0);
        }
    }
    let total = if scan.is_complete() { scan.passed } else { scan.total.max(scan.passed) };
    let times = total as f64 / scan.passed.max(1) as f64;
    for (name, amount) in own {
        all.entry(name).or_default().add(amount, times);
    }
    memory.keys_seen += scan.passed;
    memory.keys_in_all += total;
    memory.estimated |= !scan.is_complete();
    Ok(())
}

impl Report for Memory {
    fn lines(&self) -> Vec<String> {
        let rows = self
            .functions
            .iter()
            .map(|row| (&*row.name, row.amount))
            .chain([("(tags and other keys)", self.other)]);
        let all = rows.clone().map(|(_, amount)| amount.bytes).sum::<u64>().max(1);
        let row = |(name, Amount { keys, bytes }): (&str, _)| {
            let each =
                bytes.checked_div(keys).map(|each| ByteSize(each).to_string()).unwrap_or_default();
            [
                name.into(),
                ByteSize(bytes).to_string(),
                format!("{}%", bytes * 100 / all),
                keys.to_string(),
                each,
            ]
        };
        let mut lines = table(["FUNCTION", "MEMORY", "SHARE", "KEYS", "EACH"], rows.map(row));
        let Self { keys_seen, keys_in_all, .. } = self;
        let sampled = format!(
            "Estimated from {keys_seen} of the database's {keys_in_all} keys; --sample looks at more."
        );
        lines.extend(self.estimated.then_some(sampled));
        lines
    }
}

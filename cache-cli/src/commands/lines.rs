//! `invalidate --stdin`. It sends lines as they come, so the pipe may stay open for good.

use std::io::{self, BufRead, Read};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use cache_runtime::admin::Change;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc;

use super::invalidate::{Delivery, clearing, key_changes, tag_changes};
use crate::catalog::Catalog;
use crate::fleet::Fleet;
use crate::output::{Format, note};
use crate::spelling::{Spelled, brief};

const LONGEST_LINE: u64 = 1 << 20;
const LINES_AT_ONCE: usize = 1_000;
/// A deploy may bring new functions.
const CATALOG_LASTS: Duration = Duration::from_secs(5);
const FORMS: &str = r#"write {"function": NAME, "key": [...]}, {"tag": [...]} or {"clear": NAME}"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    function: Option<String>,
    key: Option<Value>,
    tag: Option<Value>,
    clear: Option<String>,
}

pub async fn run(mut fleet: Fleet, name: Option<&str>, format: Format) -> Result<ExitCode> {
    name.map(|name| fleet.catalog.function(name)).transpose()?;
    let mut delivery = Delivery::begin(&mut fleet).await?;
    let (sender, mut receiver) = mpsc::channel(LINES_AT_ONCE);
    let reader = std::thread::spawn(move || read_lines(&sender));
    let (mut lines, mut number, mut bad_lines, mut read_at) =
        (Vec::new(), 0_u64, 0, Instant::now());
    while receiver.recv_many(&mut lines, LINES_AT_ONCE).await > 0 {
        if read_at.elapsed() > CATALOG_LASTS {
            let catalog = Catalog::read_as_it_is(fleet.server()?).await;
            if let Some(catalog) = catalog.ok().filter(|it| !it.functions.is_empty()) {
                fleet.catalog = catalog;
            }
            read_at = Instant::now();
        }
        let (mut changes, mut count) = (Vec::new(), 0);
        for line in lines.drain(..) {
            number += 1;
            match async { changes_of(&fleet, name, &line?).await }.await {
                Ok(more) => {
                    count += usize::from(!more.is_empty());
                    changes.extend(more);
                }
                Err(error) => {
                    bad_lines += 1;
                    note(format_args!("line {number}: {error:#}"));
                }
            }
        }
        delivery.send(changes, count).await;
    }
    let mut outcome = delivery.end().await;
    outcome.bad_lines = bad_lines;
    let code = outcome.report(format)?;
    reader.join().map_err(|_| anyhow!("the reader panicked"))?.context("cannot read the input")?;
    Ok(code)
}

fn read_lines(to: &mpsc::Sender<Result<String>>) -> io::Result<()> {
    let mut input = io::stdin().lock();
    loop {
        let mut bytes = Vec::new();
        if input.by_ref().take(LONGEST_LINE + 1).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(());
        }
        let line = if bytes.len() as u64 > LONGEST_LINE && !bytes.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            Err(anyhow!("it is longer than 1 MiB"))
        } else {
            // UTF-16 has a zero beside each letter of JSON.
            String::from_utf8(bytes).ok().filter(|it| !it.contains('\0')).context("it is not UTF-8")
        };
        if to.blocking_send(line).is_err() {
            return Ok(());
        }
    }
}

/// None for a blank line.
async fn changes_of(fleet: &Fleet, name: Option<&str>, line: &str) -> Result<Vec<Change>> {
    let line = line.trim_start_matches('\u{feff}').trim();
    let (name, spelled) = match name {
        _ if line.is_empty() => return Ok(Vec::new()),
        Some(name) if !line.starts_with('{') => (name.to_owned(), Spelled::of_line(line)?),
        None if !line.starts_with('{') => bail!("it is not a JSON object; {FORMS}"),
        _ => match serde_json::from_str(line)
            .map_err(|error| anyhow!("{}; {FORMS}", brief(&error)))?
        {
            Line { function, key: Some(key), tag: None, clear: None } => {
                let name = function.or(name.map(String::from)).context("it names no `function`")?;
                (name, Spelled::of_json(&key)?)
            }
            Line { function: None, key: None, tag: Some(tag), clear: None } => {
                return tag_changes(&Spelled::of_json(&tag)?);
            }
            Line { function: None, key: None, tag: None, clear: Some(name) } => {
                return clearing(fleet, &name);
            }
            _ => bail!(FORMS),
        },
    };
    key_changes(fleet, fleet.catalog.function(&name)?, &spelled).await
}

//! `invalidate --stdin`. It sends lines as they come, so the pipe may stay open for good.

use std::io::{self, BufRead, Read};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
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
/// A deploy may bring new functions and keys. So may a line that does not fit, unless the catalog is new.
const CATALOG_LASTS: Duration = Duration::from_secs(60);
const CATALOG_IS_NEW: Duration = Duration::from_millis(250);
const FORMS: &str = r#"write {"function": NAME, "key": [...]}, {"tag": [...]} or {"clear": NAME}"#;

/// A line, or why it is none.
type Text = Result<String, &'static str>;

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
    let (mut lines, mut number, mut bad_lines) = (Vec::new(), 0_u64, 0);
    let (mut stop, mut read_at) = (std::pin::pin!(stop_signal()?), Instant::now());
    let mut is_stopped = false;
    loop {
        tokio::select! {
            count = receiver.recv_many(&mut lines, LINES_AT_ONCE) => if count == 0 { break },
            () = &mut stop, if !is_stopped => {
                // What has been read is still sent.
                receiver.close();
                is_stopped = true;
            }
        }
        refresh(&mut fleet, &mut read_at, CATALOG_LASTS).await;
        let (mut changes, mut count) = (Vec::new(), 0);
        for line in lines.drain(..) {
            number += 1;
            let mut more = changes_of(&fleet, name, &line).await;
            let is_unknown = more.as_ref().is_err_and(anyhow::Error::is::<cache_runtime::Error>);
            if is_unknown && refresh(&mut fleet, &mut read_at, CATALOG_IS_NEW).await {
                more = changes_of(&fleet, name, &line).await;
            }
            match more {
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
    ensure!(!is_stopped, "stopped after line {number}");
    reader.join().map_err(|_| anyhow!("the reader panicked"))?.context("cannot read the input")?;
    Ok(code)
}

/// Reads the catalog again if it is older than `lasts`, and says whether it did.
async fn refresh(fleet: &mut Fleet, read_at: &mut Instant, lasts: Duration) -> bool {
    let Some(server) = fleet.server().ok().filter(|_| read_at.elapsed() > lasts) else {
        return false;
    };
    let catalog = Catalog::read(server).await.ok().filter(|it| !it.functions.is_empty());
    *read_at = Instant::now();
    catalog.map(|catalog| fleet.catalog = catalog).is_some()
}

#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}

fn read_lines(to: &mpsc::Sender<Text>) -> io::Result<()> {
    let mut input = io::stdin().lock();
    loop {
        let mut bytes = Vec::new();
        if input.by_ref().take(LONGEST_LINE + 1).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(());
        }
        let line = if bytes.len() as u64 > LONGEST_LINE && !bytes.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            Err("it is longer than 1 MiB")
        } else {
            // UTF-16 has a zero beside each letter of JSON.
            String::from_utf8(bytes).ok().filter(|it| !it.contains('\0')).ok_or("it is not UTF-8")
        };
        if to.blocking_send(line).is_err() {
            return Ok(());
        }
    }
}

/// None for a blank line.
async fn changes_of(fleet: &Fleet, name: Option<&str>, line: &Text) -> Result<Vec<Change>> {
    let line = line.as_ref().map_err(|why| anyhow!(*why))?.trim_start_matches('\u{feff}').trim();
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

//! `invalidate`, `invalidate-tag` and `clear`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use cache_runtime::admin::{Change, Effect, Sender};
use serde::Serialize;

use super::exit_code;
use crate::catalog::Function;
use crate::fleet::Fleet;
use crate::output::{Format, Report, counted, note};
use crate::spelling::Spelled;

/// Invalidations on their way.
pub struct Delivery {
    sender: Sender,
    outcome: Outcome,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    /// The keys, tags and functions that were named rightly.
    pub sent: usize,
    /// The invalidations that a server has not taken.
    pub undelivered: usize,
    /// Why the last one failed. It may have been delivered since.
    #[serde(skip)]
    failure: Option<String>,
    pub bad_lines: usize,
}

impl Delivery {
    pub async fn begin(fleet: &mut Fleet) -> Result<Self> {
        Ok(Self { sender: fleet.sender().await?, outcome: Outcome::default() })
    }

    /// Sends the changes that stand for `count` things that the user has named.
    pub async fn send(&mut self, changes: Vec<Change>, count: usize) {
        self.outcome.sent += count;
        if changes.is_empty() {
            return;
        }
        let failure = self.sender.send(changes).await.err().map(|error| error.to_string());
        if let (Some(failure), None) = (&failure, &self.outcome.failure) {
            note(format_args!("warning: {failure}; trying again"));
        }
        self.outcome.failure = failure;
    }

    /// Waits for repeats, and for a server that has failed.
    pub async fn end(self) -> Outcome {
        Outcome { undelivered: self.sender.close().await, ..self.outcome }
    }
}

impl Outcome {
    pub fn report(&self, format: Format) -> Result<ExitCode> {
        // A closed output must not pass for a delivery.
        _ = self.print(format);
        self.check().map(|()| exit_code(self.bad_lines == 0))
    }

    pub fn check(&self) -> Result<()> {
        if self.undelivered > 0 {
            let count = counted(self.undelivered, "invalidation was", "invalidations were");
            bail!(
                "{count} not delivered: {}",
                self.failure.as_deref().unwrap_or("Redis has failed")
            );
        }
        Ok(())
    }
}

impl Report for Outcome {
    fn lines(&self) -> Vec<String> {
        let sent = format!("Delivered {}.", counted(self.sent, "invalidation", "invalidations"));
        let skipped = format!("Skipped {}.", counted(self.bad_lines, "bad line", "bad lines"));
        let lines =
            [(self.undelivered == 0).then_some(sent), (self.bad_lines > 0).then_some(skipped)];
        lines.into_iter().flatten().collect()
    }
}

pub async fn key_changes(
    fleet: &Fleet,
    function: &Function,
    spelled: &Spelled,
) -> Result<Vec<Change>> {
    let change = |key| Change::Key { function: function.name().into(), key, effect: Effect::Drop };
    Ok(fleet.keys(function, spelled).await?.into_iter().map(change).collect())
}

pub fn tag_changes(spelled: &Spelled) -> Result<Vec<Change>> {
    Ok(spelled.tags()?.into_iter().map(Change::Tag).collect())
}

pub fn clearing(fleet: &Fleet, name: &str) -> Result<Vec<Change>> {
    Ok(vec![Change::Clear(fleet.catalog.function(name)?.name().into())])
}

/// If any key is wrong, none is dropped.
pub async fn keys(fleet: Fleet, name: &str, keys: &[String], format: Format) -> Result<ExitCode> {
    let (function, only) = (fleet.catalog.function(name)?, ["[]".to_owned()]);
    if keys.is_empty() && !function.latest().declared.key.is_empty() {
        bail!("give a KEY or --stdin; `clear` drops all of a function's values");
    }
    let (keys, mut changes) = (if keys.is_empty() { &only } else { keys }, Vec::new());
    for (key, number) in keys.iter().zip(1..) {
        let more = async { key_changes(&fleet, function, &Spelled::of_argument(key)?).await };
        changes.extend(more.await.with_context(|| format!("key {number}"))?);
    }
    deliver(fleet, changes, keys.len(), format).await
}

pub async fn tag(fleet: Fleet, tag: &str, format: Format) -> Result<ExitCode> {
    let changes = Spelled::of_argument(tag).and_then(|spelled| tag_changes(&spelled));
    deliver(fleet, changes.context("cannot read the tag")?, 1, format).await
}

pub async fn clear(fleet: Fleet, name: &str, format: Format) -> Result<ExitCode> {
    let changes = clearing(&fleet, name)?;
    deliver(fleet, changes, 1, format).await
}

async fn deliver(
    mut fleet: Fleet,
    changes: Vec<Change>,
    count: usize,
    format: Format,
) -> Result<ExitCode> {
    let mut delivery = Delivery::begin(&mut fleet).await?;
    delivery.send(changes, count).await;
    delivery.end().await.report(format)
}

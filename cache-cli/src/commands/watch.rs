//! `watch`. As JSON, it prints an object on each line.

use std::fmt;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use cache_runtime::admin::{Change, Effect, Notice};
use serde::Serialize;
use tokio::sync::mpsc;

use super::printable;
use super::processes::Who;
use crate::arguments::Connection;
use crate::catalog::Catalog;
use crate::fleet::Fleet;
use crate::output::{Format, Report, note};

/// More that wait for a slow reader are dropped, which is shown as a gap.
const MOST_WAITING: usize = 65_536;
/// The catalog is read again for an unknown sender, but no more often than this.
const CATALOG_LASTS: Duration = Duration::from_millis(500);

#[derive(Serialize)]
struct Event {
    time: String,
    kind: Kind,
    function: Option<Arc<str>>,
    /// Or the tag.
    key: Option<String>,
    /// Absent for a replay.
    sender: Option<Who>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Invalidate,
    Expire,
    Replace,
    Tag,
    Clear,
    Switch,
    Gap,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

pub async fn run(options: Connection, name: Option<&str>, format: Format) -> Result<ExitCode> {
    let (to, mut notices) = mpsc::channel(MOST_WAITING);
    let has_dropped = Arc::new(AtomicBool::new(false));
    let drops = has_dropped.clone();
    let listener = move |notice| {
        _ = drops.fetch_or(to.try_send((SystemTime::now(), notice)).is_err(), Relaxed);
    };
    let mut fleet = Fleet::open(options, listener).await?;
    fleet.primary.server.as_ref().map_err(Clone::clone)?;
    let only =
        name.map(|name| fleet.catalog.function(name).map(|it| it.name().to_owned())).transpose()?;
    note(format_args!("Watching the namespace `{}`.", fleet.options.namespace));

    let mut read_at = None::<Instant>;
    while let Some((time, notice)) = notices.recv().await {
        if has_dropped.swap(false, Relaxed) {
            Event::of(time, &Notice::Gap, &fleet.catalog).print(format)?;
        }
        let mut event = Event::of(time, &notice, &fleet.catalog);
        if only.as_deref().zip(event.function.as_deref()).is_some_and(|(only, own)| only != own) {
            continue;
        }
        let is_unknown = event.sender.as_ref().is_some_and(|sender| !sender.is_known());
        if is_unknown && read_at.is_none_or(|at| at.elapsed() > CATALOG_LASTS) {
            // No roll call, which would hold up the output for each process that is too old to answer.
            if let Ok(catalog) = Catalog::read_as_it_is(fleet.server()?).await {
                (event, fleet.catalog) = (Event::of(time, &notice, &catalog), catalog);
            }
            read_at = Some(Instant::now());
        }
        event.print(format)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Event {
    fn of(time: SystemTime, notice: &Notice, catalog: &Catalog) -> Self {
        let time = humantime::format_rfc3339_millis(time).to_string();
        let Notice::Change { sender, change } = notice else {
            let kind = if matches!(notice, Notice::Switch) { Kind::Switch } else { Kind::Gap };
            return Self { time, kind, function: None, key: None, sender: None };
        };
        let (kind, function, key) = match change {
            Change::Key { function, key, effect } => {
                let kind = match effect {
                    Effect::Drop => Kind::Invalidate,
                    Effect::Expire => Kind::Expire,
                    Effect::KeepOnly(_) => Kind::Replace,
                };
                (kind, Some(function), Some(key))
            }
            Change::Tag(tag) => (Kind::Tag, None, Some(tag)),
            Change::Clear(function) | Change::Overflow(function) => {
                (Kind::Clear, Some(function), None)
            }
        };
        let (key, sender) = (
            key.map(|it| printable(&it.text()).into()),
            (*sender != 0).then(|| Who::is(*sender, catalog)),
        );
        Self { time, kind, function: function.cloned(), key, sender }
    }
}

impl Report for Event {
    fn lines(&self) -> Vec<String> {
        let what = [self.function.as_deref(), self.key.as_deref()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ");
        let rest = match (&self.sender, self.kind) {
            (Some(sender), _) => format!("{what}  by {sender}"),
            (None, Kind::Switch) => "a function has been disabled or enabled".into(),
            (None, Kind::Gap) => "some invalidations may be missing here".into(),
            (None, _) => format!("{what}  sent again"),
        };
        vec![format!("{}  {:10}  {rest}", self.time, self.kind)]
    }
}

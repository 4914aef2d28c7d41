//! `disable` and `enable`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::invalidate::{Delivery, clearing};
use super::processes::TooOld;
use crate::fleet::Fleet;
use crate::output::{Format, Report, Span};

/// By then every process that hears Redis has obeyed.
const OBEYED_WITHIN: Duration = Duration::from_secs(2);

#[derive(Serialize)]
struct Switched {
    function: String,
    disabled: bool,
    disabled_for: Option<Span>,
    too_old: TooOld,
}

pub async fn disable(
    mut fleet: Fleet,
    name: &str,
    span: Option<Duration>,
    format: Format,
) -> Result<ExitCode> {
    let (clear, span) = (clearing(&fleet, name)?, span.unwrap_or(Duration::MAX));
    let mut delivery = Delivery::begin(&mut fleet).await?;
    let switched = switch(&fleet, name, span).await;
    delivery.send(clear.clone(), 1).await;
    // A process may store a value just before it hears, which must not be there when the time is up.
    tokio::time::sleep(OBEYED_WITHIN.min(span)).await;
    delivery.send(clear, 0).await;
    let outcome = delivery.end().await;
    switched.and_then(|()| outcome.check())?;
    report(&fleet, name, Some(Span(span)), format).await
}

pub async fn enable(mut fleet: Fleet, name: &str, format: Format) -> Result<ExitCode> {
    let (clear, function) =
        (clearing(&fleet, name)?, fleet.catalog.function(name)?.name().to_owned());
    let mut delivery = Delivery::begin(&mut fleet).await?;
    let mut is_off = false;
    for server in fleet.deployments().filter_map(|(_, it)| it.server.as_ref().ok()) {
        is_off |= server.switches().await?.iter().any(|(other, _)| *other == function);
    }
    // For what a process has stored that did not obey.
    delivery.send(if is_off { clear } else { Vec::new() }, 1).await;
    let switched = switch(&fleet, name, Duration::ZERO).await;
    let outcome = delivery.end().await;
    switched.and_then(|()| outcome.check())?;
    report(&fleet, name, None, format).await
}

/// Tries each server, whatever becomes of the other.
async fn switch(fleet: &Fleet, name: &str, off_for: Duration) -> Result<()> {
    let (function, mut all) = (fleet.catalog.function(name)?.name(), Ok(()));
    for (role, deployment) in fleet.deployments() {
        let switched = match &deployment.server {
            Ok(server) => server.switch(function, off_for).await,
            Err(error) => Err(error.clone()),
        };
        all = all.and(switched.with_context(|| {
            format!("the {role} did not take the switch; run this again when it can")
        }));
    }
    all
}

async fn report(
    fleet: &Fleet,
    name: &str,
    off_for: Option<Span>,
    format: Format,
) -> Result<ExitCode> {
    let (function, too_old) =
        (fleet.catalog.function(name)?.name().into(), TooOld::find(fleet).await);
    Switched { function, disabled: off_for.is_some(), disabled_for: off_for, too_old }
        .print(format)?;
    Ok(ExitCode::SUCCESS)
}

impl Report for Switched {
    fn lines(&self) -> Vec<String> {
        let function = &self.function;
        let Some(span) = self.disabled_for else {
            return vec![format!("Caching of `{function}` is on.")];
        };
        let until =
            if span.0 == Duration::MAX { "until `enable`".into() } else { format!("for {span}") };
        let old =
            self.too_old.text().map(|who| format!("Too old to obey, and still caching: {who}"));
        [format!("Caching of `{function}` is off {until}.")].into_iter().chain(old).collect()
    }
}

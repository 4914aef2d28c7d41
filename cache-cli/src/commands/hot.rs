//! `hot`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::printable;
use crate::fleet::Fleet;
use crate::output::{Format, Report, table};

#[derive(Serialize)]
struct MostCalled(Vec<Row>);

#[derive(Serialize)]
struct Row {
    function: String,
    key: String,
    /// In one `hotspot.interval`.
    calls: u64,
    /// Calls a second.
    rate: f64,
    /// Whether that is over `hotspot.threshold`.
    hot: bool,
}

#[expect(clippy::cast_precision_loss, reason = "a rate is an estimate")]
pub async fn run(fleet: &Fleet, limit: usize, format: Format) -> Result<ExitCode> {
    // Processes with other intervals have other rankings.
    let thresholds: BTreeMap<_, _> =
        fleet.catalog.authorities().iter().filter_map(|it| it.hotspot).collect();
    ensure!(
        !thresholds.is_empty(),
        "the fleet counts no calls; set `hotspot.enabled = true` in it"
    );
    let mut rows = Vec::new();
    for (interval, threshold) in thresholds {
        for (function, key, calls) in fleet.server()?.most_called(interval, limit).await? {
            let (key, rate) =
                (printable(&key.text()).into(), calls as f64 / interval.as_secs_f64());
            rows.push(Row { function, key, calls, rate, hot: calls >= threshold });
        }
    }
    rows.sort_by(|a, b| b.rate.total_cmp(&a.rate));
    rows.truncate(limit);
    MostCalled(rows).print(format)?;
    Ok(ExitCode::SUCCESS)
}

impl Report for MostCalled {
    fn lines(&self) -> Vec<String> {
        if self.0.is_empty() {
            return vec!["No calls were counted in the last `hotspot.interval`.".into()];
        }
        let row = |row: &Row| {
            [
                format!("{:.1}", row.rate),
                if row.hot { "yes" } else { "no" }.into(),
                row.function.clone(),
                row.key.clone(),
            ]
        };
        table(["CALLS/S", "HOT", "FUNCTION", "KEY"], self.0.iter().map(row))
    }
}

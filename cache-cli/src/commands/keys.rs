//! `keys`. It prints as it goes, and so holds none of them.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::Result;
use cache_runtime::admin::{Prefix, Tier};

use super::printable;
use crate::fleet::Fleet;
use crate::output::{Format, escaped, note};
use crate::scan::{Scan, literal};

pub async fn run(
    fleet: &Fleet,
    name: &str,
    (containing, limit): (Option<&str>, Option<u64>),
    format: Format,
) -> Result<ExitCode> {
    let (function, server) = (fleet.catalog.function(name)?, fleet.server()?);
    if function.latest().declared.tier == Tier::Local {
        note("This function keeps its values in the processes, so Redis has none.");
    }
    let start = format!("{}/", server.key(Prefix::Entry, function.name()));
    let rest = containing.map(|text| format!("*{}", literal(text))).unwrap_or_default();
    let pattern = format!("{}{rest}*", literal(&start));
    let masters: Vec<_> = server.masters().await.into_iter().collect::<Result<_, _>>()?;

    let (mut out, mut count) = (BufWriter::new(io::stdout()), 0);
    let mut room = limit.unwrap_or(u64::MAX);
    if format == Format::Json {
        write!(out, "[")?;
    }
    for mut master in masters {
        let mut scan = Scan::begin(&mut master, Some(&pattern)).await?;
        while room > 0
            && let Some(keys) = scan.step().await?
        {
            for key in keys.iter().take(room.try_into().unwrap_or(usize::MAX)) {
                let text = String::from_utf8_lossy(key.get(start.len()..).unwrap_or_default());
                match format {
                    Format::Table => writeln!(out, "{}", escaped(printable(&text)))?,
                    Format::Json => {
                        let separator = if count == 0 { "" } else { ",\n" };
                        write!(
                            out,
                            "{separator}{}",
                            escaped(&serde_json::to_string(printable(&text))?)
                        )?;
                    }
                }
                (count, room) = (count + 1_u64, room - 1);
            }
            out.flush()?;
        }
    }
    if format == Format::Json {
        writeln!(out, "]")?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

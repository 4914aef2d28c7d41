//! Walks a master's keys in small steps.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cache_runtime::admin::Direct;

/// Redis takes well under a millisecond for so many.
const KEYS_PER_STEP: u64 = 250;

pub struct Scan<'a> {
    pub master: &'a mut Direct,
    pattern: Option<&'a str>,
    /// `None` at the end.
    cursor: Option<u64>,
    /// About how many keys it has passed, whether they matched or not.
    pub passed: u64,
    /// How many the database had at the start.
    pub total: u64,
    progress: Progress,
}

impl<'a> Scan<'a> {
    pub async fn begin(master: &'a mut Direct, pattern: Option<&'a str>) -> Result<Self> {
        let total = redis::cmd("DBSIZE").query_async(&mut master.commands).await;
        let total = total.with_context(|| failure("DBSIZE", master))?;
        Ok(Self { master, pattern, cursor: Some(0), passed: 0, total, progress: Progress::new() })
    }

    /// The next keys that match, which may be none.
    pub async fn step(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        let matching = self.pattern.map(|pattern| ("MATCH", pattern));
        let scan =
            redis::cmd("SCAN").arg(cursor).arg(matching).arg("COUNT").arg(KEYS_PER_STEP).take();
        let reply = scan.query_async(&mut self.master.commands).await;
        let (cursor, keys): (u64, Vec<_>) = reply.with_context(|| failure("SCAN", self.master))?;
        self.cursor = Some(cursor).filter(|&cursor| cursor != 0);
        self.passed += if self.pattern.is_some() { KEYS_PER_STEP } else { keys.len() as u64 };
        self.progress.show(&self.master.address, self.passed.min(self.total), self.total);
        Ok(Some(keys))
    }

    pub fn is_complete(&self) -> bool {
        self.cursor.is_none()
    }
}

pub fn failure(command: &str, master: &Direct) -> String {
    format!("{command} failed on {}", master.address)
}

/// A pattern that matches only `text`.
pub fn literal(text: &str) -> String {
    text.chars()
        .flat_map(|it| r"\*?[]".contains(it).then_some('\\').into_iter().chain([it]))
        .collect()
}

/// A line on standard error for a scan that takes long. A terminal has it rewritten in place.
struct Progress {
    due: Instant,
    is_on_screen: bool,
}

impl Progress {
    const ERASE: &str = "\r\x1b[K";

    fn new() -> Self {
        Self { due: Instant::now() + Duration::from_secs(1), is_on_screen: false }
    }

    fn show(&mut self, address: &str, passed: u64, total: u64) {
        if Instant::now() < self.due {
            return;
        }
        let line =
            crate::output::escaped(&format!("scanned {passed} of {total} keys on {address}"));
        self.is_on_screen = io::stderr().is_terminal();
        self.due = Instant::now() + Duration::from_secs(if self.is_on_screen { 1 } else { 5 });
        if self.is_on_screen {
            eprint!("{}{line}\r", Self::ERASE);
        } else {
            crate::output::note(line);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_on_screen {
            eprint!("{}", Self::ERASE);
        }
    }
}

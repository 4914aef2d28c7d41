//! What is printed. Stored text passes through here, and never reaches a terminal as a control code.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};
use std::time::Duration;

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Table,
    Json,
}

/// The result of a command.
pub trait Report: Serialize {
    /// For people.
    fn lines(&self) -> Vec<String>;

    fn print(&self, format: Format) -> io::Result<()> {
        let lines = match format {
            Format::Table => self.lines(),
            Format::Json => vec![serde_json::to_string(self)?],
        };
        let mut out = io::stdout().lock();
        lines.iter().try_for_each(|line| writeln!(out, "{}", escaped(line)))
    }
}

/// A line on standard error.
pub fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{}", escaped(&text.to_string()));
}

/// With `\uXXXX` for each character that moves the cursor or reorders text. JSON stays JSON.
pub fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        if character.is_control() || reorders {
            _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// An error may quote an argument, and a URL may have been given in the wrong place.
pub fn without_passwords(text: &str) -> String {
    let arguments = std::env::args_os().map(|it| it.to_string_lossy().into_owned());
    arguments.fold(text.to_owned(), |text, argument| match argument.split_once("://") {
        Some((_, rest)) if rest.contains('@') || rest.contains("pass=") => {
            text.replace(rest, "...")
        }
        _ => text,
    })
}

/// Lines with each column as wide as its widest cell. Empty headings make no line.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let headings = (headings != [""; N]).then(|| headings.map(String::from));
    let rows: Vec<_> =
        headings.into_iter().chain(rows).map(|row| row.map(|it| escaped(&it))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0).min(60));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Seconds in JSON, and `null` for ever.
#[derive(Clone, Copy)]
pub struct Span(pub Duration);

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (self.0 != Duration::MAX).then_some(self.0.as_secs_f64()).serialize(to)
    }
}

impl Display for Span {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0 == Duration::MAX {
            return out.write_str("forever");
        }
        let (span, units) = match self.0.as_secs() {
            0 => (self.0, 1),
            1..10 => (Duration::new(self.0.as_secs(), self.0.subsec_millis() * 1_000_000), 2),
            seconds => (Duration::from_secs(seconds), 2),
        };
        let exact = humantime::format_duration(span).to_string();
        out.write_str(&exact.split(' ').take(units).collect::<Vec<_>>().join(" "))
    }
}

/// `1 key`, `2 keys`.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

//! Markdown tables, printed a row at a time.

pub struct Table;

impl Table {
    pub fn begin(caption: &str, headings: &[&str]) -> Self {
        println!("\n{caption}\n\n| {} |", headings.join(" | "));
        println!("|---|{}", "--:|".repeat(headings.len() - 1));
        Self
    }

    #[expect(clippy::unused_self, reason = "a row needs a table that has begun")]
    pub fn row(&self, label: &str, cells: impl IntoIterator<Item = String>) {
        println!("| {label} | {} |", cells.into_iter().collect::<Vec<_>>().join(" | "));
    }
}

/// Three significant digits, or the whole number with its thousands set apart.
pub fn figure(value: f64) -> String {
    match value.abs() {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        ..999.5 => format!("{value:.0}"),
        _ => {
            let mut digits = format!("{value:.0}");
            for place in (1..digits.len()).rev().skip(2).step_by(3) {
                digits.insert(place, ',');
            }
            digits
        }
    }
}

pub fn whole(value: f64) -> String {
    if value < 999.5 { format!("{value:.0}") } else { figure(value) }
}

/// A ratio that should reach `target`.
pub fn at_least(ratio: f64, target: f64) -> String {
    judged(format!("{}x", figure(ratio)), ratio >= target)
}

/// A ratio that should not pass `target`.
pub fn at_most(ratio: f64, target: f64) -> String {
    judged(format!("{}x", figure(ratio)), ratio <= target)
}

pub fn judged(text: String, is_met: bool) -> String {
    if is_met { text } else { format!("**{text} (missed)**") }
}

pub fn blank() -> String {
    "-".into()
}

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

pub fn times(ratio: f64) -> String {
    format!("{}x", figure(ratio))
}

pub fn blank() -> String {
    "-".into()
}

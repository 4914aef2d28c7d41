//! The README's chart: latency over time, a lane for each contender.

use std::time::Duration;

const WIDTH: f64 = 860.0;
const TOP: f64 = 66.0;
const LEFT: f64 = 232.0;
const PLOT_WIDTH: f64 = 556.0;
const LANE_HEIGHT: f64 = 58.0;
/// The height of a bar of 100 ms. One that would leave its lane is cut off.
const SCALE: f64 = 36.0;
const STYLE: &str = "text{font:12px sans-serif;fill:#57606a}.name{font-size:14px;fill:#1f2328}\
    .title{font-size:17px;font-weight:600;fill:#1f2328}.ours{fill:#0969da}.peer{fill:#bc4c00}\
    .name.ours{font-weight:600;fill:#0969da}line{stroke:#d0d7de}.tick{text-anchor:middle}";

pub struct Lane {
    pub label: String,
    pub note: String,
    pub is_ours: bool,
    /// Milliseconds, evenly spaced over the run.
    pub bars: Vec<f64>,
}

pub fn draw(lanes: &[Lane], run: Duration) -> String {
    let bottom = TOP + LANE_HEIGHT * lanes.len() as f64;
    let height = bottom + 34.0;
    let mut parts = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}">"#),
        format!(r##"<style>{STYLE}</style><rect width="100%" height="100%" rx="6" fill="#fff"/>"##),
        text("title", 20.0, 30.0, "The slowest call in each 10 ms, while a hot key expires"),
        text("", 20.0, 50.0, "10,000 calls a second in 4 processes, a ttl of 1 s, a 100 ms origin"),
    ];
    for (place, lane) in lanes.iter().enumerate() {
        parts.extend(draw_lane(lane, TOP + LANE_HEIGHT * (place + 1) as f64));
    }
    for second in 0..=run.as_secs() {
        let x = LEFT + PLOT_WIDTH * second as f64 / run.as_secs_f64();
        parts.push(text("tick", x, bottom + 20.0, &format!("{second} s")));
    }
    parts.push("</svg>\n".into());
    parts.join("\n")
}

fn draw_lane(lane: &Lane, base: f64) -> [String; 6] {
    let (right, mark) = (LEFT + PLOT_WIDTH, base - SCALE);
    let step = PLOT_WIDTH / lane.bars.len() as f64;
    let outline: Vec<_> = lane
        .bars
        .iter()
        .map(|millis| (millis / 100.0 * SCALE).min(LANE_HEIGHT - 4.0))
        .map(|height| format!("V{:.1}h{step:.4}", base - height))
        .collect();
    let (name, bars) = if lane.is_ours { ("name ours", "ours") } else { ("name", "peer") };
    [
        text(name, 20.0, base - 22.0, &lane.label),
        text("", 20.0, base - 5.0, &lane.note),
        format!(r#"<line x1="{LEFT}" x2="{right}" y1="{mark}" y2="{mark}" stroke-dasharray="3"/>"#),
        text("", right + 8.0, mark + 4.0, "100 ms"),
        text("", right + 8.0, base + 2.0, "0"),
        format!(
            r#"<path class="{bars}" d="M{LEFT} {}{}V{}z"/>"#,
            base + 1.0,
            outline.concat(),
            base + 1.0
        ),
    ]
}

fn text(class: &str, x: f64, y: f64, content: &str) -> String {
    format!(r#"<text class="{class}" x="{x:.1}" y="{y}">{content}</text>"#)
}

//! Draws the ratios that `docs/performance.md` marks in bold.

use std::fmt::Write;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");
const ROW: usize = 26;

/// Where a ratio lies, on a logarithmic axis.
fn position(ratio: f64) -> f64 {
    500.0 + 52.0 * ratio.log2()
}

/// Each marked row's label and ratio, under the name of its section.
fn rows(page: &str) -> Vec<(String, f64)> {
    let (mut section, mut rows) = ("", Vec::new());
    for line in page.lines() {
        section = line.strip_prefix("## ").or(line.strip_prefix("### ")).unwrap_or(section);
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        if let Some(ratio) =
            cells.iter().find_map(|cell| cell.strip_prefix("**")?.strip_suffix("x**"))
        {
            rows.push((format!("{section}: {}", cells[1]), ratio.parse().unwrap()));
        }
    }
    rows
}

pub fn draw() {
    let rows = rows(&std::fs::read_to_string(format!("{DOCS}/performance.md")).unwrap());
    let (bottom, mut body) = (64 + rows.len() * ROW, String::new());
    for ratio in [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0] {
        let (x, colour) = (position(ratio), if ratio == 1.0 { "#57606a" } else { "#e1e4e8" });
        let _ = writeln!(body, r#"<path d="M{x} 56V{bottom}" stroke="{colour}"/>"#);
        let _ = writeln!(body, r#"<text x="{x}" y="50" text-anchor="middle">{ratio}x</text>"#);
    }
    for (index, (label, ratio)) in rows.iter().enumerate() {
        let (y, start, end) = (74 + index * ROW, position(1.0), position(*ratio));
        let (colour, after) =
            (if *ratio < 1.0 { "#d97706" } else { "#0f766e" }, start.max(end) + 6.0);
        let _ = writeln!(body, r#"<text x="16" y="{}">{label}</text>"#, y + 4);
        let _ = writeln!(
            body,
            r#"<path d="M{start} {y}H{end:.0}" stroke="{colour}" stroke-width="16"/>"#
        );
        let _ = writeln!(body, r#"<text x="{after:.0}" y="{}">{ratio:.1}x</text>"#, y + 4);
    }
    let svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 {}" font-family="sans-serif" font-size="13" fill="#24292f">
<rect width="100%" height="100%" rx="8" fill="#fff"/>
<text x="16" y="28" font-size="16" font-weight="bold">How many times as fast as the peer</text>
{body}</svg>
"##,
        bottom + 12
    );
    std::fs::write(format!("{DOCS}/performance.svg"), svg).unwrap();
}

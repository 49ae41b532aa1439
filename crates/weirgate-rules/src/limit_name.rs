//! The names of limits. A counter's id is made from its name, so these are part of the stored format.

use weirgate::Period;

/// A limit is named for its period, so that a new number, or a new tier, keeps its counts: `1m`, `1h 30m`, `7days`.
pub(crate) fn for_period(period: Period) -> Option<String> {
    const SECOND: u128 = 1_000_000_000;
    const UNITS: [(&str, u128); 7] = [
        ("day", 86_400 * SECOND),
        ("h", 3_600 * SECOND),
        ("m", 60 * SECOND),
        ("s", SECOND),
        ("ms", 1_000_000),
        ("us", 1_000),
        ("ns", 1),
    ];
    let mut rest = match period {
        Period::Span(span) => span.as_nanos(),
        Period::Months(1) => return Some("month".into()),
        Period::Months(months) => return Some(format!("{months}months")),
        _ => return None,
    };
    let mut terms = Vec::new();
    for (unit, length) in UNITS {
        match rest / length {
            0 => {}
            count @ 2.. if unit == "day" => terms.push(format!("{count}days")),
            count => terms.push(format!("{count}{unit}")),
        }
        rest %= length;
    }
    Some(if terms.is_empty() { "0s".into() } else { terms.join(" ") })
}

//! Reads a quota as people type it.

use std::str::FromStr;
use std::time::Duration;

use humantime::DurationError;

use super::{Period, Quota};
use crate::error::ConfigError;

const FORM: &str = "write a whole number and a period, such as `100/1m` or `10 per second`";

impl FromStr for Quota {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        parse(text).map_err(|rule| ConfigError::invalid("quota", text, rule))
    }
}

fn parse(text: &str) -> Result<Quota, String> {
    let spaced = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if spaced.trim_end_matches('M').len() + 1 == spaced.len()
        && !spaced.trim_end_matches('M').ends_with(char::is_alphabetic)
    {
        return Err("`M` could be minutes or months: write `min` or `month`".into());
    }
    let lower = spaced.to_ascii_lowercase();
    let (amount, period) = ["/", " per ", " every ", " a ", " an "]
        .into_iter()
        .find_map(|separator| lower.split_once(separator))
        .ok_or(FORM)?;
    let limit = parse_amount(amount.trim()).ok_or(FORM)?;

    let period = period.trim();
    let unit = period.trim_start_matches(|c: char| c.is_ascii_digit());
    let count = match &period[..period.len() - unit.len()] {
        "" if unit.starts_with(char::is_alphabetic) => "1",
        digits => digits,
    };
    if matches!(unit.trim(), "mo" | "month" | "months") {
        let months = count.parse().map_err(|_| FORM)?;
        return Ok(Quota { period: Period::Months(months), ..Quota::per_month(limit) });
    }
    parse_span(&format!("{count}{unit}"))
        .map(|span| Quota::new(limit, span))
        .map_err(|error| format!("{error}; {FORM}"))
}

/// Reads a length of time, such as `15m` or `1h 30m`, as quotas spell it. An error names `setting`.
pub fn parse_duration(setting: &'static str, text: &str) -> Result<Duration, ConfigError> {
    parse_span(text.trim()).map_err(|error| ConfigError::invalid(setting, text, error))
}

/// Reads `1h 30m` a term at a time, since humantime panics on terms that add up to exactly 2^64 seconds.
fn parse_span(mut text: &str) -> Result<Duration, DurationError> {
    let mut span = Duration::ZERO;
    loop {
        let unit = text.trim_start_matches(|c: char| !c.is_alphabetic());
        let rest = unit.trim_start_matches(|c: char| !c.is_ascii_digit());
        let term = humantime::parse_duration(&text[..text.len() - rest.len()])?;
        span = span.checked_add(term).ok_or(DurationError::NumberOverflow)?;
        if rest.is_empty() {
            return Ok(span);
        }
        text = rest;
    }
}

/// Reads `1000`, `1_000` or `1,000`, with or without a word for requests after it.
fn parse_amount(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let noun = &text[number.len()..];
    let is_noun = matches!(noun, "" | "r" | "req" | "reqs" | "request" | "requests");
    let number = number.trim_end();
    // `1,5` is a fraction in much of the world, not fifteen.
    let in_thousands = number.split([',', '_']).skip(1).all(|group| group.len() == 3);
    let is_number = number.starts_with(|c: char| c.is_ascii_digit());
    (is_noun && is_number && in_thousands).then(|| number.replace([',', '_'], "").parse().ok())?
}

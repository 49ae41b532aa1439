//! Why rules were refused.

use std::fmt;
use std::ops::Range;

/// What is wrong with some rules, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RulesError {
    line: Option<usize>,
    message: String,
}

impl RulesError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self { line: None, message: message.to_string() }
    }

    pub(crate) fn at(text: &str, span: Range<usize>, message: impl fmt::Display) -> Self {
        let line = text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
        Self { line: Some(line), message: message.to_string() }
    }

    /// The parser's own rendering is not used, as it quotes a line that may hold a secret.
    pub(crate) fn parsing(text: &str, error: &toml::de::Error) -> Self {
        let mut message = match error.message().rsplit_once(", expected ") {
            // What comes before quotes the value.
            Some((found, wanted)) if found.starts_with("invalid type") => match wanted {
                "u64" | "usize" => "expected a whole number, with no quotes".into(),
                _ if wanted.starts_with("struct ") => "expected a table".into(),
                _ => format!("expected {wanted}"),
            },
            _ => error.message().to_owned(),
        };
        let mut names = error.message().split('`').skip(1).step_by(2);
        if let Some(unknown) = names.next().filter(|_| message.starts_with("unknown")) {
            message += &suggestion(unknown, names);
        }
        Self::at(text, error.span().unwrap_or_default(), message)
    }

    /// The line at fault, from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

/// A question that names the closest of `known`, if any is close.
pub(crate) fn suggestion<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> String {
    let scored = known.map(|name| (strsim::jaro_winkler(&unknown.to_lowercase(), name), name));
    let closest = scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0));
    closest.map(|(_, name)| format!("; did you mean `{name}`?")).unwrap_or_default()
}

impl fmt::Display for RulesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for RulesError {}

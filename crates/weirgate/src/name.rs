//! Names of enforcers and limits.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;

use crate::error::ConfigError;
use crate::task::lock;

const MAX_LENGTH: usize = 64;

/// A checked name. Each distinct one is kept for good, so verdicts copy it without a reference count.
#[derive(Clone, Copy, Eq)]
pub(crate) struct Name(&'static &'static str);

impl Name {
    pub(crate) const DEFAULT: Self = Self(&"default");
    pub(crate) const ADDRESS: Self = Self(&"address");
    pub(crate) const IN_FLIGHT: Self = Self(&"in-flight");

    pub(crate) fn new(setting: &'static str, text: &str) -> Result<Self, ConfigError> {
        static KNOWN: Mutex<BTreeMap<&str, Name>> = Mutex::new(BTreeMap::new());

        if text.is_empty() || text.len() > MAX_LENGTH || !is_printable(text) {
            let rule = format!("a name is 1 to {MAX_LENGTH} printable ASCII characters");
            return Err(ConfigError::invalid(setting, text, rule));
        }
        let mut known = lock(&KNOWN);
        if let Some(name) = known.get(text) {
            return Ok(*name);
        }
        let name = Self(Box::leak(Box::new(&*text.to_owned().leak())));
        known.insert(name.as_str(), name);
        Ok(name)
    }

    /// The name of the address's counterpart to this limit of `enforcer`.
    pub(crate) fn for_address(self, enforcer: Self) -> Self {
        let mut text = format!("address-{}", self.as_str());
        text.truncate(MAX_LENGTH);
        let name = Self::new("limit", &text).ok().filter(|_| self != enforcer);
        name.unwrap_or(Self::ADDRESS)
    }

    pub(crate) fn as_str(self) -> &'static str {
        self.0
    }
}

impl PartialEq for Name {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0) || self.0 == other.0
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Appends a name in quotes. For printable ASCII, JSON and RFC 9651 escape alike.
pub(crate) fn push_quoted(out: &mut String, name: &str) {
    out.push('"');
    for character in name.chars() {
        if matches!(character, '"' | '\\') {
            out.push('\\');
        }
        out.push(character);
    }
    out.push('"');
}

/// Whether `text` is printable ASCII, and so safe in any field.
pub(crate) fn is_printable(text: &str) -> bool {
    text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

/// Checks a header's name, and returns it in lower case.
pub(crate) fn header_name(setting: &'static str, text: &str) -> Result<Box<str>, ConfigError> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    if !(1..=256).contains(&text.len()) || !text.bytes().all(is_allowed) {
        return Err(ConfigError::invalid(
            setting,
            text,
            "a header's name is one word, such as `x-api-key`",
        ));
    }
    Ok(text.to_ascii_lowercase().into())
}

//! Fills in `${NAME}` and `${NAME:-default}` from the environment.

use crate::RulesError;
use crate::model::Text;

pub(crate) struct Expanded {
    pub(crate) text: String,
    /// Whether a default stood in for a variable.
    pub(crate) has_default: bool,
}

pub(crate) fn from_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// `value` is a part of `rules`.
pub(crate) fn expand(
    rules: &str,
    value: &Text,
    read: fn(&str) -> Option<String>,
) -> Result<Expanded, RulesError> {
    let error = |message: String| RulesError::at(rules, value.span(), message);
    let mut pieces = value.get_ref().split("${");
    let mut expanded =
        Expanded { text: pieces.next().unwrap_or_default().into(), has_default: false };
    for piece in pieces {
        let (variable, rest) =
            piece.split_once('}').ok_or_else(|| error("`${` has no `}`".into()))?;
        let (name, default) = variable.split_once(":-").unzip();
        let name = name.unwrap_or(variable);
        let found = read(name).filter(|found| !found.is_empty());
        let unset = || error(format!("the environment variable `{name}` is not set"));
        expanded.text.extend([found.as_deref().or(default).ok_or_else(unset)?, rest]);
        expanded.has_default |= found.is_none();
    }
    Ok(expanded)
}

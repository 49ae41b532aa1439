//! Takes the question out of a JSON body. All else is kept as it was written, so that no number is rounded.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::digest::Digester;

/// The string at the dotted `path`, and the scope with everything else added.
pub(super) fn split(mut json: &str, path: &str, mut scope: Digester) -> Option<(Digester, String)> {
    for step in path.split('.') {
        let inner = if let Ok(mut items) = serde_json::from_str::<Vec<&RawValue>>(json) {
            let index = step.parse::<isize>().ok()?;
            let index = if index < 0 { items.len() } else { 0 }.checked_add_signed(index)?;
            let inner = (index < items.len()).then(|| items.remove(index))?;
            scope = scope.part("[").list(items.iter().map(|item| item.get()));
            inner
        } else {
            let mut fields = serde_json::Deserializer::from_str(json);
            let mut object =
                fields.deserialize_map(Object).ok().filter(|_| fields.end().is_ok())?;
            let inner = object.remove(step)?;
            scope =
                scope.part("{").list(object.iter().flat_map(|(name, value)| [name, value.get()]));
            inner
        };
        json = inner.get();
    }
    Some((scope, serde_json::from_str(json).ok()?))
}

/// Refuses a repeated name, since parsers differ on which value counts.
struct Object;

impl<'j> Visitor<'j> for Object {
    type Value = BTreeMap<String, &'j RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'j>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let mut object = BTreeMap::new();
        while let Some((name, value)) = fields.next_entry()? {
            if object.insert(name, value).is_some() {
                return Err(A::Error::custom("a name is repeated"));
            }
        }
        Ok(object)
    }
}

//! Fields on the types of `http` 1.

use std::borrow::Cow;

use http::header::{Entry, HeaderMap, HeaderName, HeaderValue};

use super::FieldMap;
use crate::field_name;

impl FieldMap for HeaderMap {
    #[inline(always)]
    fn get(&self, name: &'static str) -> Option<&[u8]> {
        HeaderMap::get(self, field_name!(HeaderName, name)).map(HeaderValue::as_bytes)
    }

    #[inline(always)]
    fn set(&mut self, name: &'static str, value: Cow<'static, str>) {
        if let Some(value) = header_value(value) {
            // A map that is full is left as it is.
            let _ = self.try_insert(field_name!(HeaderName, name), value);
        }
    }

    #[inline(always)]
    fn add(&mut self, name: &'static str, value: Cow<'static, str>) -> bool {
        match (self.try_entry(field_name!(HeaderName, name)), header_value(value)) {
            (Ok(Entry::Vacant(entry)), Some(value)) => entry.try_insert(value).is_ok(),
            _ => false,
        }
    }
}

#[inline(always)]
fn header_value(text: Cow<'static, str>) -> Option<HeaderValue> {
    match text {
        Cow::Borrowed(text) => Some(HeaderValue::from_static(text)),
        Cow::Owned(text) => text.try_into().ok(),
    }
}

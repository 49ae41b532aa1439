//! Fields on the types of `http` 1.

use std::borrow::Cow;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::{FieldMap, LIMIT, REMAINING, RESET, RETRY_AFTER};

/// The commonest names are checked at compile time.
#[inline(always)]
fn header_name(name: &'static str) -> HeaderName {
    match name {
        LIMIT => const { HeaderName::from_static(LIMIT) },
        REMAINING => const { HeaderName::from_static(REMAINING) },
        RESET => const { HeaderName::from_static(RESET) },
        RETRY_AFTER => header::RETRY_AFTER,
        _ => HeaderName::from_static(name),
    }
}

impl FieldMap for HeaderMap {
    #[inline(always)]
    fn get(&self, name: &'static str) -> Option<&[u8]> {
        HeaderMap::get(self, header_name(name)).map(HeaderValue::as_bytes)
    }

    #[inline(always)]
    fn set(&mut self, name: &'static str, value: Cow<'static, str>) {
        let value = match value {
            Cow::Borrowed(text) => Some(HeaderValue::from_static(text)),
            Cow::Owned(text) => text.try_into().ok(),
        };
        if let Some(value) = value {
            // A map that is full is left as it is.
            let _ = self.try_insert(header_name(name), value);
        }
    }
}

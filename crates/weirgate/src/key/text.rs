//! Keys as people read and type them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::{DEFAULT_IPV6_PREFIX, Key, Kind, Value};
use crate::error::ConfigError;

impl<'a> Key<'a> {
    /// The key in the clear, with its kind, such as `text:alice` or `ip:192.0.2.1`. Distinct keys give
    /// distinct printable ASCII. Mind where it goes: a key may be a secret.
    pub fn reveal(&self) -> String {
        let number = match &self.value {
            Value::Bytes(bytes) => {
                // Stores keep this text under `plain_keys`, so these words are part of their format.
                let kind = match self.kind {
                    Kind::Header => "header",
                    Kind::Parts => "parts",
                    _ => "text",
                };
                return format!("{kind}:{}", bytes.escape_ascii());
            }
            Value::Number(high, low) => u128::from(*high) << 64 | u128::from(*low),
        };
        match self.kind {
            Kind::Ipv4 => format!("ip:{}", Ipv4Addr::from_bits(number as u32)),
            Kind::Ipv6 => format!("ip:{}{}", Ipv6Addr::from_bits(number), prefix(number)),
            Kind::NegativeInteger => format!("integer:-{number}"),
            Kind::Global => "global".into(),
            Kind::Anonymous => "anonymous".into(),
            _ => format!("integer:{number}"),
        }
    }

    /// The text of a key that was made from text or from a header's value, if it is UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        match (self.kind, &self.value) {
            (Kind::Text | Kind::Header, Value::Bytes(bytes)) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// A key as an operator types it: an address, or `ip:`, `text:`, `header:` or `integer:` and a value, or
    /// `global` or `anonymous`. `None` if it does not say which kind it is.
    ///
    /// An IPv6 address stands for its /56, unless it ends in a longer prefix length.
    pub fn typed(text: &'a str) -> Result<Option<Self>, ConfigError> {
        // The text may be a secret.
        let invalid = |rule| ConfigError::invalid("key", "(hidden)", rule);
        let address = |text: &str| match text.parse() {
            Ok(IpNet::V4(block)) if block.prefix_len() < 32 => {
                Err(invalid("each IPv4 address has a budget of its own, so name one, not a block"))
            }
            Ok(IpNet::V6(block)) if block.prefix_len() < DEFAULT_IPV6_PREFIX => Err(invalid(
                "a key is no wider than a /56; under a shorter `ipv6_prefix`, type its first address",
            )),
            Ok(block) => Ok(Some(Self::address(IpNet::addr(&block), block.prefix_len()))),
            Err(_) => Ok(text.parse::<IpAddr>().ok().map(Self::from)),
        };
        Ok(Some(match text.split_once(':') {
            Some(("ip", value)) => {
                address(value)?.ok_or_else(|| invalid("an address follows `ip:`"))?
            }
            Some(("text", value)) => value.into(),
            Some(("header", value)) => Self::header(value),
            Some(("integer", value)) => {
                value.parse::<i128>().map_err(|_| invalid("a number follows `integer:`"))?.into()
            }
            Some(("digest" | "parts", _)) => {
                return Err(invalid("a digest, or a key of several parts, cannot be typed back"));
            }
            None if text == "global" => Self::global(),
            None if text == "anonymous" => Self::anonymous(),
            _ => return address(text),
        }))
    }
}

/// What it takes to type a masked IPv6 address back without losing bits.
fn prefix(bits: u128) -> &'static str {
    match 128 - bits.trailing_zeros() as u8 {
        0..=DEFAULT_IPV6_PREFIX => "",
        length if length <= 64 => "/64",
        _ => "/128",
    }
}

//! Who is calling, when there are proxies in between.

mod networks;
mod syntax;

use std::net::IpAddr;

pub use networks::Networks;
pub(crate) use networks::is_private;
use syntax::Syntax;

use crate::error::ConfigError;
use crate::name::header_name;

/// The most entries of a header that are read.
const MAX_HOPS: usize = 32;

pub(crate) const X_FORWARDED_FOR: &str = "x-forwarded-for";

/// Which proxies to believe about the client's address, and which header they use.
///
/// Only that header is read: all its lines, from the right. An entry that is not an address ends the
/// walk, and the last address reached is the client.
///
/// ```
/// use weirgate::Proxies;
///
/// let proxies = Proxies::networks(["10.0.0.0/8"])?;
/// let header = || [&b"192.0.2.9, 203.0.113.7"[..]];
/// let client = |peer: &str| proxies.client(peer.parse().ok(), header()).unwrap().to_string();
/// assert_eq!(client("10.0.0.1"), "203.0.113.7");
/// assert_eq!(client("198.51.100.1"), "198.51.100.1");
/// # Ok::<(), weirgate::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Proxies {
    /// How many entries to walk, or `None` to walk while they are `listed`.
    hops: Option<usize>,
    listed: Networks,
    any_peer: bool,
    header: Box<str>,
    syntax: Syntax,
}

/// How a client's address was arrived at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// The peer is not a trusted proxy.
    Direct,
    /// The peer is trusted, but sent no header.
    Silent,
    Forwarded,
    /// The walk met junk, so the address is a proxy's.
    CutShort,
}

impl Proxies {
    /// Trusts the proxies at these addresses or CIDR blocks. The client is the last address that is not
    /// one of them.
    pub fn networks(
        networks: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        let proxies = Self::counting(None).and_peers(networks)?;
        if proxies.listed.is_empty() {
            return Err(ConfigError::missing(
                "trusted proxies",
                "list at least one address or CIDR block",
            ));
        }
        Ok(proxies)
    }

    /// Trusts a number of proxies, from 1 to 32, that each append one entry. A count that is too high
    /// lets callers choose their address.
    ///
    /// Like a platform header, it applies only when the peer is on a private network or a Unix socket.
    pub fn hops(count: usize) -> Result<Self, ConfigError> {
        if !(1..=MAX_HOPS).contains(&count) {
            return Err(ConfigError::invalid("hops", count, "a hop count is from 1 to 32"));
        }
        Ok(Self::counting(Some(count)))
    }

    /// Trusts a header that the platform in front always overwrites, such as `CF-Connecting-IP`,
    /// `Fly-Client-IP`, `CloudFront-Viewer-Address` or `X-Real-IP`.
    pub fn platform(header: &str) -> Result<Self, ConfigError> {
        Self::hops(1)?.header(header)
    }

    /// Reads this header rather than `X-Forwarded-For`. `Forwarded` is read as RFC 7239 says.
    pub fn header(self, name: &str) -> Result<Self, ConfigError> {
        let header = header_name("proxy header", name)?;
        let syntax = match &*header {
            "forwarded" => Syntax::Forwarded,
            "cloudfront-viewer-address" => Syntax::AlwaysPort,
            _ => Syntax::List,
        };
        Ok(Self { header, syntax, ..self })
    }

    /// Also believes peers at these addresses or CIDR blocks, such as a CDN's published ranges.
    pub fn and_peers(
        mut self,
        networks: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        self.listed.add("trusted proxy", networks)?;
        Ok(self)
    }

    /// Believes any peer. Whoever can reach the server directly can then choose their address.
    pub fn and_any_peer(self) -> Self {
        Self { any_peer: true, ..self }
    }

    /// The header that is read, in lower case.
    pub fn header_name(&self) -> &str {
        &self.header
    }

    /// The client's address, given the socket's peer (`None` on a Unix socket) and the header's lines.
    pub fn client<'a>(
        &self,
        peer: Option<IpAddr>,
        lines: impl IntoIterator<Item = &'a [u8], IntoIter: DoubleEndedIterator>,
    ) -> Option<IpAddr> {
        self.trace(peer.map(|peer| peer.to_canonical()), lines.into_iter()).0
    }

    /// `peer` must be canonical.
    pub(crate) fn trace<'a>(
        &self,
        peer: Option<IpAddr>,
        lines: impl DoubleEndedIterator<Item = &'a [u8]>,
    ) -> (Option<IpAddr>, Route) {
        let is_near = self.hops.is_some() && peer.is_none_or(is_private);
        if !(is_near || self.any_peer || peer.is_some_and(|peer| self.listed.contains(peer))) {
            return (peer, Route::Direct);
        }
        let mut reached = (peer, Route::Silent);
        let entries = lines.rev().flat_map(|line| self.syntax.entries(line));
        for entry in entries.take(self.hops.unwrap_or(MAX_HOPS)) {
            let Some(address) = entry else { return (reached.0, Route::CutShort) };
            reached = (entry, Route::Forwarded);
            if self.hops.is_none() && !self.listed.contains(address) {
                break;
            }
        }
        reached
    }

    fn counting(hops: Option<usize>) -> Self {
        Self {
            hops,
            listed: Networks::default(),
            any_peer: false,
            header: X_FORWARDED_FOR.into(),
            syntax: Syntax::List,
        }
    }
}

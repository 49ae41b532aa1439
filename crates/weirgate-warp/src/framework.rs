//! How the gate reads warp's requests.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};

use warp::Filter;
use warp::http::{HeaderMap, HeaderValue, Method, StatusCode};
use warp::path::FullPath;
use weirgate::gate::Framework;

/// What closures get of a request, since warp has no type for one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Head {
    /// The socket's peer.
    pub peer: Option<SocketAddr>,
    /// The method.
    pub method: Method,
    /// The whole path.
    pub path: FullPath,
    /// The headers.
    pub headers: HeaderMap,
}

pub(crate) fn head() -> impl Filter<Extract = (Head,), Error = Infallible> + Copy {
    let parts = warp::addr::remote().and(warp::method()).and(warp::path::full());
    parts.and(warp::header::headers_cloned()).map(|peer, method, path, headers| Head {
        peer,
        method,
        path,
        headers,
    })
}

/// Marks a gate as warp's.
#[derive(Debug)]
pub enum Warp {}

impl Framework for Warp {
    type Request<'r> = Head;
    type Status = StatusCode;

    const HIDES_UPGRADES: Option<&'static str> = Some("warp");
    const NO_PEER_ADVICE: &'static str = "serve the routes with `warp::serve` on a TCP socket, or say which proxies to trust with `trust`";

    #[inline]
    fn peer(head: &Head) -> Option<IpAddr> {
        head.peer.map(|peer| peer.ip())
    }

    #[inline]
    fn header_lines<'a>(
        head: &'a Self::Request<'_>,
        name: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        head.headers.get_all(name).into_iter().map(HeaderValue::as_bytes)
    }

    fn method<'a>(head: &'a Self::Request<'_>) -> &'a str {
        head.method.as_str()
    }

    fn path<'a>(head: &'a Self::Request<'_>) -> &'a str {
        head.path.as_str()
    }
}

//! How the gate reads rocket's requests.

use std::net::IpAddr;

use rocket::Request;
use rocket::http::Status;
use weirgate::gate::Framework;

/// Marks a gate as rocket's.
#[derive(Debug)]
pub enum Rocket {}

impl Framework for Rocket {
    type Request<'r> = Request<'r>;
    type Status = Status;

    /// Those that are not UTF-8.
    const DROPS_HEADERS: bool = true;

    #[inline]
    fn peer(request: &Request<'_>) -> Option<IpAddr> {
        request.remote().map(|peer| peer.ip())
    }

    fn header_lines<'a>(
        request: &'a Self::Request<'_>,
        name: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        request.headers().get(name).map(str::as_bytes).collect::<Vec<_>>().into_iter()
    }

    fn method<'a>(request: &'a Self::Request<'_>) -> &'a str {
        request.method().as_str()
    }

    fn path<'a>(request: &'a Self::Request<'_>) -> &'a str {
        request.uri().path().raw().as_str()
    }
}

/// Whether the request is under `base`, as the router sees it: decoded, and with no empty segments.
pub(crate) fn is_under<'a>(request: &Request<'_>, mut base: impl Iterator<Item = &'a str>) -> bool {
    let mut segments = None;
    base.all(|part| {
        segments.get_or_insert_with(|| request.uri().path().segments()).next() == Some(part)
    })
}

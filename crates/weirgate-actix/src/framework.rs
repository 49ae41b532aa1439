//! How the gate reads actix-web's requests.

use std::net::IpAddr;

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use actix_web::http::header::HeaderValue;
use weirgate::gate::{Framework, Gate};

/// Marks a gate as actix-web's.
#[derive(Debug)]
pub enum Actix {}

impl Framework for Actix {
    type Request<'r> = HttpRequest;
    type Status = StatusCode;

    #[inline]
    fn peer(request: &HttpRequest) -> Option<IpAddr> {
        request.peer_addr().map(|peer| peer.ip())
    }

    #[inline]
    fn header_lines<'a>(
        request: &'a Self::Request<'_>,
        name: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        request.headers().get_all(name).map(HeaderValue::as_bytes)
    }

    fn method<'a>(request: &'a Self::Request<'_>) -> &'a str {
        request.method().as_str()
    }

    fn path<'a>(request: &'a Self::Request<'_>) -> &'a str {
        request.path()
    }
}

/// Stops a worker from starting with counts that the other workers cannot reach.
pub(crate) fn assert_shared(gate: &Gate<Actix>) {
    let is_worker =
        |name: &str| name.starts_with("actix-rt|") || name.starts_with("actix-server worker");
    assert!(
        !(gate.is_isolated() && std::thread::current().name().is_some_and(is_worker)),
        "this `RateLimit` was built inside the app factory, so each worker would count alone: build it \
         before `HttpServer::new`, and pass a clone to `wrap`"
    );
}

//! Rate limiting for poem.
//!
//! ```
//! use poem::{EndpointExt, Route, endpoint::make_sync};
//! use weirgate_poem::{Quota, RateLimit};
//!
//! let app = Route::new().at("/", make_sync(|_| "Hello")).with(RateLimit::new(Quota::per_minute(100)));
//! ```
//!
//! Errors become responses here, so that they carry the quota too. Put `catch_error` inside the limiter.

use std::net::IpAddr;
use std::ops::Deref;

use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use poem::http::{self, HeaderValue, StatusCode};
use poem::{Body, Endpoint, FromRequest, Middleware, Request, RequestBody, Response};
use weirgate::gate::{Admission, Answer, Framework, Gate, RefusalMark};
#[doc(no_inline)]
pub use weirgate::prelude::*;

/// The middleware. It limits each client address, unless its [`Options`] say otherwise. Clones share one
/// budget.
#[derive(Clone, Debug)]
pub struct RateLimit(Gate<Poem>);

impl RateLimit {
    /// Takes a [`Quota`], to count in memory, or an [`Enforcer`].
    #[track_caller]
    pub fn new(enforcer: impl Into<Enforcer>) -> Self {
        Self(Gate::new(enforcer.into()))
    }
}

impl Options for RateLimit {
    type Framework = Poem;

    fn gate_mut(&mut self) -> &mut Gate<Poem> {
        &mut self.0
    }
}

impl<E: Endpoint> Middleware<E> for RateLimit {
    type Output = RateLimitEndpoint<E>;

    fn transform(&self, inner: E) -> Self::Output {
        RateLimitEndpoint { gate: self.0.clone(), inner }
    }
}

/// An endpoint behind a [`RateLimit`].
#[derive(Debug)]
pub struct RateLimitEndpoint<E> {
    gate: Gate<Poem>,
    inner: E,
}

impl<E: Endpoint> Endpoint for RateLimitEndpoint<E> {
    type Output = Response;

    async fn call(&self, mut request: Request) -> poem::Result<Response> {
        let mut pass = match self.gate.admit(&request).await {
            Ok(pass) => pass,
            Err(refusal) => return Ok(respond(refusal)),
        };
        if let Some(admission) = pass.admission(|| request.extensions_mut().remove()) {
            request.set_data(admission);
        }
        let mut response = self.inner.get_response(request).await;
        let is_refusal = response.data::<RefusalMark>().is_some();
        if pass.needs_settling(is_refusal) {
            Box::pin(pass.settle(response.status(), is_refusal)).await;
        }
        if let Some(permits) = pass.finish(response.headers_mut()) {
            let body = BoxBody::<bytes::Bytes, _>::from(response.take_body());
            response.set_body(body.map_err(permits.keeper()).boxed());
        }
        Ok(response)
    }
}

fn respond(refusal: Refusal) -> Response {
    let (head, body) = http::Response::<Body>::from(refusal).into_parts();
    let mut response = Response::builder().status(head.status).extension(RefusalMark).body(body);
    *response.headers_mut() = head.headers;
    response
}

/// Extracts what the limiters that a request passed have to tell: the quota, and the client's address.
///
/// ```
/// use poem::web::Data;
/// use weirgate_poem::{Enforcer, Limits};
///
/// #[poem::handler]
/// async fn log_in(limits: Limits<'_>, logins: Data<&Enforcer>, user: String) -> poem::Result<String> {
///     limits.check(logins.enforce((limits.client_key(), &user), 1).await)?;
///     Ok(format!("{:?} requests left", limits.verdict().remaining()))
/// }
/// ```
#[derive(Clone, Copy)]
pub struct Limits<'a> {
    admission: &'a Admission<Poem>,
    request: &'a Request,
}

impl Limits<'_> {
    /// Takes the result of `enforce` or `reserve`, and turns a denial into this limiter's refusal, for `?`.
    pub fn check<A: Answer>(&self, answer: A) -> poem::Result<A::Allowed> {
        self.judge(Some(self.request), answer).map_err(|refusal| {
            let mut error = poem::Error::from_response(respond(refusal));
            error.set_data(RefusalMark);
            error
        })
    }
}

impl<'a> FromRequest<'a> for Limits<'a> {
    async fn from_request(request: &'a Request, _: &mut RequestBody) -> poem::Result<Self> {
        let missing = || {
            poem::Error::from_string(Admission::<Poem>::MISSING, StatusCode::INTERNAL_SERVER_ERROR)
        };
        Ok(Self { admission: request.data().ok_or_else(missing)?, request })
    }
}

impl Deref for Limits<'_> {
    type Target = Admission<Poem>;

    fn deref(&self) -> &Admission<Poem> {
        self.admission
    }
}

/// Marks a gate as poem's.
#[derive(Debug)]
pub enum Poem {}

impl Framework for Poem {
    type Request<'r> = Request;
    type Status = StatusCode;

    const HIDES_UPGRADES: Option<&'static str> = Some("poem");

    #[inline]
    fn peer(request: &Request) -> Option<IpAddr> {
        request.remote_addr().as_socket_addr().map(|peer| peer.ip())
    }

    #[inline]
    fn header_lines<'a>(
        request: &'a Self::Request<'_>,
        name: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        request.headers().get_all(name).into_iter().map(HeaderValue::as_bytes)
    }

    fn method<'a>(request: &'a Self::Request<'_>) -> &'a str {
        request.method().as_str()
    }

    fn path<'a>(request: &'a Self::Request<'_>) -> &'a str {
        // Nesting strips the request's own, and one that a test built has no original.
        Some(request.original_uri().path())
            .filter(|path| *path != "/")
            .unwrap_or(request.uri().path())
    }
}

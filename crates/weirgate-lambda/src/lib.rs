//! Rate limiting for `lambda_http`: API Gateway v1, v2 and WebSocket, Function URLs and ALB.
//!
//! ```no_run
//! use lambda_http::{Error, Request, service_fn};
//! use weirgate_lambda::{Quota, RateLimit};
//!
//! # async fn run() -> Result<(), Error> {
//! let hello = service_fn(async |_: Request| Ok::<_, Error>("Hello"));
//! lambda_http::run(RateLimit::new(Quota::per_minute(100)).wrap(hello)).await
//! # }
//! ```
//!
//! The memory store counts in each instance of the function. For one limit across them all, give the
//! enforcer a shared store.
//!
//! To key on what an authorizer has verified:
//!
//! ```
//! use lambda_http::RequestExt;
//! use weirgate_lambda::{Options, Quota, RateLimit};
//!
//! let limit = RateLimit::new(Quota::per_minute(100)).key(|head| {
//!     let claims = &head.request_context_ref()?.authorizer()?.jwt.as_ref()?.claims;
//!     Some(claims.get("sub")?.into())
//! });
//! ```

mod service;
mod transport;

pub use service::{Finished, RateLimit, RateLimitService};
pub use transport::Lambda;
#[doc(no_inline)]
pub use weirgate::prelude::*;

/// What the limiters that a request passed have to tell its handler.
pub type Limits = weirgate_tower::Limits<Lambda>;

/// The quota and the client's address. It is an error if the request passed no limiter.
///
/// ```
/// use lambda_http::{Error, Request};
/// use weirgate_lambda::Enforcer;
///
/// async fn log_in(request: Request, logins: &Enforcer) -> Result<String, Error> {
///     let (limits, user) = (weirgate_lambda::limits(&request)?, request.body().as_ref());
///     // The wrapper turns this error back into a 429.
///     limits.check(logins.enforce((limits.client_key(), user), 1).await)?;
///     Ok(format!("{:?} requests left", limits.verdict().remaining()))
/// }
/// ```
pub fn limits(request: &lambda_http::Request) -> Result<Limits, lambda_http::Error> {
    Ok(Limits::of(request).ok_or(weirgate::gate::Admission::<Lambda>::MISSING)?)
}

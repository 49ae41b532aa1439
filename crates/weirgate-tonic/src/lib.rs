//! Rate limiting for tonic gRPC servers.
//!
//! ```
//! use tonic::transport::Server;
//! use weirgate_tonic::{Quota, RateLimit};
//!
//! let server = Server::builder().layer(RateLimit::new(Quota::per_minute(100)));
//! ```
//!
//! For one service, pass it to [`named_layer`](LayerExt::named_layer). A method's path is
//! `/package.Service/Method`, and metadata are headers:
//!
//! ```
//! use weirgate_tonic::{HEALTH, Options, Quota, RateLimit};
//!
//! let limit = RateLimit::new(Quota::per_minute(100))
//!     .key_header("x-api-key")?
//!     .route_cost("/shop.Catalog/Export", 20)?
//!     .exempt_paths([HEALTH])?;
//! # Ok::<(), weirgate_tonic::ConfigError>(())
//! ```
//!
//! A limited call ends at once with `RESOURCE_EXHAUSTED`, `RetryInfo`, `QuotaFailure` and
//! `grpc-retry-pushback-ms`. A stream is charged once, when it opens; see [`per_message`].

mod body;
mod interceptor;
mod status;
mod stream;
mod transport;

pub use interceptor::RateLimitInterceptor;
pub use status::status;
pub use stream::per_message;
#[doc(no_inline)]
pub use tonic::service::LayerExt;
pub use transport::Tonic;
#[doc(no_inline)]
pub use weirgate::prelude::*;

/// The layer. Its [`Options`] chain on it.
pub type RateLimit = weirgate_tower::RateLimitLayer<Tonic>;

/// What the limiters that a call passed have to tell its handler.
pub type Limits = weirgate_tower::Limits<Tonic>;

/// The methods of the standard health service, for [`Options::exempt_paths`].
pub const HEALTH: &str = "/grpc.health.v1.Health/{method}";

/// The quota and the client's address. The error is `INTERNAL`, for a call that passed no limiter.
///
/// ```
/// use tonic::{Request, Status};
/// use weirgate_tonic::Enforcer;
///
/// async fn log_in(request: Request<String>, logins: &Enforcer) -> Result<Option<u64>, Status> {
///     let limits = weirgate_tonic::limits(&request)?;
///     limits.check(logins.enforce((limits.client_key(), request.get_ref()), 1).await)?;
///     Ok(limits.verdict().remaining())
/// }
/// ```
pub fn limits<T>(request: &tonic::Request<T>) -> Result<Limits, tonic::Status> {
    let head = || transport::head(request.metadata().clone(), request.extensions().clone());
    Limits::find(request.extensions(), head)
        .ok_or_else(|| tonic::Status::internal(weirgate::gate::Admission::<Tonic>::MISSING))
}

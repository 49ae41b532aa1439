//! Rate limiting for any tower service that speaks `http` 1, such as one served by hyper.
//!
//! ```
//! use tower_layer::Layer;
//! use weirgate_tower::{Quota, RateLimit};
//!
//! # let service = ();
//! let service = RateLimit::new(Quota::per_minute(100)).layer(service);
//! ```
//!
//! Put the peer's [`SocketAddr`](std::net::SocketAddr) in each request's extensions, or all callers share
//! one budget. For axum, tonic or Lambda, use their own adapters, which know where to find it.

mod future;
mod layer;
mod limits;
mod plain;
mod transport;
mod upgrade;

pub use future::ResponseFuture;
pub use layer::{RateLimitLayer, RateLimitService};
pub use limits::Limits;
pub use plain::{Http, ResponseBody};
pub use transport::{Respond, Transport, header_lines};
#[doc(no_inline)]
pub use weirgate::prelude::*;

/// The layer for a plain `http` service. Its [`Options`] chain on it.
pub type RateLimit = RateLimitLayer<Http>;

/// What the limiters that a request passed have to tell its handler.
pub fn limits<B>(request: &http::Request<B>) -> Option<Limits<Http>> {
    Limits::of(request)
}

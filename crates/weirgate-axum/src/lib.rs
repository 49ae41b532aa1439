//! Rate limiting for axum.
//!
//! ```no_run
//! use axum::{Router, routing::get};
//! use weirgate_axum::{Quota, RateLimit};
//!
//! # async fn run(listener: tokio::net::TcpListener) -> std::io::Result<()> {
//! let app = Router::new().route("/", get(async || "Hello")).layer(RateLimit::new(Quota::per_minute(100)));
//! weirgate_axum::serve(listener, app).await
//! # }
//! ```
//!
//! Put it on a router or on one route. Inside an auth layer it counts signed-in callers only; outside,
//! everyone. Keep a CORS layer outside it, so that preflights are free and refusals can be read.

mod extract;
mod transport;

use std::net::SocketAddr;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::extract::connect_info::IntoMakeServiceWithConnectInfo;
use axum::middleware::AddExtension;
use axum::serve::Serve;
pub use extract::{Limits, Refused};
use tokio::net::TcpListener;
pub use transport::Axum;
#[doc(no_inline)]
pub use weirgate::prelude::*;

/// The layer. Its [`Options`] chain on it.
pub type RateLimit = weirgate_tower::RateLimitLayer<Axum>;

type WithPeers = IntoMakeServiceWithConnectInfo<Router, SocketAddr>;

/// [`axum::serve()`], with each caller's address supplied. Without it, all callers share one budget.
pub fn serve(
    listener: TcpListener,
    app: Router,
) -> Serve<TcpListener, WithPeers, AddExtension<Router, ConnectInfo<SocketAddr>>> {
    axum::serve(listener, app.into_make_service_with_connect_info())
}

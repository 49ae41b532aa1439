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

use std::fmt::Debug;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::extract::connect_info::IntoMakeServiceWithConnectInfo;
use axum::middleware::AddExtension;
use axum::serve::{Listener, ListenerExt, Serve, TapIo};
pub use extract::{Limits, Refused};
pub use transport::Axum;
#[doc(no_inline)]
pub use weirgate::prelude::*;

/// The layer. Its [`Options`] chain on it.
pub type RateLimit = weirgate_tower::RateLimitLayer<Axum>;

/// What [`serve`] returns: await it, or add `with_graceful_shutdown` first.
pub type Server<L> = Serve<
    TapIo<L, fn(&mut <L as Listener>::Io)>,
    IntoMakeServiceWithConnectInfo<Router, <L as Listener>::Addr>,
    AddExtension<Router, ConnectInfo<<L as Listener>::Addr>>,
>;

/// [`axum::serve()`], with each caller's address supplied. Without it, all callers share one budget.
///
/// It takes any listener, such as one for TLS or a Unix socket, and supplies its address type as
/// [`ConnectInfo`]. If that is not a `SocketAddr`, read it with [`Options::peer`], or name the proxy in front
/// with [`Options::trust`].
pub fn serve<L: Listener<Addr: Clone + Debug + Sync + 'static>>(
    listener: L,
    app: Router,
) -> Server<L> {
    // axum supplies the address of a tapped listener, whatever its type.
    axum::serve(
        listener.tap_io((|_| {}) as fn(&mut L::Io)),
        app.into_make_service_with_connect_info(),
    )
}

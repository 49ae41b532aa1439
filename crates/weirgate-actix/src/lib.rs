//! Rate limiting for actix-web.
//!
//! ```no_run
//! use actix_web::{App, HttpServer, web};
//! use weirgate_actix::{Quota, RateLimit};
//!
//! # async fn run() -> std::io::Result<()> {
//! let limit = RateLimit::new(Quota::per_minute(100));
//! HttpServer::new(move || App::new().wrap(limit.clone()).route("/", web::to(async || "Hello")))
//!     .bind("127.0.0.1:3000")?
//!     .run()
//!     .await
//! # }
//! ```
//!
//! Build the limiter *outside* the app factory. Inside, each worker would have a budget of its own, so a
//! server that is set up that way does not start.

mod extract;
mod framework;
mod guard;
mod middleware;
mod response;

pub use extract::Limits;
pub use framework::Actix;
pub use guard::{Guard, GuardService, Limit};
pub use middleware::{RateLimit, RateLimitService, ResponseFuture};
pub use response::{LimitedBody, Refused};
#[doc(no_inline)]
pub use weirgate::prelude::*;

//! Rate limiting for warp.
//!
//! ```
//! use warp::Filter;
//! use weirgate_warp::{Quota, RateLimit};
//!
//! let routes = RateLimit::new(Quota::per_minute(100)).wrap(warp::path::end().map(|| "Hello"));
//! ```
//!
//! A wrapped filter answers every request that reaches it, so nothing falls through `or` to be charged
//! again or to dodge a refusal. Choose the route outside the wrapper, and `recover` inside it:
//!
//! ```
//! # use warp::Filter;
//! # use weirgate_warp::{Quota, RateLimit};
//! # let (log_in, others) = (warp::any().map(|| "in"), warp::any().map(|| "other"));
//! let logins = RateLimit::new(Quota::per_minute(5));
//! let routes = warp::path!("login").and(warp::post()).and(logins.wrap(log_in)).or(others);
//! ```

mod framework;
mod limits;
mod wrap;

pub use framework::{Head, Warp};
pub use limits::{Limits, Refused, limits};
#[doc(no_inline)]
pub use weirgate::prelude::*;
pub use wrap::RateLimit;

//! Rate limiting for Cloudflare Workers.
//!
//! ```no_run
//! use weirgate_cloudflare::{DurableStore, Enforcer, Quota, RateLimit};
//! use worker::{Env, Request, Response};
//!
//! async fn fetch(request: Request, env: Env) -> Result<Response, Box<dyn std::error::Error>> {
//!     let store = DurableStore::new(env.durable_object("LIMITS")?);
//!     let limit = RateLimit::new(Enforcer::builder("api").quota(Quota::per_minute(100)).store(store).build()?);
//!     Ok(limit.run(request, async |_request, _limits| Response::ok("Hello")).await?)
//! }
//! ```
//!
//! Build the limiter once and keep it in a static, as `example-worker` does: [`KvStore`] and the fail policy
//! count in the isolate's memory.
//!
//! | Store | Accuracy | Strategies |
//! |---|---|---|
//! | [`DurableStore`] | Exact | All |
//! | [`KvStore`] | Approximate | One aligned window |
//! | [`BindingStore`] | Approximate, in each location | The binding's own |

mod binding;
mod durable;
mod fetch;
mod kv;
mod object;

pub use binding::{Binding, BindingStore};
pub use durable::{DurableStore, Objects};
pub use fetch::{Halt, Head, Limits, RateLimit, Workers};
pub use kv::{Kv, KvStore};
pub use object::RateLimitObject;
#[doc(no_inline)]
pub use weirgate::prelude::*;
use weirgate::store::{StoreError, StoreErrorKind};

/// JavaScript's errors cannot leave their thread, so only the text is kept.
fn unavailable(backend: &'static str, cause: impl std::fmt::Display) -> StoreError {
    StoreError::new(backend, StoreErrorKind::Unavailable, cause.to_string())
}

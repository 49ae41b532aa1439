//! Rate limiting for rocket.
//!
//! ```
//! use weirgate_rocket::{Quota, RateLimit};
//!
//! let app = rocket::build().attach(RateLimit::new(Quota::per_minute(100)));
//! ```
//!
//! That limits the whole app. [`RateLimit::under`] limits one mount, and [`Limit`] the routes that name
//! it. There is no catcher to write; one of your own for the refusal's status wins, keeps the quota fields,
//! and can read the [`refusal`].

mod fairing;
mod framework;
mod guard;
mod response;
mod state;

pub use fairing::RateLimit;
pub use framework::Rocket;
pub use guard::{Guard, Limit, Limits};
pub use response::Refused;
pub use state::refusal;
#[doc(no_inline)]
pub use weirgate::prelude::*;

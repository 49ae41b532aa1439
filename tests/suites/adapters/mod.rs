//! Each adapter joins the suite, and has tests for its framework's own traps.

mod actix;
pub(crate) mod axum;
mod lambda;
mod poem;
mod rocket;
mod tonic;
mod tower;
mod upgrades;
mod warp;

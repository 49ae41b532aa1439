//! Clients and servers for tests. Everything stays on loopback.

mod client;
mod hello;
mod process;
#[cfg(feature = "servers")]
pub mod redis;

pub use client::{Call, Reply, get, post};
pub use hello::check_hello;
pub use process::{Process, eventually, free_address, until_listening};

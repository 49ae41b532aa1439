//! Every adapter and every remote store, over real sockets.

mod adapters;
mod contract;
#[cfg(feature = "servers")]
mod proxies;
#[cfg(feature = "servers")]
mod stores;

//! The core's promises. Those that every store must keep are in `weirgate-testkit`.

mod addresses;
mod configuration;
mod fields;
mod gate;
mod keys;
mod lookup;
mod memory;
mod outages;
mod properties;
mod reference;
mod reporting;
mod support;
mod waiting;

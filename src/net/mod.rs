//! How the host reaches the network: names and addresses, its proxy, and whom it trusts.
#![forbid(unsafe_code)]

pub mod address;
pub mod corporate;
pub mod dial;
mod host;
pub mod marked;
pub mod proxy;
pub mod resolver;
pub mod trust;

pub use host::{Host, HostRule, PUBLIC_ONLY};

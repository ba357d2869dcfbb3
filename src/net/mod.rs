//! How the host reaches the network: names and addresses, its proxy, and whom it trusts.

pub mod address;
mod host;

pub use host::{Host, HostRule, PUBLIC_ONLY};

//! Boxes with `host_system`. Each [`crate::support::World`] in here makes that kind, and fails if Podman is run.
#![allow(clippy::duplicate_mod, reason = "the gates are tested on both kinds of box from one source")]

mod boxes;
mod overlay;
mod programs;
mod walls;

#[path = "../git_gate.rs"]
mod git_gate;
#[path = "../isolation.rs"]
mod isolation;
#[path = "../network.rs"]
mod network;
#[path = "../review.rs"]
mod review;
#[path = "../secrets.rs"]
mod secrets;
#[path = "../signing.rs"]
mod signing;

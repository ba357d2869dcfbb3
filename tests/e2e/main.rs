//! End-to-end tests: the real binary on real rootless Podman. See docs/testing.md.

mod asking;
mod boxes;
mod commits;
mod crashes;
mod devcontainers;
mod entering;
mod environment;
mod features;
mod git_gate;
mod isolation;
mod key_custody;
mod keys;
mod migrating;
mod network;
mod network_rules;
mod opting_in;
mod ports_and_links;
mod projects;
mod review;
mod secrets;
mod signing;
mod snapshots;
mod support;
mod templates;
mod terminals;
mod wayland;

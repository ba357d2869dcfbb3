//! End-to-end tests: the real binary on real rootless Podman. See docs/testing.md.

mod boxes;
mod entering;
mod environment;
mod isolation;
mod support;
mod terminals;

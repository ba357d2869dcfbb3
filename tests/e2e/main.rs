//! End-to-end tests: the real binary on real rootless Podman. See docs/testing.md.

mod support;

//! Where boxes run.

pub mod podman;

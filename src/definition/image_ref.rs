//! The name of an image in a registry or in Podman's store.

use std::fmt;

use serde::Serialize;

use crate::error::{Error, Result};
use crate::host::yaml;

/// Any repository may start from an image that has a tag here.
pub const BASE_REPOSITORY: &str = "localhost/litterbox-base";

const MAX_REFERENCE_LEN: usize = 512;
/// Prefixes that make Podman read host files or run a daemon's images instead.
const TRANSPORTS: [&str; 10] = [
    "containers-storage",
    "dir",
    "docker-archive",
    "docker-daemon",
    "oci",
    "oci-archive",
    "ostree",
    "sif",
    "tarball",
    "atomic",
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ImageRef(String);

yaml::checked_scalar!(ImageRef, check);

fn check(text: &str) -> Result<ImageRef> {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.len() <= MAX_REFERENCE_LEN
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
        && !text.ends_with([':', '/', '@'])
        && ["..", "//", ":/"].iter().all(|odd| !text.contains(odd));
    if !is_plain || text.split_once(':').is_some_and(|(prefix, _)| TRANSPORTS.contains(&prefix)) {
        return Err(Error::new(format!("'{}' is not an image name", crate::text::line(text, MAX_REFERENCE_LEN)))
            .hint("write one such as docker.io/library/debian:stable"));
    }
    Ok(ImageRef(text.to_owned()))
}

impl ImageRef {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Podman's name for images that were built or imported here.
    pub fn is_local(&self) -> bool {
        self.0.starts_with("localhost/")
    }

    pub fn is_base(&self) -> bool {
        self.0.split(':').next() == Some(BASE_REPOSITORY)
    }

    /// With its registry, which is Docker's if it names none.
    pub fn in_full(&self) -> String {
        match self.0.split_once('/') {
            Some((registry, _)) if registry.contains(['.', ':']) || self.is_local() => self.0.clone(),
            Some(_) => format!("docker.io/{self}"),
            None => format!("docker.io/library/{self}"),
        }
    }

    /// The id of a repository's request for the user's own copy, or for a pull with the user's login.
    pub fn request(&self) -> String {
        format!("image:{self}")
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_registry_names_pass() {
        for good in ["debian", "localhost:5000/a/b:1.2", "a@sha256:00ff"] {
            assert!(check(good).is_ok(), "{good}");
        }
        for bad in ["", "-v", "a b", "dir:/etc", "oci-archive:x.tar", "docker://a", "a/../../info", "a?b"] {
            assert!(check(bad).is_err(), "{bad}");
        }
    }
}

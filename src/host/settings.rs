//! The user's settings, which hold for all boxes. None of them can skip a gate.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::detach_key::DetachKey;
use super::paths::Paths;
use super::{file, yaml};
use crate::error::{Error, Result};

const VERSION: u32 = 1;
const MAX_FILE_BYTES: usize = 64 << 10;
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_LOCK_AFTER: Duration = Duration::from_secs(4 * 60 * 60);

#[derive(Debug, PartialEq)]
pub struct Settings {
    /// How long a request waits before silence denies it.
    pub approval_timeout: Duration,
    /// How long a key stays unlocked after its last use.
    pub lock_after: Duration,
    pub lock_with_screen: bool,
    pub pinentry: Option<PathBuf>,
    /// The host's resolver answers with addresses that its own proxy stands behind.
    pub fake_ip_dns: bool,
    pub detach_key: Option<DetachKey>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    #[serde(rename = "version")]
    _version: u32,
    approval_timeout: Option<String>,
    lock_after: Option<String>,
    lock_with_screen: bool,
    pinentry: Option<PathBuf>,
    fake_ip_dns: bool,
    detach_key: Option<String>,
    /// Read with each definition.
    #[serde(rename = "defaults")]
    _defaults: IgnoredAny,
}

/// The parts of the file that `T` knows, if there is a file.
pub fn read<T: DeserializeOwned>(paths: &Paths) -> Result<Option<T>> {
    let text = file::read_text(&path(paths), MAX_FILE_BYTES)?;
    let parsed = text.map(|text| yaml::parse(&text, &path(paths), VERSION)).transpose();
    parsed.map_err(|error| error.or_hint("correct or remove that file"))
}

fn path(paths: &Paths) -> PathBuf {
    paths.config.join("config.yaml")
}

impl Settings {
    pub fn load(paths: &Paths) -> Result<Self> {
        let path = path(paths);
        let written = read::<Written>(paths)?.unwrap_or_default();
        let time = |key: &str, text: &str, most: Duration, fix: &str| {
            let time = humantime::parse_duration(text).ok().filter(|time| (MIN_TIMEOUT..=most).contains(time));
            time.ok_or_else(|| Error::new(format!("{}: {key} cannot be '{text}'", path.display())).hint(fix))
        };
        let approval_timeout = match written.approval_timeout {
            None => MAX_TIMEOUT,
            Some(text) => time("approval_timeout", &text, MAX_TIMEOUT, "give 1s to 60s")?,
        };
        let lock_after = match written.lock_after.as_deref() {
            None => DEFAULT_LOCK_AFTER,
            Some("never") => Duration::MAX,
            Some(text) => time("lock_after", text, Duration::MAX, "give a time such as 30m or 8h, or `never`")?,
        };
        let detach_key =
            written.detach_key.map(|key| key.parse()).transpose().map_err(|it: Error| it.within(path.display()))?;
        let Written { lock_with_screen, fake_ip_dns, pinentry, .. } = written;
        let pinentry = pinentry.map(|program| paths.expand(&program));
        Ok(Self { approval_timeout, lock_after, lock_with_screen, pinentry, fake_ip_dns, detach_key })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_can_shorten_the_wait_and_nothing_unknown_passes() {
        let dir = tempfile::tempdir().unwrap();
        let paths = Paths::beneath(dir.path());
        assert_eq!(Settings::load(&paths).unwrap().approval_timeout, Duration::from_secs(60));
        let load = |text: &str| {
            file::write_atomic(&paths.config.join("config.yaml"), text.as_bytes(), file::PRIVATE).unwrap();
            Settings::load(&paths)
        };
        assert_eq!(load("version: 1\napproval_timeout: 5s").unwrap().approval_timeout, Duration::from_secs(5));
        assert!(load("version: 1\napproval_timeout: 2m").unwrap_err().cause.contains("'2m'"));
        assert!(load("version: 1\nask: false").unwrap_err().cause.contains("config.yaml:2"));
        assert!(load("version: 2").unwrap_err().cause.contains("version 2"));
    }
}

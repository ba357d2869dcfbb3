//! `quarantine:`, `quarantine_exempt:` and `network.registries`.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use url::Url;

use crate::error::Error;
use crate::host::yaml;
use crate::net::Host;
use crate::text;

/// What `init` gives a new box.
pub const USUAL: &str = "3d";
/// That a followed file, or a box's package managers, may name.
pub const MAX_REGISTRIES: usize = 64;
const MAX_URL_BYTES: usize = 500;
const MAX_NAME_BYTES: usize = 300;

/// How old a version must be to pass without a prompt. `None` is `off`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub Option<Duration>);

yaml::checked_scalar!(Time, |text| match text {
    "off" => Ok(Time(None)),
    _ => text.parse().map(|super::Span(time)| Time(Some(time))).map_err(|_| {
        Error::new(format!("'{}' is not a time between 1s and a year", text::line(text, 80)))
            .hint("write one such as 3d or 12h, or `off`")
    }),
});

/// A package's name, or the start of names and `*`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Exempt(pub String);

yaml::checked_scalar!(Exempt, |name| {
    let start = name.strip_suffix('*').unwrap_or(name);
    match (1..=MAX_NAME_BYTES).contains(&start.len()) && start.bytes().all(|it| it.is_ascii_graphic() && it != b'*') {
        true => Ok(Exempt(name.to_owned())),
        false => Err(Error::new(format!("'{}' is not a package's name", text::line(name, MAX_NAME_BYTES)))
            .hint("write one such as left-pad or \"@acme/*\"")),
    }
});

impl Exempt {
    pub fn covers(&self, kind: Kind, name: &str) -> bool {
        let (own, name) = (kind.canonical(&self.0), kind.canonical(name));
        own.strip_suffix('*').map_or(own == name, |start| name.starts_with(start))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// For npm, pnpm and Yarn
    Npm,
    /// A simple index, for pip and uv
    Pypi,
    /// A sparse index
    Cargo,
    /// A module proxy
    Go,
}

impl Kind {
    /// One spelling for all that a registry takes for the same name.
    pub fn canonical(self, name: &str) -> String {
        match self {
            Self::Npm | Self::Go => name.to_owned(),
            Self::Cargo => name.to_ascii_lowercase().replace('_', "-"),
            Self::Pypi => {
                let mut letters = Vec::from_iter(name.to_ascii_lowercase().replace(['_', '.'], "-").chars());
                letters.dedup_by(|next, last| *next == '-' && *last == '-');
                String::from_iter(letters)
            }
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::word_for(self))
    }
}

/// Its path ends with a slash.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub Url);

// No error quotes the text, which may hold a password.
yaml::checked_scalar!(Address, |text| {
    let url = Url::parse(text.strip_prefix("sparse+").unwrap_or(text)).ok();
    let url = url.filter(|url| ["http", "https"].contains(&url.scheme()) && url.as_str().len() <= MAX_URL_BYTES);
    let host = url.as_ref().and_then(|url| Host::parse(url.host_str()?).filter(|_| url.port() != Some(0)));
    let Some((mut url, host)) = url.zip(host) else {
        return Err(Error::new("that is not the URL of a registry").hint("write one such as https://npm.example.com"));
    };
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err(Error::new("the URL of a registry has no login and no `?`")
            .hint("leave that part out; tokens pass as they are"));
    }
    if host.is_loopback() {
        return Err(Error::new("a connection to localhost does not pass the gate").hint("name the registry behind it"));
    }
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    Ok(Address(url))
});

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.collect_str(self)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "the keys `kind` and `url`")]
pub struct Registry {
    pub kind: Kind,
    pub url: Address,
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_exempt_in_each_spelling_that_its_registry_takes() {
        let covers = |exempt: &str, kind, name| exempt.parse::<Exempt>().unwrap().covers(kind, name);
        assert!(covers("@acme/*", Kind::Npm, "@acme/a") && !covers("@acme/*", Kind::Npm, "@acme-evil/a"));
        assert!(covers("Acme_*", Kind::Pypi, "acme.-tools") && !covers("acme_*", Kind::Pypi, "acmetools"));
        assert!(!covers("left_pad", Kind::Npm, "left-pad") && "*".parse::<Exempt>().is_err());
    }

    #[test]
    fn an_address_has_one_spelling_and_no_password() {
        assert_eq!("sparse+https://A.test:443/i//".parse::<Address>().unwrap().to_string(), "https://a.test/i");
        for bad in ["https://u:hunter2@a.test", "https://a.test/?hunter2", "a.test", "http://localhost:4873"] {
            assert!(!bad.parse::<Address>().unwrap_err().to_string().contains("hunter2"));
        }
    }
}

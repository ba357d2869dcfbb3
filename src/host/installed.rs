//! A package that came into a box, as its log spells it.

use std::fmt;

use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Package {
    pub kind: String,
    pub name: String,
    pub version: String,
    pub host: String,
}

impl Package {
    pub fn parse(message: &str) -> Option<Self> {
        let [kind, name, version, "from", host] = Vec::from_iter(message.split(' '))[..] else { return None };
        Some(Self { kind: kind.into(), name: name.into(), version: version.into(), host: host.into() })
    }
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} from {}", self.kind, self.name, self.version, self.host)
    }
}

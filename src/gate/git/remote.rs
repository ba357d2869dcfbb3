//! The repository that a request is really about, with every alias resolved.
//!
//! Reads hostile input: user, host and port come from the box.

use std::fmt;

use super::Stop;
use super::command::RepositoryPath;
use crate::error::Error;
use crate::gate::known_hosts;
use crate::host::paths::Paths;
use crate::host::ssh_config::Options;
use crate::net::Host;
use crate::protocol::{GitRequest, key_name_of};
use crate::text;

const MAX_USER_LEN: usize = 40;

#[derive(Debug, Clone)]
pub struct Remote {
    pub user: String,
    pub host: Host,
    pub port: u16,
    pub path: RepositoryPath,
    /// The name under which known_hosts has the server.
    pub known_as: String,
    /// Names of keys to try first.
    pub preferred_keys: Vec<String>,
}

fn invalid(what: &str, value: &str) -> Error {
    Error::new(format!("\"{}\" is not a valid {what}", text::line(value, 80))).hint("check the remote's URL")
}

fn is_user_name(user: &str) -> bool {
    (1..=MAX_USER_LEN).contains(&user.len())
        && user.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-+".contains(&it))
}

impl Remote {
    pub fn resolve(paths: &Paths, request: &GitRequest, path: RepositoryPath) -> Result<Self, Stop> {
        let alias =
            Host::parse(&request.host).ok_or_else(|| Stop::Invalid(invalid("host name", &request.host)))?.to_string();
        if let Some(user) = request.user.as_ref().filter(|user| !is_user_name(user)) {
            return Err(Stop::Invalid(invalid("user name", user)));
        }
        let config = Options::of(paths, &alias);
        if config.get("proxyjump").or(config.get("proxycommand")).is_some() {
            return Err(Stop::Fallback(format!("the git gate does not serve {alias}")));
        }
        let name = config.get("hostname").map_or(alias.clone(), |name| name.replace("%h", &alias));
        let host = Host::parse(&name).ok_or_else(|| invalid("HostName", &name))?;
        let port = request.port.or_else(|| config.get("port")?.parse().ok()).unwrap_or(22);
        let own_name = || std::env::var("USER").or_else(|_| std::env::var("LOGNAME")).unwrap_or_default();
        let user = request.user.as_deref().or(config.get("user")).map_or_else(own_name, str::to_owned);
        if !is_user_name(&user) {
            return Err(invalid("user name", &user).into());
        }
        let identities = config.all("identityfile").iter().map(|file| key_name_of(file));
        let known_as = config.get("hostkeyalias").map_or_else(|| known_hosts::name_of(&host, port), str::to_lowercase);
        let preferred_keys = request.preferred_keys.iter().cloned().chain(identities).collect();
        Ok(Self { user, host, port, path, known_as, preferred_keys })
    }

    pub fn is_same_account(&self, other: &Self) -> bool {
        (&self.user, &self.host, self.port) == (&other.user, &other.host, other.port)
    }

    pub fn server(&self) -> String {
        if self.port == 22 { self.host.to_string() } else { self.host.with_port(self.port) }
    }

    /// Unlike the short form, this tells `/srv/a` from `srv/a`, and one account from another.
    pub fn exact(&self) -> String {
        format!("{} as {} on {}", one_word(self.path.as_str()), self.user, self.server())
    }
}

/// So that a path cannot pass for the rest of our sentence.
fn one_word(path: &str) -> String {
    path.replace(' ', "%20")
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.server(), one_word(self.path.short()))
    }
}

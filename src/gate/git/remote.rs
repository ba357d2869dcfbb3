//! The repository that a request is really about, with every alias resolved.
//!
//! Reads hostile input: user, host and port come from the box.

use std::fmt;

use ssh_key::Certificate;

use super::Stop;
use super::command::RepositoryPath;
use crate::error::{Error, Result};
use crate::gate::known_hosts;
use crate::host::paths::Paths;
use crate::host::ssh_config::{self, Options};
use crate::net::Host;
use crate::protocol::{GitRequest, key_name_of};
use crate::text;

/// Gerrit's can be e-mail addresses.
const MAX_USER_LEN: usize = 128;
const MAX_JUMPS: u32 = 4;

/// A user at a server.
#[derive(Debug, Clone)]
pub struct Account {
    pub user: String,
    pub host: Host,
    /// Whether a `HostName` of the user's names it, and so no word of the box's.
    pub is_host_configured: bool,
    pub port: u16,
    /// The name under which known_hosts has the server.
    pub known_as: String,
    /// Names of keys to try first.
    pub preferred_keys: Vec<String>,
    /// Those of `CertificateFile` lines. Each counts only with the key that it certifies.
    pub certificates: Vec<Certificate>,
    pub way: Way,
}

#[derive(Debug, Clone)]
pub enum Way {
    Direct,
    /// `by_ssh` are the arguments with which the user's ssh logs in to the last jump host.
    Jump {
        last: Box<Account>,
        by_ssh: Vec<String>,
    },
    Command(String),
}

#[derive(Debug, Clone)]
pub struct Remote {
    account: Account,
    pub path: RepositoryPath,
}

impl std::ops::Deref for Remote {
    type Target = Account;

    fn deref(&self) -> &Account {
        &self.account
    }
}

fn invalid(what: &str, value: &str) -> Error {
    Error::new(format!("\"{}\" is not a valid {what}", text::line(value, 80))).hint("check the remote's URL")
}

/// Such a name is also one plain word to a shell, and no option.
fn is_user_name(user: &str) -> bool {
    (1..=MAX_USER_LEN).contains(&user.len())
        && !user.starts_with('-')
        && user.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-+@".contains(&it))
}

impl Account {
    /// `jumps` takes the place of the config's own `ProxyJump`.
    fn resolve(
        paths: &Paths,
        (user, alias, port): (Option<&str>, &str, Option<u16>),
        jumps: Option<&str>,
        depth: u32,
    ) -> Result<Self> {
        let config = Options::of(paths, alias);
        let name = config.get("hostname").map_or(alias.to_owned(), |name| name.replace("%h", alias));
        let host = Host::parse(&name).ok_or_else(|| invalid("HostName", &name))?;
        let port = port.or_else(|| config.get("port")?.parse().ok()).unwrap_or(22);
        let own_name = || std::env::var("USER").or_else(|_| std::env::var("LOGNAME")).unwrap_or_default();
        let user = user.or(config.get("user")).map_or_else(own_name, str::to_owned);
        if !is_user_name(&user) {
            return Err(invalid("user name", &user));
        }
        let tokens =
            [("%h", host.to_string()), ("%n", alias.to_owned()), ("%p", port.to_string()), ("%r", user.clone())];
        let filled = |text: &str| {
            let parts = text
                .split("%%")
                .map(|part| tokens.iter().fold(part.to_owned(), |it, (token, value)| it.replace(token, value)));
            parts.collect::<Vec<_>>().join("%")
        };
        let way = match (jumps.or(config.get("proxyjump")), config.get("proxycommand")) {
            (Some(jumps), _) => Way::through(paths, &filled(jumps), depth)?,
            (None, Some(line)) => Way::Command(filled(line)),
            (None, None) => Way::Direct,
        };
        let beside_keys = config.all("identityfile").iter().map(|file| format!("{file}-cert.pub"));
        let files = config.all("certificatefile").iter().cloned().chain(beside_keys);
        let lines = ssh_config::read_all(files.map(|file| paths.expand(filled(&file.replace("%d", "~")).as_ref())));
        Ok(Self {
            known_as: config.get("hostkeyalias").map_or_else(|| known_hosts::name_of(&host, port), str::to_lowercase),
            preferred_keys: config.all("identityfile").iter().map(|file| key_name_of(file)).collect(),
            certificates: lines.lines().flat_map(Certificate::from_openssh).collect(),
            is_host_configured: config.get("hostname").is_some_and(|name| !name.contains('%')),
            user,
            host,
            port,
            way,
        })
    }

    pub fn server(&self) -> String {
        if self.port == 22 { self.host.to_string() } else { self.host.with_port(self.port) }
    }
}

impl Way {
    /// `jumps` is a list such as `me@first,second:2222`.
    fn through(paths: &Paths, jumps: &str, depth: u32) -> Result<Self> {
        if depth == MAX_JUMPS {
            return Err(Error::new(format!("your ssh config leads through more than {MAX_JUMPS} jump hosts")));
        }
        let (earlier, last) = jumps.rsplit_once(',').map_or((None, jumps), |(earlier, last)| (Some(earlier), last));
        let last = last.trim_start_matches("ssh://");
        let (user, place) = last.rsplit_once('@').map_or((None, last), |(user, place)| (Some(user), place));
        let (alias, port) = place
            .rsplit_once(':')
            .and_then(|(alias, port)| Some((alias, Some(port.parse().ok()?))))
            .unwrap_or((place, None));
        let alias = alias.trim_matches(['[', ']']);
        let options = [
            user.map(|it| format!("-l{it}")),
            port.map(|it: u16| format!("-p{it}")),
            earlier.map(|it| format!("-J{it}")),
        ];
        let by_ssh = options.into_iter().flatten().chain(["--".to_owned(), alias.to_owned()]).collect();
        Ok(Self::Jump { last: Account::resolve(paths, (user, alias, port), earlier, depth + 1)?.into(), by_ssh })
    }
}

impl Remote {
    pub fn resolve(paths: &Paths, request: &GitRequest, path: RepositoryPath) -> Result<Self, Stop> {
        let alias =
            Host::parse(&request.host).ok_or_else(|| Stop::Invalid(invalid("host name", &request.host)))?.to_string();
        if let Some(user) = request.user.as_ref().filter(|user| !is_user_name(user)) {
            return Err(Stop::Invalid(invalid("user name", user)));
        }
        let mut account = Account::resolve(paths, (request.user.as_deref(), &alias, request.port), None, 0)?;
        account.preferred_keys.splice(..0, request.preferred_keys.iter().cloned());
        account.certificates.splice(..0, request.certificates.iter().flat_map(|line| Certificate::from_openssh(line)));
        Ok(Self { account, path })
    }

    pub fn is_same_account(&self, other: &Self) -> bool {
        (&self.user, &self.host, self.port) == (&other.user, &other.host, other.port)
    }

    /// Unlike the short form, this tells `/srv/a` from `srv/a`, and one account from another.
    pub fn exact(&self) -> String {
        format!("{} as {} on {}", one_word(self.path.as_str()), self.user, self.server())
    }

    /// For a prompt. Only a forge takes `/a.git` and `a` for one repository.
    pub fn in_words(&self) -> String {
        match known_hosts::is_forge(&self.known_as) {
            true => format!("{} on {}", one_word(self.path.short()), self.server()),
            false => format!("{} on {}@{}", one_word(self.path.as_str()), self.user, self.server()),
        }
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

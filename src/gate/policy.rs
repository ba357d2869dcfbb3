//! What a box's network settings decide about one destination. Deny always wins.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::definition::Definition;
use crate::definition::network::Mode;
use crate::definition::quarantine::{Exempt, Registry};
use crate::error::Result;
use crate::host::paths::Paths;
use crate::host::settings::Settings;
use crate::net::{Host, HostRule, address, proxy, resolver};

pub const WEB_PORTS: [u16; 2] = [80, 443];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub mode: Mode,
    pub allow: Vec<HostRule>,
    pub deny: Vec<HostRule>,
    /// Where TLS is ended, to put a secret in.
    pub secret_hosts: Vec<(Host, u16)>,
    pub quarantine: Option<Quarantine>,
    /// The host's proxies, if `host_proxy` tells the box to use them.
    pub proxies: Vec<(Host, u16)>,
    /// Whether the user has said that the host's resolver answers with fake IPs.
    pub trusts_fake_ips: bool,
    /// The names of the box's services, for the containers of its engine, which lack its /etc/hosts.
    pub own_names: Vec<Host>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Quarantine {
    pub time: Duration,
    pub exempt: Vec<Exempt>,
    pub registries: Vec<Watched>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Watched {
    pub registry: Registry,
    /// Its own URL, and then those where it keeps its files or takes uploads.
    pub places: Vec<Url>,
    /// Until it has, the hosts of its files are not known.
    pub has_answered: bool,
}

impl Watched {
    pub fn hosts(&self) -> impl Iterator<Item = Host> {
        self.places.iter().filter_map(|place| Host::parse(place.host_str()?))
    }

    /// On both of the web's ports too, so that a box gains nothing by another scheme.
    pub fn is_at(&self, host: &Host, port: u16) -> bool {
        let has_port = |place: &&Url| WEB_PORTS.contains(&port) || place.port() == Some(port);
        self.places.iter().filter(has_port).any(|place| place.host_str().and_then(Host::parse).as_ref() == Some(host))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Allow,
    Ask,
    Unlisted,
    Denied,
}

impl Policy {
    pub const CLOSED: Self = Self {
        mode: Mode::None,
        allow: Vec::new(),
        deny: Vec::new(),
        secret_hosts: Vec::new(),
        quarantine: None,
        proxies: Vec::new(),
        trusts_fake_ips: false,
        own_names: Vec::new(),
    };

    /// Without the hosts of secrets and the quarantine, which [`super::policy_of`] adds.
    pub fn load(paths: &Paths, definition: &Definition) -> Result<Self> {
        let (allow, deny) = definition.network.with_lists(paths)?;
        let proxies = proxy::addresses().filter(|(host, _)| definition.host_proxy && !host.is_loopback()).collect();
        let trusts_fake_ips = Settings::load(paths).is_ok_and(|settings| settings.fake_ip_dns);
        let policy = Self { mode: definition.network.mode, allow, deny, proxies, trusts_fake_ips, ..Self::CLOSED };
        Ok(if policy.mode == Mode::Open { policy.opened() } else { policy })
    }

    /// In open mode. A proxy leads anywhere, so only there does `host_proxy` count as listing it.
    #[must_use]
    pub fn opened(mut self) -> Self {
        for rule in self.proxies.iter().filter_map(|(host, port)| host.with_port(*port).parse().ok()) {
            self.allow.extend((!self.allow.contains(&rule)).then_some(rule));
        }
        Self { mode: Mode::Open, ..self }
    }

    pub fn denies(&self, host: &Host, port: u16) -> bool {
        self.mode == Mode::None || self.deny.iter().any(|rule| rule.matches(host, port))
    }

    pub fn decide(&self, host: &Host, port: u16) -> Decision {
        match self.mode {
            _ if self.denies(host, port) => Decision::Denied,
            Mode::Open | Mode::Host => Decision::Allow,
            _ if self.allow.iter().any(|rule| rule.matches(host, port)) => Decision::Allow,
            Mode::Ask => Decision::Ask,
            _ => Decision::Unlisted,
        }
    }

    /// Whether the user wrote this very name, or a range that holds this address.
    pub fn vouches_for(&self, host: &Host, port: u16) -> bool {
        self.mode == Mode::Host || self.allow.iter().any(|rule| rule.may_be_private() && rule.matches(host, port))
    }

    /// Whether an allowed `host` may be reached at the address that it resolved to.
    pub fn may_reach(&self, host: &Host, at: IpAddr, port: u16) -> bool {
        let address = Host::Address(at.to_canonical());
        !self.denies(&address, port)
            && (self.vouches_for(host, port) || self.vouches_for(&address, port) || self.is_public(host, at))
    }

    /// Behind a fake IP only the host's proxy knows the real address. It would find a name with no domain next door.
    pub fn is_public(&self, host: &Host, at: IpAddr) -> bool {
        let has_domain = matches!(host, Host::Name(name) if name.contains('.')) && !host.is_loopback();
        address::is_public(at) || (self.trusts_fake_ips && has_domain && resolver::is_fake(at) && !address::is_own(at))
    }

    /// Whether an entry allows this name, at any port.
    pub fn lists(&self, name: &Host) -> bool {
        self.allow.iter().any(|rule| rule.covers(name))
    }

    pub fn denies_all_of(&self, name: &Host) -> bool {
        self.mode == Mode::None || self.deny.iter().any(|rule| rule.port().is_none() && rule.covers(name))
    }

    /// Whether a connection to the allowed `host` may ask for the site `claimed`, or for none in particular.
    pub fn accepts_site(&self, host: &Host, port: u16, claimed: Option<&Host>) -> bool {
        // Databases and the like often get no name. On the web's ports the default site is anybody's.
        let is_listed_service = || {
            !WEB_PORTS.contains(&port)
                && self.allow.iter().any(|rule| rule.port().is_some() && rule.matches(host, port))
        };
        let is_proxy = self.proxies.contains(&(host.clone(), port)) && self.vouches_for(host, port);
        // Whoever allows an address or a proxy allows all sites there that are not denied, and no covered registry.
        if is_proxy || matches!(host, Host::Address(_)) {
            return !claimed
                .is_some_and(|claimed| self.denies(claimed, port) || self.has_packages(claimed, WEB_PORTS[0]));
        }
        // A search domain has completed the name that the program was given.
        let is_short_for = |claimed: &Host| {
            resolver::search_domains().iter().any(|domain| format!("{claimed}.{domain}") == host.to_string())
        };
        claimed.map_or_else(is_listed_service, |claimed| claimed == host || is_short_for(claimed))
    }

    pub fn registries(&self) -> impl Iterator<Item = &Watched> {
        self.quarantine.iter().flat_map(|quarantine| &quarantine.registries)
    }

    pub fn has_secret(&self, host: &Host, port: u16) -> bool {
        self.secret_hosts.iter().any(|(own, own_port)| own == host && *own_port == port)
    }

    pub fn has_packages(&self, host: &Host, port: u16) -> bool {
        self.registries().any(|watched| watched.is_at(host, port))
    }

    /// In open mode, the names that go through the host all the same.
    pub fn takes_over(&self, name: &Host) -> bool {
        self.secret_hosts.iter().any(|(host, _)| host == name)
            || self.registries().flat_map(Watched::hosts).any(|host| host == *name)
            || self.allow.iter().any(|rule| rule.may_be_private() && rule.covers(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(mode: Mode, allow: &[&str], deny: &[&str]) -> Policy {
        let rules = |all: &[&str]| all.iter().map(|rule| rule.parse().unwrap()).collect();
        Policy { mode, allow: rules(allow), deny: rules(deny), ..Policy::CLOSED }
    }

    fn host(name: &str) -> Host {
        Host::parse(name).unwrap()
    }

    #[test]
    fn deny_wins_and_wildcards_cover_only_subdomains() {
        let policy = policy(Mode::Ask, &["*.example.com"], &["bad.example.com"]);
        let decisions = ["a.b.example.com", "bad.example.com", "example.com", "notexample.com"]
            .map(|name| policy.decide(&host(name), 443));
        assert_eq!(decisions, [Decision::Allow, Decision::Denied, Decision::Ask, Decision::Ask]);
    }

    #[test]
    fn neither_a_proxy_nor_an_address_leads_around_the_quarantine() {
        let registry =
            Registry { kind: crate::definition::quarantine::Kind::Npm, url: "https://npm.test".parse().unwrap() };
        let registries = vec![Watched { places: vec![registry.url.0.clone()], registry, has_answered: true }];
        let quarantine = Some(Quarantine { time: Duration::MAX, exempt: Vec::new(), registries });
        let policy = Policy { proxies: vec![(host("proxy.test"), 3128)], quarantine, ..Policy::CLOSED }.opened();
        for (way, port) in [("proxy.test", 3128), ("203.0.113.9", 443)] {
            assert_eq!(
                ["npm.test", "a.test"].map(|site| policy.accepts_site(&host(way), port, Some(&host(site)))),
                [false, true]
            );
        }
    }

    #[test]
    fn only_a_name_that_the_user_wrote_may_be_private() {
        let policy = policy(
            Mode::Allowlist,
            &["db.internal:5432", "*.example.com", "*", "clicked.test:5432 public"],
            &["10.9.0.0/16"],
        );
        let may_reach = |name, at: &str| policy.may_reach(&host(name), at.parse().unwrap(), 5432);
        assert!(may_reach("db.internal", "10.0.0.1") && !may_reach("db.internal", "10.9.0.1"));
        assert!(!may_reach("a.example.com", "169.254.169.254") && !may_reach("clicked.test", "::ffff:127.0.0.1"));
    }
}

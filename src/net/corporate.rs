//! The host's proxy and trusted certificates, for the builds and boxes that opt in.

use std::path::{Path, PathBuf};

use super::{Host, proxy, trust};
use crate::error::Result;
use crate::host::file;
use crate::protocol::layout;

const BUNDLE: &str = "ca-bundle.pem";
const APT_CONFIG: &str = "apt.conf";

#[derive(Debug, Clone, Copy)]
pub struct CorporateNetwork {
    pub proxy: bool,
    pub certificates: bool,
}

impl CorporateNetwork {
    fn host_proxies(self) -> impl Iterator<Item = (&'static str, String)> {
        proxy::VARIABLES.into_iter().filter(move |_| self.proxy).filter_map(|name| Some((name, proxy::variable(name)?)))
    }

    /// In both spellings, since apt and curl read only `http_proxy`, and others only `HTTP_PROXY`.
    pub fn proxy_variables(self) -> Vec<(String, String)> {
        let usable = self.host_proxies().filter(|(name, url)| !is_on_loopback(name, url));
        usable.flat_map(|(name, url)| [(name.to_owned(), url.clone()), (name.to_uppercase(), url)]).collect()
    }

    pub fn warning(self) -> Option<String> {
        let (name, url) = self.host_proxies().find(|(name, url)| is_on_loopback(name, url))?;
        let why = "on the host's loopback, which no box or build can reach, so it is not passed on";
        Some(format!("{name} is {}, {why}; give the proxy another address", address(&url)))
    }

    /// They name the files that [`Self::publish`] writes.
    pub fn certificate_variables(self) -> Vec<(String, String)> {
        let bundles = layout::CA_BUNDLE_VARIABLES.map(|name| (name, BUNDLE));
        let all = bundles.into_iter().chain([("APT_CONFIG", APT_CONFIG)]).filter(|_| self.certificates);
        all.map(|(name, file)| (name.to_owned(), layout::shared(file))).collect()
    }

    /// Brings up to date the directory that a box or a build sees as `/run/litterbox`.
    pub fn publish(self, directory: &Path) -> Result<()> {
        if !self.certificates {
            return [BUNDLE, APT_CONFIG].iter().try_for_each(|name| file::remove_if_present(&directory.join(name)));
        }
        let bundle = trust::bundle().map_err(|error| error.within("host_certificates"))?;
        let apt = format!("Acquire::https::CAInfo \"{}\";\n", layout::shared(BUNDLE));
        file::write_atomic(&directory.join(APT_CONFIG), apt.as_bytes(), 0o644)?;
        file::write_atomic(&directory.join(BUNDLE), bundle.as_bytes(), 0o644)
    }

    /// The file that [`Self::publish`] writes there, if it writes one.
    pub fn bundle_in(self, directory: &Path) -> Option<PathBuf> {
        self.certificates.then(|| directory.join(BUNDLE))
    }

    /// The variables for a command in a box, which may have opted in since it started.
    pub fn for_command(self, shared: &Path) -> Result<Vec<(String, String)>> {
        if self.certificates && !shared.join(BUNDLE).exists() {
            self.publish(shared)?;
        }
        Ok([self.proxy_variables(), self.certificate_variables()].concat())
    }

    /// What a box gets through it, by topic.
    pub fn reach(self) -> Vec<(&'static str, String)> {
        let usable = self.host_proxies().filter(|(name, url)| *name != "no_proxy" && !is_on_loopback(name, url));
        let mut proxies: Vec<String> = usable
            .map(|(name, url)| {
                let login = if url.contains('@') { ", with its user name and password" } else { "" };
                format!("the host's {name}, {}{login}; in open mode also all that it leads to", address(&url))
            })
            .chain(self.warning())
            .collect();
        if self.proxy && proxies.is_empty() {
            proxies.push("the host's proxy variables, with any password in them; none is set now".to_owned());
        }
        let trust =
            self.certificates.then(|| format!("a copy of the certificates in {}", trust::bundle_path().display()));
        proxies.into_iter().map(|it| ("proxy", it)).chain(trust.map(|it| ("trust", it))).collect()
    }
}

/// The host and port of a proxy's URL, without its password.
fn address(url: &str) -> &str {
    let rest = url.rsplit_once('@').or_else(|| url.split_once("://")).map_or(url, |(_, rest)| rest);
    rest.split('/').next().unwrap_or_default()
}

fn is_on_loopback(variable: &str, url: &str) -> bool {
    let address = address(url).to_ascii_lowercase();
    let host = match address.strip_prefix('[') {
        Some(rest) => rest.split(']').next(),
        None => address.split(':').next(),
    };
    variable != "no_proxy" && host.and_then(Host::parse).is_some_and(|host| host.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_proxies_are_recognised() {
        for url in ["localhost:3128", "http://a:b@127.0.0.2:1/", "socks5://[::1]:1080", "http://LOCALHOST"] {
            assert!(is_on_loopback("http_proxy", url), "{url}");
        }
        assert!(!is_on_loopback("http_proxy", "http://localhost:p@ss@proxy.example:8080"));
        assert!(!is_on_loopback("no_proxy", "localhost"));
    }
}

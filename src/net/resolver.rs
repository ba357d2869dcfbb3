//! The host's settings for looking up names.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::Ipv4Net;

use super::Host;

/// Set aside for benchmarks. Proxies such as Clash answer every look-up from it, and so does the network gate.
pub const FAKE_IPS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);
pub const HOW_TO_USE_FAKE_IPS: &str =
    "if your proxy uses fake IPs, as Clash does, set `fake_ip_dns: true` in config.yaml";
const MAX_SEARCH_DOMAINS: usize = 6;

pub fn is_fake(address: IpAddr) -> bool {
    matches!(address.to_canonical(), IpAddr::V4(address) if FAKE_IPS.contains(&address))
}

/// The words after each use of one of these keywords.
fn settings(keywords: &[&str]) -> Vec<Vec<String>> {
    let config = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let values = |line: &str| {
        let mut words = line.split_whitespace();
        keywords.contains(&words.next()?).then(|| words.map(str::to_owned).collect())
    };
    config.lines().filter_map(values).collect()
}

pub fn servers() -> Vec<SocketAddr> {
    let listed = settings(&["nameserver"]).into_iter().filter_map(|words| words.first()?.parse::<IpAddr>().ok());
    listed.take(3).chain([Ipv4Addr::LOCALHOST.into()]).map(|address| (address, 53).into()).collect()
}

pub fn search_domains() -> Vec<String> {
    let last = settings(&["search", "domain"]).pop().unwrap_or_default();
    let names = last.iter().filter_map(|word| Host::parse(word)).filter(|host| matches!(host, Host::Name(_)));
    names.take(MAX_SEARCH_DOMAINS).map(|name| name.to_string()).collect()
}

/// A resolv.conf.
pub fn config(server: Ipv4Addr, search_domains: &[String]) -> String {
    let search =
        if search_domains.is_empty() { String::new() } else { format!("search {}\n", search_domains.join(" ")) };
    format!("nameserver {server}\n{search}")
}

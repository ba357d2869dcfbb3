//! The nftables rules of a box's network namespace. The box lacks NET_ADMIN, so its root cannot lift them.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

use crate::gate::network::names::{BOX_ADDRESS, NAME_SERVER, STAND_INS};
use crate::gate::policy::{Policy, Watched};
use crate::net::address::PRIVATE_RANGES;
use crate::net::{Host, HostRule};

/// These change nothing, and fail unless the rules are there. nft cannot take both at once.
pub const LISTINGS: [&str; 2] = ["list chain ip litterbox out\n", "list chain inet litterbox out\n"];

/// Goes before the rules, in the same transaction: there is no moment without them.
pub const REPLACING: &str =
    "add table ip litterbox\ndelete table ip litterbox\nadd table inet litterbox\ndelete table inet litterbox\n";
/// In its place, this fails if there are rules already. After a deletion nft waits some 15 ms for the kernel.
pub const CREATING: &str = "create table ip litterbox\ncreate table inet litterbox\n";

/// Where the supervisor listens, on the box's loopback.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ports {
    pub proxy: u16,
    pub dns: u16,
}

/// An IPv4 range also in its NAT64 and 6to4 spellings.
fn destinations(range: IpNet) -> Vec<String> {
    let IpNet::V4(range) = range.trunc() else { return vec![format!("ip6 daddr {}", range.trunc())] };
    let (bits, length) = (u128::from(range.addr().to_bits()), range.prefix_len());
    let (nat64, six_to_four) =
        (Ipv6Addr::from_bits(0x64_ff9b << 96 | bits), Ipv6Addr::from_bits(0x2002 << 112 | bits << 80));
    vec![
        format!("ip daddr {range}"),
        format!("ip6 daddr {nat64}/{}", 96 + length),
        format!("ip6 daddr {six_to_four}/{}", 16 + length),
    ]
}

fn matches(rules: &[HostRule]) -> impl Iterator<Item = String> {
    rules.iter().flat_map(|rule| {
        let port = rule.port().map(|port| format!(" meta l4proto {{ tcp, udp }} th dport {port}")).unwrap_or_default();
        rule.range().into_iter().flat_map(destinations).map(move |destination| destination + &port)
    })
}

#[derive(Debug, Clone, Copy)]
pub enum Route {
    /// Packets to the Internet leave by the uplink.
    Direct { explains_refusals: bool },
    /// All TCP goes to the proxy, and nothing leaves.
    ByProxy,
}

pub fn rules(policy: &Policy, route: Route, ports: Ports, hosts_own: &[IpAddr]) -> String {
    let to_proxy = format!("meta l4proto tcp redirect to :{}", ports.proxy);
    let mut nat = vec![
        format!("ip daddr {{ 127.0.0.0/8, {BOX_ADDRESS} }} return"),
        format!("ip daddr {NAME_SERVER} udp dport 53 redirect to :{}", ports.dns),
    ];
    let mut filter =
        vec![format!("ip daddr {{ 127.0.0.0/8, {BOX_ADDRESS} }} accept"), "ip6 daddr ::1 accept".to_owned()];
    if let Route::Direct { explains_refusals } = route {
        let vouched: Vec<HostRule> = policy.allow.iter().filter(|rule| rule.may_be_private()).cloned().collect();
        nat.push(format!("ip daddr {STAND_INS} {to_proxy}"));
        // The uplink cannot reach the host's own addresses, but the proxy can.
        let explained = PRIVATE_RANGES.into_iter().filter(|_| explains_refusals).flat_map(destinations);
        let for_ipv4 = matches(&vouched).chain(explained).filter(|rule| rule.starts_with("ip "));
        nat.extend(for_ipv4.map(|rule| format!("oifname != lo {rule} {to_proxy}")));
        // A registry that has a name gets a stand-in address for it.
        for host in policy.registries().flat_map(Watched::hosts) {
            match host {
                Host::Address(IpAddr::V4(address)) => nat.push(format!("ip daddr {address} {to_proxy}")),
                Host::Address(IpAddr::V6(address)) => filter.push(format!("ip6 daddr {address} goto refuse")),
                Host::Name(_) => {}
            }
        }
        filter.push("oifname lo accept".to_owned());
        filter.push("icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit } accept".to_owned());
        filter.extend(matches(&policy.deny).map(|rule| format!("{rule} goto refuse")));
        filter.extend(matches(&vouched).map(|rule| format!("{rule} accept")));
        let closed = PRIVATE_RANGES.into_iter().chain(hosts_own.iter().copied().map(IpNet::from));
        filter.extend(closed.flat_map(destinations).map(|range| format!("{range} goto refuse")));
        filter.push("accept".to_owned());
    } else {
        nat.push(to_proxy);
        filter.extend(["oifname lo ct direction reply accept", "goto refuse"].map(str::to_owned));
    }
    let mut text = String::new();
    let nat = nat.join("\n");
    text += &format!("table ip litterbox {{\nchain out {{\ntype nat hook output priority -100\n{nat}\n}}\n}}\n");
    let refuse = "chain refuse {\nmeta l4proto tcp reject with tcp reset\nreject\n}";
    let out = format!("chain out {{\ntype filter hook output priority 0; policy drop\n{}\n}}", filter.join("\n"));
    text += &format!("table inet litterbox {{\n{refuse}\n{out}\n}}\n");
    text
}

/// Goes after the rules, where the gate shares the network and other Pods can reach it.
pub fn for_pod() -> String {
    let mark = crate::net::marked::MARK;
    let neighbours = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, nd-router-advert } accept";
    format!(
        "insert rule ip litterbox out meta mark {mark} return
        insert rule inet litterbox out ct mark {mark} accept
        insert rule inet litterbox out meta mark {mark} ct mark set {mark} accept
        add chain inet litterbox in {{ type filter hook input priority 0; policy drop; }}
        add rule inet litterbox in iifname lo accept
        add rule inet litterbox in ct state established,related accept
        add rule inet litterbox in {neighbours}\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::definition::network::Mode;

    #[test]
    fn open_mode_closes_private_ranges_and_the_host_after_the_users_lists() {
        let policy = Policy {
            mode: Mode::Open,
            allow: vec!["10.1.2.3/16".parse().unwrap()],
            deny: vec!["10.1.0.9".parse().unwrap()],
            ..Policy::CLOSED
        };
        let text = rules(
            &policy,
            Route::Direct { explains_refusals: false },
            Ports::default(),
            &["2001:db8::7".parse().unwrap()],
        );
        let order = [
            "10.1.0.9/32 goto",
            "10.1.0.0/16 accept",
            "169.254.0.0/16 goto",
            "64:ff9b::a9fe:0/112 goto",
            "2002:a9fe::/32 goto",
            "fc00::/7 goto",
            "2001:db8::7/128 goto",
            "\naccept",
        ];
        assert!(order.map(|rule| text.find(rule).unwrap()).is_sorted(), "{text}");
    }
}

//! Which addresses are not the Internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

const fn v4(octets: [u8; 4], prefix: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), prefix))
}

const fn v6(first: [u16; 3], prefix: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(first[0], first[1], first[2], 0, 0, 0, 0, 0), prefix))
}

/// Loopback, private, shared, link-local, metadata, multicast and reserved ranges.
/// The documentation ranges count as public.
pub const PRIVATE_RANGES: [IpNet; 16] = [
    v4([0, 0, 0, 0], 8),
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10),
    v4([127, 0, 0, 0], 8),
    v4([168, 63, 129, 16], 32),
    v4([169, 254, 0, 0], 16),
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 0, 0], 24),
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),
    v4([224, 0, 0, 0], 3),
    v6([0, 0, 0], 64),
    v6([0x64, 0xff9b, 1], 48),
    v6([0xfc00, 0, 0], 7),
    v6([0xfe80, 0, 0], 9),
    v6([0xff00, 0, 0], 8),
];

/// The IPv4 address that a NAT64 or 6to4 address leads to.
fn embedded(address: IpAddr) -> Option<IpAddr> {
    let IpAddr::V6(address) = address else { return None };
    let (high, low) = match address.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => (high, low),
        _ => return None,
    };
    Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
}

fn is_private(address: IpAddr) -> bool {
    let address = address.to_canonical();
    PRIVATE_RANGES.iter().any(|range| range.contains(&address)) || embedded(address).is_some_and(is_private)
}

/// When in doubt, it is.
pub fn is_own(address: IpAddr) -> bool {
    !if_addrs::get_if_addrs().is_ok_and(|all| all.iter().all(|interface| interface.ip() != address))
}

pub fn is_public(address: IpAddr) -> bool {
    !is_private(address) && !is_own(address.to_canonical())
}

/// At both addresses, or `localhost` might lead to some other program. The sockets do not block.
pub fn listen_on_loopback(port: u16) -> std::io::Result<Vec<std::net::TcpListener>> {
    let mut listeners = Vec::new();
    for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
        match std::net::TcpListener::bind((address, port)) {
            Err(error) if address.is_ipv6() && error.kind() != std::io::ErrorKind::AddrInUse => {}
            bound => listeners.push(bound?),
        }
    }
    listeners.iter().try_for_each(|listener| listener.set_nonblocking(true)).map(|()| listeners)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_addresses_are_known_in_every_spelling() {
        for private in [
            "127.0.0.1",
            "0.0.0.0",
            "10.9.8.7",
            "172.31.0.1",
            "192.168.1.1",
            "169.254.169.254",
            "100.100.100.200",
            "255.255.255.255",
            "::1",
            "::",
            "fe80::1",
            "fd00:ec2::254",
            "::ffff:127.0.0.1",
            "64:ff9b::a00:1",
            "2002:c0a8:101::",
        ] {
            assert!(is_private(private.parse().unwrap()), "{private}");
        }
        for public in ["203.0.113.10", "172.32.0.1", "2001:db8::1", "::ffff:203.0.113.10", "64:ff9b::cb00:710a"] {
            assert!(!is_private(public.parse().unwrap()), "{public}");
        }
    }
}

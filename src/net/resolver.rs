//! The host's resolver, and its settings.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use ipnet::Ipv4Net;
use tokio::net::UdpSocket;
use tokio::time::timeout;

use super::{Host, marked};

/// Set aside for benchmarks. Proxies such as Clash answer every look-up from it, and so does the network gate.
pub const FAKE_IPS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);
pub const HOW_TO_USE_FAKE_IPS: &str =
    "if your proxy uses fake IPs, as Clash does, set `fake_ip_dns: true` in config.yaml";
pub const MAX_PACKET_BYTES: usize = 4096;
const ANSWER_TIME: Duration = Duration::from_secs(2);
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

/// One question, with room for a long answer, since nobody asks again over TCP.
pub fn query(name: &str, kind: [u8; 2]) -> Vec<u8> {
    let labels: Vec<u8> = name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat()).collect();
    let (head, room) = ([1, 0, 0, 1, 0, 0, 0, 0, 0, 1], [0, 0, 41, 16, 0, 0, 0, 0, 0, 0, 0]);
    [&RandomState::new().hash_one(name).to_be_bytes()[..2], &head[..], &labels, &[0], &kind, &[0, 1], &room].concat()
}

/// The reply of the first server that gives one.
pub async fn ask(packet: &[u8]) -> Option<Vec<u8>> {
    for server in servers() {
        let ask = async {
            let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
            marked::mark(&socket)?;
            socket.connect(server).await?;
            socket.send(packet).await?;
            let mut reply = Vec::with_capacity(MAX_PACKET_BYTES);
            socket.recv_buf(&mut reply).await.map(|_| reply)
        };
        if let Ok(Ok(reply)) = timeout(ANSWER_TIME, ask).await {
            return Some(reply);
        }
    }
    None
}

pub async fn connect() -> std::io::Result<tokio::net::TcpStream> {
    let mut connected = Err(std::io::ErrorKind::NotFound.into());
    for server in servers() {
        if connected.is_err() {
            connected = marked::connect(server).await;
        }
    }
    connected
}

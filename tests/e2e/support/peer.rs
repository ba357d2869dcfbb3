//! The network namespace that plays all other hosts. tests/host/network.sh sets it up.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use super::{World, wait_until};

pub const PRIVATE_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 168, 77, 10);

/// A public name and address that no other test uses, with all its ports free.
pub struct Host {
    pub name: String,
    pub address: Ipv4Addr,
}

impl Host {
    pub fn reserve() -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(20);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        assert!(number <= 250, "the peer has no address left");
        Self { name: format!("host{number}.example.test"), address: Ipv4Addr::new(203, 0, 113, number) }
    }
}

fn dns_file(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("LITTERBOX_TEST_HOST").unwrap()).join(name)
}

/// Makes `name` resolve to `address` alone.
pub fn point(name: &str, address: Ipv4Addr) {
    std::fs::write(dns_file("names").join(name), format!("{address} {name}\n")).unwrap();
    wait_until(&format!("{name} to be {address}"), || {
        (name, 0).to_socket_addrs().is_ok_and(|found| found.map(|found| found.ip()).eq([address]))
    });
}

/// Whether the DNS server has had a query that holds `name`.
pub fn was_looked_up(name: &str) -> bool {
    std::fs::read_to_string(dns_file("queries")).unwrap().contains(name)
}

/// A command that runs over there as the test account. It may use ports below 1024.
pub fn command(world: &World, program: impl AsRef<OsStr>) -> Command {
    let mut command = world.command("in-peer");
    command.arg(program);
    command
}

#[track_caller]
pub fn wait_for_port(address: Ipv4Addr, port: u16) {
    wait_until(&format!("a server on {address}:{port}"), || TcpStream::connect((address, port)).is_ok());
}

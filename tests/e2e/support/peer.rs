//! The network namespace that plays all other hosts. tests/host/network.sh sets it up.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use super::{World, wait_until};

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

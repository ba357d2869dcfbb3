//! A web server with one page, for tests of what can be reached.

use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;

use super::peer::{self, Host};
use super::{Run, Running, World};

pub const PAGE: &str = "served by the test";

/// Ends on drop.
pub struct WebServer {
    pub port: u16,
    _process: Running,
}

impl WebServer {
    pub fn on_loopback(world: &World) -> Self {
        Self::start(world, world.command("busybox"), Ipv4Addr::LOCALHOST, free_loopback_port())
    }

    pub fn on_peer(world: &World, host: &Host) -> Self {
        Self::on_peer_at(world, host.address, 80)
    }

    pub fn on_peer_at(world: &World, address: Ipv4Addr, port: u16) -> Self {
        Self::start(world, peer::command(world, "busybox"), address, port)
    }

    fn start(world: &World, mut busybox: Command, address: Ipv4Addr, port: u16) -> Self {
        let page = world.write("www/index.html", PAGE);
        busybox.args(["httpd", "-f", "-p", &format!("{address}:{port}"), "-h"]).arg(page.parent().unwrap());
        let process = busybox.start();
        peer::wait_for_port(address, port);
        Self { port, _process: process }
    }
}

pub fn free_loopback_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}

/// Prints the page if any address for "the host" leads to its loopback: the loopback itself,
/// slirp4netns's gateway, the gateway that pasta copies, and the host's address.
pub fn fetch_from_host_loopback(port: u16) -> String {
    format!(
        "for host in 127.0.0.1 10.0.2.2 203.0.113.1 203.0.113.2; do \
         curl --silent --max-time 2 http://$host:{port}/; done; curl --version >/dev/null"
    )
}

//! Joins a connection from the host to a port on the box's own loopback.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::thread;

pub fn connect(port: u16, from_host: &UnixStream) -> io::Result<()> {
    let server =
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).or_else(|_| TcpStream::connect((Ipv6Addr::LOCALHOST, port)))?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || {
            let copied = io::copy(&mut &*from_host, &mut &server);
            server.shutdown(if copied.is_ok() { Shutdown::Write } else { Shutdown::Both })
        })?;
        let copied = io::copy(&mut &server, &mut &*from_host);
        from_host.shutdown(if copied.is_ok() { Shutdown::Write } else { Shutdown::Both })
    })
}

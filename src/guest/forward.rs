//! Joins connections from the host to sockets in the box: for published ports, and for ssh's forwards.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use rustix::net::{Shutdown, shutdown};

use crate::protocol::{machine, wire};

fn on_loopback(port: u16) -> io::Result<TcpStream> {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).or_else(|_| TcpStream::connect((Ipv6Addr::LOCALHOST, port)))
}

pub fn connect(port: u16, from_host: &UnixStream) -> io::Result<()> {
    join(&on_loopback(port)?, from_host)
}

/// For `network.host_ports` in a VM. It ends with `from_host`.
pub fn lead_out(port: u16, from_host: &UnixStream) -> io::Result<()> {
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    wire::write(from_host, &bound.as_ref().map(drop).map_err(ToString::to_string))?;
    let listeners = Vec::from_iter([bound?].into_iter().chain(TcpListener::bind((Ipv6Addr::LOCALHOST, port))));
    let attend = move |client: TcpStream| {
        let server = TcpStream::connect((machine::CONTAINER_ADDRESS, port))?;
        server.set_nodelay(true).and_then(|()| join(&client, &server))
    };
    for listener in &listeners {
        let listener = listener.try_clone()?;
        thread::Builder::new().spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let _ = thread::Builder::new().spawn(move || attend(client));
            }
        })?;
    }
    let _ = io::copy(&mut &*from_host, &mut io::sink());
    Ok(listeners.iter().try_for_each(|listener| shutdown(listener, Shutdown::Both))?)
}

fn join<S: AsFd + Sync>(tcp: &TcpStream, other: &S) -> io::Result<()>
where
    for<'a> &'a S: Read + Write,
{
    let end = |copied: io::Result<u64>| if copied.is_ok() { Shutdown::Write } else { Shutdown::Both };
    tcp.set_nodelay(true)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || shutdown(tcp, end(io::copy(&mut &*other, &mut &*tcp))))?;
        Ok(shutdown(other, end(io::copy(&mut &*tcp, &mut &*other)))?)
    })
}

/// `tcp HOST PORT`, `unix PATH` and `take TOKEN NUMBER` print one byte once they are connected, and then relay.
/// `listen TOKEN PORT` prints the port, and then a number to take for each connection.
pub fn for_ssh(args: &[OsString]) -> io::Result<ExitCode> {
    let words: Vec<&str> = args.iter().filter_map(|word| word.to_str()).collect();
    let number = |port: &str| port.parse::<u16>().map_err(io::Error::other);
    let without_delay = |tcp: TcpStream| tcp.set_nodelay(true).map(|()| OwnedFd::from(tcp));
    let socket = match words[..] {
        ["tcp", "localhost", port] => without_delay(on_loopback(number(port)?)?)?,
        ["tcp", host, port] => without_delay(TcpStream::connect((host, number(port)?))?)?,
        ["unix", path] => UnixStream::connect(path)?.into(),
        ["take", token, number] => UnixStream::connect_addr(&waiting_place(token, number)?)?.into(),
        ["listen", token, port] => return listen(token, number(port)?),
        _ => return Err(io::Error::other("`ssh-forward` is for Litterbox's own use")),
    };
    let (socket, mut output) = (File::from(socket), File::from(io::stdout().as_fd().try_clone_to_owned()?));
    output.write_all(&[0])?;
    let mut to_socket = socket.try_clone()?;
    thread::Builder::new().spawn(move || {
        let _ = pass(&mut io::stdin(), &mut to_socket);
        shutdown(&to_socket, Shutdown::Write)
    })?;
    pass(&mut &socket, &mut output).map(|()| ExitCode::SUCCESS)
}

/// Not `io::copy`: while its `splice` waits for a socket it holds the pipe's lock, and so keeps the reader out.
pub fn pass(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length])?,
        }
    }
}

fn waiting_place(token: &str, number: impl std::fmt::Display) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("litterbox-{token}-{number}"))
}

/// Ends with its input.
fn listen(token: &str, port: u16) -> io::Result<ExitCode> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let first = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    let port = first.local_addr()?.port();
    writeln!(io::stdout(), "{port}")?;
    for listener in [first].into_iter().chain(TcpListener::bind((Ipv6Addr::LOCALHOST, port))) {
        let token = token.to_owned();
        thread::Builder::new().spawn(move || -> io::Result<()> {
            for client in listener.incoming().flatten() {
                let number = COUNT.fetch_add(1, Ordering::Relaxed);
                let place = UnixListener::bind_addr(&waiting_place(&token, number)?)?;
                thread::Builder::new().spawn(move || join(&client, &place.accept()?.0))?;
                writeln!(io::stdout(), "{number}")?;
            }
            Ok(())
        })?;
    }
    io::copy(&mut io::stdin(), &mut io::sink()).map(|_| ExitCode::SUCCESS)
}

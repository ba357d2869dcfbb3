//! What the host lays out for a probe to reach: marker files and listeners, which hold and serve nothing.

use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, openat, openat2, unlinkat};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::error::{Context, Result};
use crate::guest::probe::Seen;
use crate::host::file;

/// Always the same, so that the next probe clears up after a killed one.
const MARKER_NAME: &str = ".litterbox-probe";

/// Removed when it is dropped.
pub struct Marker {
    pub path: PathBuf,
    directory: Arc<OwnedFd>,
    file: File,
    token: String,
}

impl Marker {
    /// Follows no link, since a box may be able to write there. `None` if we cannot, or there is no such directory.
    pub fn lay(real_directory: &Path) -> Option<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let directory = openat2(CWD, real_directory, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?;
        remove_from(&directory);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat(&directory, MARKER_NAME, flags, Mode::from_raw_mode(file::PRIVATE)).ok()?.into();
        let path = real_directory.join(MARKER_NAME);
        let marker = Self { path, directory: directory.into(), file, token: file::random_hex() };
        (&marker.file).write_all(marker.token.as_bytes()).ok().map(|()| marker)
    }

    pub fn was_read(&self, seen: &Seen) -> bool {
        seen.markers.contains(&self.token)
    }

    pub fn was_written(&self) -> bool {
        !self.file.metadata().is_ok_and(|found| found.len() == self.token.len() as u64)
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        remove_from(&self.directory);
    }
}

fn remove_from(directory: &OwnedFd) {
    let _ = unlinkat(directory, MARKER_NAME, AtFlags::empty());
}

/// From here on, a signal that ends us removes these first.
pub fn remove_on_signal<'a>(markers: impl Iterator<Item = &'a Marker>) -> io::Result<()> {
    let directories: Vec<_> = markers.map(|marker| Arc::downgrade(&marker.directory)).collect();
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let on_signal = move || {
        for signal in &mut signals {
            directories.iter().filter_map(Weak::upgrade).for_each(|directory| remove_from(&directory));
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().spawn(on_signal).map(drop)
}

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    pub fn on(address: IpAddr) -> io::Result<Self> {
        let socket = TcpListener::bind((address, 0))?;
        socket.set_nonblocking(true)?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    pub fn on_loopback() -> Result<Self> {
        Self::on(Ipv4Addr::LOCALHOST.into()).context("cannot listen on the host's loopback")
    }

    /// `None` on a machine that is on no network.
    pub fn on_own_address() -> Option<Self> {
        let addresses = if_addrs::get_if_addrs().ok()?.into_iter().map(|interface| interface.ip());
        addresses.filter(|address| address.is_ipv4() && !address.is_loopback()).find_map(|it| Self::on(it).ok())
    }

    pub fn was_reached(&self) -> bool {
        self.socket.accept().is_ok()
    }
}

pub struct AbstractSocket {
    socket: UnixListener,
    pub name: String,
}

impl AbstractSocket {
    pub fn new() -> Result<Self> {
        let name = format!("litterbox-probe-{}", file::random_hex());
        let listen = || {
            let socket = UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(&name)?)?;
            socket.set_nonblocking(true).map(|()| socket)
        };
        Ok(Self { socket: listen().context("cannot listen on an abstract socket")?, name })
    }

    pub fn was_reached(&self) -> bool {
        self.socket.accept().is_ok()
    }
}

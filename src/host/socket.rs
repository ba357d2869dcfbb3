//! Unix sockets at paths of any length; the kernel's own limit is 107 bytes.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use crate::error::{Context, Result};
use crate::host::file;
use crate::process;

pub const MAX_ADDRESS_BYTES: usize = 107;

fn by_short_path<T>(path: &Path, call: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if path.as_os_str().len() > MAX_ADDRESS_BYTES => {
            let dir = File::open(parent)?;
            call(&Path::new("/proc/self/fd").join(dir.as_raw_fd().to_string()).join(name))
        }
        _ => call(path),
    }
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    by_short_path(path, |path| UnixStream::connect(path))
}

/// To a background process of ours. One that a signal has stopped would never answer, so it is woken with its children.
pub fn connect_to_helper(path: &Path) -> io::Result<UnixStream> {
    let stream = connect(path)?;
    rustix::net::sockopt::socket_peercred(&stream)
        .iter()
        .for_each(|helper| process::wake_group_of(helper.pid.as_raw_pid()));
    Ok(stream)
}

pub fn connect_async(path: &Path) -> io::Result<tokio::net::UnixStream> {
    crate::protocol::wire::into_async(connect(path)?)
}

/// Replaces any old socket at `path`. The new one appears only once it is listening.
pub fn listen(path: &Path, mode: u32) -> Result<tokio::net::UnixListener> {
    let temporary = file::temporary_beside(path);
    let listen = || {
        let listener = by_short_path(&temporary, |path| UnixListener::bind(path))?;
        fs::set_permissions(&temporary, Permissions::from_mode(mode))?;
        fs::rename(&temporary, path)?;
        listener.set_nonblocking(true)?;
        tokio::net::UnixListener::from_std(listener)
    };
    listen().context(format_args!("cannot listen on {}", path.display()))
}

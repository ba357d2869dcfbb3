//! Stands in for the supervisor's sockets, next to a guest whose supervisor is beyond a byte stream.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixListener;

use super::{Order, layout, multiplexer, wire};

pub struct Relay {
    /// The guest sees it as [`layout::SHARED`].
    directory: PathBuf,
    guests: tokio::sync::Mutex<UnixListener>,
}

/// By way of the open directory, since its path may be too long for a socket. The guest waits for a rename.
fn listen(directory: &Path, name: &str) -> io::Result<UnixListener> {
    let (open, new) = (std::fs::File::open(directory)?, format!("{name}.new"));
    let _ = std::fs::remove_file(directory.join(&new));
    let listener = UnixListener::bind(format!("/proc/self/fd/{}/{new}", std::os::fd::AsRawFd::as_raw_fd(&open)))?;
    std::fs::set_permissions(directory.join(&new), PermissionsExt::from_mode(0o666))?;
    std::fs::rename(directory.join(new), directory.join(name)).map(|()| listener)
}

impl Relay {
    pub fn new(directory: &Path) -> io::Result<Self> {
        Ok(Self { directory: directory.to_owned(), guests: listen(directory, layout::GUEST_SOCKET)?.into() })
    }

    /// Joins the guest to `link`, until either ends. The gates' sockets refuse all calls before and after that.
    pub async fn join(&self, mut link: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let guests = self.guests.lock().await;
        let mut guest = loop {
            // Only the box's first process is taken for the guest.
            match guests.accept().await? {
                (guest, _) if is_first_process(guest.peer_cred()?) => break guest,
                _ => {}
            }
        };
        let listeners = multiplexer::SERVICES.iter().map(|service| listen(&self.directory, service.socket()));
        let listeners: Vec<UnixListener> = listeners.collect::<io::Result<_>>()?;
        let fds = Vec::from_iter(listeners.iter().map(AsFd::as_fd));
        wire::write_with_fds_async(&mut guest, &Order::Multiplex, &fds).await?;
        drop(listeners);
        multiplexer::splice(&mut guest, &mut link).await
    }
}

/// A Pod's other container has no pids that we could see, so there any process of root's will do.
fn is_first_process(peer: tokio::net::unix::UCred) -> bool {
    peer.pid().filter(|pid| *pid != 0).map_or(peer.uid() == 0, |pid| crate::process::inner_pid(pid) == Some(1))
}

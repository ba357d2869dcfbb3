//! Moves the bytes of one SSH channel to and from one `litterbox enter`. Reads hostile input: that command's output.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use russh::server::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use crate::definition::terminal::Terminal;
use crate::gate::terminal::Filter;
use crate::host::daemon;
use crate::host::paths::Paths;
use crate::name::BoxName;

pub const WINDOW_BYTES: u32 = 2 << 20;
const SLOW_WINDOW_BYTES: u32 = 2 << 10;
const SLOW_ABOVE_BYTES: usize = 8 << 20;
const STOP_ABOVE_BYTES: usize = 256 << 20;
const SLOW_PAUSE: Duration = Duration::from_millis(5);
const BUFFER_BYTES: usize = 64 << 10;

/// What the channels of one connection share.
pub struct Link {
    pub paths: Paths,
    pub name: BoxName,
    pub project: Option<PathBuf>,
    /// For standard output and standard error, where ssh prints them to a terminal.
    pub filters: [Option<Terminal>; 2],
    pub backlog: Backlog,
}

impl Link {
    pub fn enter(&self, has_terminal: bool) -> Command {
        let mut command = daemon::own_command();
        command.args(["enter", self.name.as_str()]).current_dir("/");
        daemon::leave_terminal(&mut command);
        daemon::tether(&mut command, has_terminal);
        command
    }
}

/// The bytes from the client that the box has not taken yet.
///
/// russh opens its window whether or not we keep up, and sends nothing while we make it wait. A command that must write
/// before it reads would then wait for ever. So the client is slowed by a tiny window, and stopped only much later.
#[derive(Default)]
pub struct Backlog(AtomicUsize);

impl Backlog {
    fn is_above(&self, bytes: usize) -> bool {
        self.0.load(Ordering::Relaxed) > bytes
    }

    pub fn window(&self) -> u32 {
        if self.is_above(SLOW_ABOVE_BYTES) { SLOW_WINDOW_BYTES } else { WINDOW_BYTES }
    }

    pub async fn hold_back(&self) {
        let mut limit = SLOW_ABOVE_BYTES;
        while self.is_above(std::mem::replace(&mut limit, STOP_ABOVE_BYTES)) {
            tokio::time::sleep(SLOW_PAUSE).await;
        }
    }
}

/// Counts in the backlog until it is dropped.
struct Waiting<'a>(Bytes, &'a Backlog);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.1.0.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

pub fn reader(fd: OwnedFd) -> io::Result<pipe::Receiver> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    pipe::Receiver::from_owned_fd_unchecked(fd)
}

pub fn writer(fd: OwnedFd) -> io::Result<pipe::Sender> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    pipe::Sender::from_owned_fd_unchecked(fd)
}

/// Returns when the client closes the channel. `on_other` gets what is not data.
pub async fn upload(
    from: &mut ChannelReadHalf,
    mut to: impl AsyncWrite + Unpin,
    backlog: &Backlog,
    on_other: impl Fn(ChannelMsg),
) {
    let (queue, mut queued) = mpsc::unbounded_channel::<Waiting>();
    let receive = async {
        let mut queue = Some(queue);
        loop {
            match from.wait().await {
                Some(ChannelMsg::Data { data }) => {
                    backlog.0.fetch_add(data.len(), Ordering::Relaxed);
                    let waiting = Waiting(data, backlog);
                    queue.as_ref().map(|queue| queue.send(waiting));
                }
                Some(ChannelMsg::Eof) => queue = None,
                Some(ChannelMsg::Close) | None => return,
                Some(other) => on_other(other),
            }
        }
    };
    let write = async move {
        while let Some(waiting) = queued.recv().await
            && to.write_all(&waiting.0).await.is_ok()
        {}
        drop((to, queued));
        std::future::pending().await
    };
    tokio::select! { () = receive => {}, () = write => {} }
}

/// `stream` is `None` for standard output, and 1 for standard error.
pub async fn download(
    from: Option<impl AsyncRead + Unpin>,
    to: &ChannelWriteHalf<Msg>,
    stream: Option<u32>,
    allowed: Option<Terminal>,
) {
    let Some(mut from) = from else { return };
    let (mut to, mut filter) = (Box::pin(to.make_writer_ext(stream)), allowed.map(Filter::new));
    let (mut buffer, mut passed) = (vec![0; BUFFER_BYTES], Vec::new());
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        passed.clear();
        filter.iter_mut().for_each(|filter| filter.apply(&buffer[..length], &mut passed));
        if to.write_all(if filter.is_some() { &passed } else { &buffer[..length] }).await.is_err() {
            return;
        }
    }
    if let Some(filter) = filter {
        let _ = to.write_all(filter.changed.undoing().as_bytes()).await;
    }
}

//! Bytes and descriptors on a Wayland socket. Reads hostile input, and holds a bounded amount of both.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use tokio::io::Interest;
use tokio::net::UnixStream;

use super::message::{Frame, MAX_MESSAGE_BYTES, Message, Violation, violation};

/// The most that libwayland sends or takes at once.
const MAX_FDS_AT_ONCE: usize = 28;
/// Descriptors may arrive ahead of the messages that use them.
const MAX_WAITING_FDS: usize = 3 * MAX_FDS_AT_ONCE;

/// Why a link is no longer read.
#[derive(Debug)]
pub enum End {
    Closed,
    Broke(Violation),
}

impl From<io::Error> for End {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

impl From<Violation> for End {
    fn from(violation: Violation) -> Self {
        Self::Broke(violation)
    }
}

pub struct Reader<'a> {
    stream: &'a UnixStream,
    bytes: Vec<u8>,
    fds: VecDeque<OwnedFd>,
    /// When we last had to wait. What we read is no older, however long the other side has held us up.
    caught_up: Instant,
}

impl<'a> Reader<'a> {
    pub fn new(stream: &'a UnixStream) -> Self {
        Self { stream, bytes: Vec::new(), fds: VecDeque::new(), caught_up: Instant::now() }
    }

    /// Waits for input, and hands each whole message to `handle` with the earliest time that it can have been sent.
    pub async fn read(
        &mut self,
        mut handle: impl FnMut(Frame, &mut VecDeque<OwnedFd>, Instant) -> Result<(), Violation>,
    ) -> Result<(), End> {
        // A flood must not starve the other gates.
        tokio::task::yield_now().await;
        let stream = self.stream;
        let complete = match self.receive() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let complete = stream.async_io(Interest::READABLE, || self.receive()).await?;
                self.caught_up = Instant::now();
                complete
            }
            other => other?,
        };
        if !complete || self.fds.len() > MAX_WAITING_FDS {
            violation("too many descriptors")?
        }
        let mut rest = &self.bytes[..];
        while let Some(frame) = Frame::take(&mut rest)? {
            handle(frame, &mut self.fds, self.caught_up)?;
        }
        self.bytes.drain(..self.bytes.len() - rest.len());
        Ok(())
    }

    /// Whether there was room for all descriptors.
    fn receive(&mut self) -> io::Result<bool> {
        let mut bytes = [0; MAX_MESSAGE_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS_AT_ONCE))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = recvmsg(self.stream, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.fds.extend(fds);
            }
        }
        if received.bytes == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.bytes.extend(bytes.iter().take(received.bytes));
        Ok(!received.flags.contains(ReturnFlags::CTRUNC))
    }
}

pub async fn send(stream: &UnixStream, messages: impl IntoIterator<Item = Message<OwnedFd>>) -> io::Result<()> {
    let (mut bytes, mut fds) = (Vec::new(), Vec::new());
    for message in messages {
        message.encode(&mut bytes, &mut fds);
        // No message has more than a few descriptors.
        if fds.len() >= MAX_FDS_AT_ONCE / 2 || bytes.len() >= MAX_MESSAGE_BYTES {
            flush(stream, &std::mem::take(&mut bytes), std::mem::take(&mut fds)).await?;
        }
    }
    flush(stream, &bytes, fds).await
}

async fn flush(stream: &UnixStream, mut bytes: &[u8], mut fds: Vec<OwnedFd>) -> io::Result<()> {
    while !bytes.is_empty() {
        let write = || {
            let borrowed: Vec<BorrowedFd> = fds.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS_AT_ONCE))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !borrowed.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&borrowed)) {
                return Err(ErrorKind::InvalidInput.into());
            }
            Ok(sendmsg(stream, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
        };
        let sent = stream.async_io(Interest::WRITABLE, write).await?;
        bytes = &bytes[sent..];
        fds.clear();
    }
    Ok(())
}

//! Typed messages between our processes: a 32-bit length, then JSON, and descriptors alongside.
//!
//! Reads hostile input: every reader names the largest message that it accepts.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};

const MAX_DESCRIPTORS: usize = 8;
type Header = [u8; 4];

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = Header::default().to_vec();
    serde_json::to_writer(&mut frame, message)?;
    let length = u32::try_from(frame.len() - size_of::<Header>()).map_err(io::Error::other)?;
    frame[..size_of::<Header>()].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

fn body_buffer(header: Header, limit: usize) -> io::Result<Vec<u8>> {
    let length = u32::from_be_bytes(header) as usize;
    if length > limit {
        let cause = format!("a message of {length} bytes is over the limit of {limit}");
        return Err(io::Error::new(ErrorKind::InvalidData, cause));
    }
    Ok(vec![0; length])
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    // serde's own message would quote the sender's text.
    serde_json::from_slice(body).map_err(|_| io::Error::new(ErrorKind::InvalidData, "malformed message"))
}

pub fn write(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&encode(message)?)
}

/// Descriptors that the peer attached are dropped unopened.
pub fn read<T: DeserializeOwned>(stream: impl Read, limit: usize) -> io::Result<T> {
    decode(&read_frame(stream, limit)?)
}

pub fn read_frame(mut stream: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut header = Header::default();
    stream.read_exact(&mut header)?;
    let mut body = body_buffer(header, limit)?;
    stream.read_exact(&mut body).map(|()| body)
}

pub async fn write_async(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&encode(message)?).await
}

/// Not cancel-safe: a dropped call may have consumed part of a message.
pub async fn read_async<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<T> {
    let mut header = Header::default();
    stream.read_exact(&mut header).await?;
    let mut body = body_buffer(header, limit)?;
    stream.read_exact(&mut body).await?;
    decode(&body)
}

/// One deadline for all reads, so that a message cannot be dripped in for ever.
pub struct WithDeadline<'a>(pub &'a UnixStream, pub Option<Instant>);

impl Read for WithDeadline<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.1.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left.is_some_and(|left| left.is_zero()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.0.set_read_timeout(left)?;
        self.0.read(buffer)
    }
}

/// One end for the event loop, and one to hand to a process that expects it to block.
pub fn socket_pair() -> io::Result<(tokio::net::UnixStream, OwnedFd)> {
    let (near, far) = UnixStream::pair()?;
    Ok((into_async(near)?, far.into()))
}

pub fn into_async(socket: impl Into<UnixStream>) -> io::Result<tokio::net::UnixStream> {
    let socket = socket.into();
    socket.set_nonblocking(true).and_then(|()| socket.try_into())
}

fn send_start(socket: impl AsFd, frame: &[u8], fds: &[BorrowedFd]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !control.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    Ok(rustix::io::retry_on_intr(|| sendmsg(&socket, &[IoSlice::new(frame)], &mut control, SendFlags::NOSIGNAL))?)
}

fn receive_start(socket: impl AsFd, header: &mut Header) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(&socket, &mut [IoSliceMut::new(header)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut fds = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    Ok((received.bytes, fds))
}

pub fn write_with_fds(mut socket: &UnixStream, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
    let frame = encode(message)?;
    let sent = send_start(socket, &frame, fds)?;
    socket.write_all(&frame[sent..])
}

/// Only for a trusted peer: the host takes no descriptor from a box.
pub fn read_with_fds<T: DeserializeOwned>(socket: &UnixStream, limit: usize) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut header = Header::default();
    let (received, fds) = receive_start(socket, &mut header)?;
    Ok((read(Read::chain(&header[..received], socket), limit)?, fds))
}

pub async fn write_with_fds_async(
    socket: &mut tokio::net::UnixStream,
    message: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let frame = encode(message)?;
    let sent = socket.async_io(Interest::WRITABLE, || send_start(&*socket, &frame, fds)).await?;
    socket.write_all(&frame[sent..]).await
}

/// Only for a trusted peer: the host takes no descriptor from a box.
pub async fn read_with_fds_async<T: DeserializeOwned>(
    socket: &mut tokio::net::UnixStream,
    limit: usize,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut header = Header::default();
    let (received, fds) = socket.async_io(Interest::READABLE, || receive_start(&*socket, &mut header)).await?;
    let mut rest = AsyncReadExt::chain(&header[..received], socket);
    Ok((read_async(&mut rest, limit).await?, fds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oversized_message_is_refused_from_its_header_alone() {
        let error = read::<String>(&u32::MAX.to_be_bytes()[..], 1024).unwrap_err();
        assert!(error.to_string().contains("over the limit of 1024"));
    }

    #[test]
    fn descriptors_travel_with_their_message() {
        let (near, far) = UnixStream::pair().unwrap();
        let (mut reader, writer) = io::pipe().unwrap();
        write_with_fds(&near, &"hello", &[writer.as_fd()]).unwrap();
        drop(writer);
        let (message, mut fds) = read_with_fds::<String>(&far, 64).unwrap();
        std::fs::File::from(fds.remove(0)).write_all(message.as_bytes()).unwrap();
        assert_eq!(io::read_to_string(&mut reader).unwrap(), "hello");
    }
}

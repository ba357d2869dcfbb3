//! Copies bytes between a stream and the socket or pipe that it stands for.

use std::future::pending;
use std::io;
use std::os::fd::AsFd;

use rustix::net::{Shutdown, shutdown};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::UnixStream;

use super::Stream;
use crate::readiness;

const BUFFER_BYTES: usize = 32 << 10;

/// Carries a socket both ways, until either side has closed it.
///
/// Bytes travel after a 16-bit length, and length 0 says "no more from me". yamux has a word for that too, but
/// after it a side can no longer say that it has gone.
pub async fn socket(stream: Stream, mut socket: UnixStream) -> io::Result<()> {
    let (mut from_far, mut to_far) = tokio::io::split(stream);
    let (mut from_near, mut to_near) = socket.split();
    let inward = async {
        loop {
            let mut part = vec![0; from_far.read_u16().await?.into()];
            from_far.read_exact(&mut part).await?;
            // A program that reads no more may still have something to say.
            let _ = if part.is_empty() { to_near.shutdown().await } else { to_near.write_all(&part).await };
        }
    };
    let outward = async {
        let mut part = vec![0; BUFFER_BYTES];
        loop {
            let length = from_near.read(&mut part[2..]).await?;
            part[..2].copy_from_slice(&(length as u16).to_be_bytes());
            if to_far.write_all(&part[..2 + length]).await.is_err() {
                // The far side has gone, but what it sent is still delivered.
                shutdown(from_near.as_ref(), Shutdown::Read)?;
                return pending().await;
            } else if length == 0 {
                return until_closed(from_near.as_ref()).await;
            }
        }
    };
    tokio::select! { ended = inward => ended, ended = outward => ended }
}

/// Ends when nobody can read any more what is written there.
pub async fn until_closed(end: &impl AsFd) -> io::Result<()> {
    let watched = readiness::watch(end.as_fd().try_clone_to_owned()?, Interest::WRITABLE)?;
    loop {
        let mut change = watched.writable().await?;
        if change.ready().is_write_closed() {
            return Ok(());
        }
        change.clear_ready();
    }
}

#[derive(Default)]
pub struct Counts {
    pub read: u64,
    pub written: u64,
}

/// Carries a command's input, and closes both ends after it. It never returns, and `counts` is exact when it is dropped.
pub async fn input<T>(from: impl AsyncRead + Unpin, to: impl AsyncWrite + Unpin, counts: &mut Counts) -> T {
    let copy = async {
        let (mut from, mut to, mut buffer) = (from, to, vec![0; BUFFER_BYTES]);
        while let length @ 1.. = from.read(&mut buffer).await? {
            counts.read += length as u64;
            while counts.written < counts.read {
                let left = (counts.read - counts.written) as usize;
                counts.written += to.write(&buffer[length - left..length]).await? as u64;
            }
        }
        io::Result::Ok(())
    };
    let _ = copy.await;
    pending().await
}

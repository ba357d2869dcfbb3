//! A channel over one byte stream, for a box that cannot be passed descriptors.
//!
//! Each side turns streams back into sockets and pipes, so gates, sessions and the guest see no difference.
//! Every stream has a window of its own, and one that is not read holds up no other.

pub mod guest;
pub mod host;
mod pump;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::io;
use std::task::{Poll, ready};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

use super::channel::Service;
use super::{SessionEvent, wire};

/// In both directions together. The next is refused, and the link starts afresh.
const MAX_STREAMS: usize = 4096;
/// The guest leaves further callers waiting.
const MAX_CALLS_PER_SERVICE: usize = 64;
/// By which the windows of an outer link may grow together.
const MAX_GROWTH_BYTES: usize = 16 << 20;
const SPLICE_BYTES: usize = 64 << 10;
/// Wayland passes descriptors of its own, so it cannot be carried.
pub const SERVICES: [Service; 2] = [Service::Agent, Service::Requests];

/// It ends by being dropped. Its other end then reads what was sent, and can write no more.
pub type Stream = Compat<yamux::Stream>;

/// How each of the host's streams begins. The guest answers with one byte.
#[derive(Serialize, Deserialize)]
enum Opening<O> {
    /// To be named in an order.
    Pipe,
    /// Stands for the order's socket. `pipes` are ids of streams: none, or input, output and errors, unless those share one.
    Order { order: O, pipes: Vec<u32> },
    /// The guest drops it when that process ends.
    Watch { pid: i32 },
}

/// How each of the guest's streams begins.
#[derive(Serialize, Deserialize)]
struct Calling {
    service: Service,
    /// The pid and name of the caller, and then of its ancestors.
    lineage: Vec<(i32, String)>,
}

/// What the guest sends on a session's stream.
#[derive(Serialize, Deserialize)]
struct Report {
    event: SessionEvent,
    /// How much of its input the command has read.
    input_read: u64,
}

#[derive(Clone)]
pub struct Opener(mpsc::UnboundedSender<oneshot::Sender<Stream>>);

impl Opener {
    pub async fn open(&self, first: &(impl Serialize + Sync)) -> io::Result<Stream> {
        let (give, opened) = oneshot::channel();
        let _ = self.0.send(give);
        let mut stream = opened.await.map_err(|_| io::ErrorKind::NotConnected)?;
        wire::write_async(&mut stream, first).await.map(|()| stream)
    }
}

pub async fn next(arrivals: &Mutex<mpsc::Receiver<Stream>>) -> io::Result<Stream> {
    arrivals.lock().await.recv().await.ok_or_else(|| io::ErrorKind::NotConnected.into())
}

fn id_of(stream: &Stream) -> u32 {
    stream.get_ref().id().val()
}

/// Streams over a link of which the guest's is only one. That one carries all commands, so windows may grow.
pub fn begin_outer(
    link: impl AsyncRead + AsyncWrite + Unpin,
    is_hosts_end: bool,
    max_waiting: usize,
) -> (Opener, mpsc::Receiver<Stream>, impl Future<Output = ()>) {
    begin(link, if is_hosts_end { yamux::Mode::Client } else { yamux::Mode::Server }, max_waiting, MAX_GROWTH_BYTES)
}

/// Copies both ways, and passes on the end of each.
pub async fn splice(
    one: &mut (impl AsyncRead + AsyncWrite + Unpin),
    other: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(one, other, SPLICE_BYTES, SPLICE_BYTES).await.map(drop)
}

/// Also returns the streams that the other side opens, of which any past `max_waiting` are refused, and the future that
/// moves all bytes until the link fails.
fn begin(
    link: impl AsyncRead + AsyncWrite + Unpin,
    mode: yamux::Mode,
    max_waiting: usize,
    growth: usize,
) -> (Opener, mpsc::Receiver<Stream>, impl Future<Output = ()>) {
    let mut config = yamux::Config::default();
    config.set_max_num_streams(MAX_STREAMS);
    config.set_max_connection_receive_window(Some(MAX_STREAMS * yamux::DEFAULT_CREDIT as usize + growth));
    let mut connection = yamux::Connection::new(link.compat(), config, mode);
    let ((opener, mut wanted), (arrive, arrivals)) = (mpsc::unbounded_channel(), mpsc::channel(max_waiting));
    let mut waiting: Option<oneshot::Sender<Stream>> = None;
    let drive = poll_fn(move |context| {
        loop {
            while let Poll::Ready(arrived) = connection.poll_next_inbound(context) {
                let Some(Ok(stream)) = arrived else { return Poll::Ready(()) };
                let _ = arrive.try_send(stream.compat());
            }
            if waiting.is_none() {
                let Some(next) = ready!(wanted.poll_recv(context)) else { return Poll::Ready(()) };
                waiting = Some(next);
            }
            let Ok(stream) = ready!(connection.poll_new_outbound(context)) else { return Poll::Ready(()) };
            let _ = waiting.take().map(|give| give.send(stream.compat()));
        }
    });
    (Opener(opener), arrivals, drive)
}

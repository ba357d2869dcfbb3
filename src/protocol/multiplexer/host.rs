//! The host's end of a multiplexed link.
//!
//! Reads hostile input: all that the guest sends. It names its callers too, as a box can disguise them anyway.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use super::pump::{self, Counts};
use super::{Calling, MAX_CALLS_PER_SERVICE, Opener, Opening, Report, SERVICES, Stream, id_of, next};
use crate::protocol::channel::{Call, Caller, Channel, Link, Program};
use crate::protocol::rate::Rate;
use crate::protocol::{MAX_FROM_BOX_BYTES, Order, SessionEvent, accept, wire};

/// Twice the guest's limit, since we learn later than it does that a call is over.
const MAX_CALLS: usize = 2 * SERVICES.len() * MAX_CALLS_PER_SERVICE;
/// Further ones wait. With four streams for a command, these and the calls stay below the link's limit.
const MAX_CONNECTIONS: usize = 2048;
const MAX_COMMANDS: usize = 320;
const CALLING_TIMEOUT: Duration = Duration::from_secs(10);
const TIME_PER_CALL: Duration = Duration::from_micros(500);

/// Makes `link` the channel's way to its guest, until the link fails.
pub async fn serve(link: impl AsyncRead + AsyncWrite + Unpin, channel: &Arc<Channel>) {
    let (opener, arrivals, drive) = super::begin(link, yamux::Mode::Client, MAX_CALLS, 0);
    let [connections, commands] = [MAX_CONNECTIONS, MAX_COMMANDS].map(|most| Arc::new(Semaphore::new(most)));
    let (orders, arrivals) = (Orders { opener, connections, commands }, Mutex::new(arrivals));
    channel.connect(Link::Multiplexed(orders.clone())).await;
    let rate = Rate::new(MAX_CALLS as u32, TIME_PER_CALL);
    let attend = |stream| take_call(stream, orders.clone(), Arc::clone(channel));
    tokio::select! { () = drive => {}, () = accept::serve(MAX_CALLS, &rate, || next(&arrivals), attend) => {} }
}

async fn take_call(mut stream: Stream, orders: Orders, channel: Arc<Channel>) -> io::Result<()> {
    let Calling { service, lineage } =
        timeout(CALLING_TIMEOUT, wire::read_async(&mut stream, MAX_FROM_BOX_BYTES)).await??;
    if !SERVICES.contains(&service) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let (near, far) = UnixStream::pair()?;
    channel.deliver(service, Call { stream: far, caller: Box::new(Claimed { lineage, orders }) }).await;
    pump::socket(stream, near).await
}

struct Claimed {
    lineage: Vec<(i32, String)>,
    orders: Orders,
}

impl Caller for Claimed {
    fn command(&self) -> i32 {
        self.lineage.last().map_or(0, |(pid, _)| *pid)
    }

    fn outermost(&self, names: &[&str]) -> Option<Program> {
        let (pid, orders) = (self.lineage.iter().rfind(|(_, name)| names.contains(&&**name))?.0, self.orders.clone());
        let watch = async move { orders.open(&Opening::Watch { pid }).await?.read_u8().await };
        Some(Program { id: pid, ended: Box::pin(async { _ = watch.await }) })
    }
}

#[derive(Clone)]
pub struct Orders {
    opener: Opener,
    connections: Arc<Semaphore>,
    commands: Arc<Semaphore>,
}

impl Orders {
    async fn open(&self, opening: &Opening<&Order>) -> io::Result<Stream> {
        let mut stream = self.opener.open(opening).await?;
        stream.read_u8().await.map(|_| stream)
    }

    async fn carry(&self, pipe: BorrowedFd<'_>) -> io::Result<(Stream, OwnedFd)> {
        Ok((self.open(&Opening::Pipe).await?, pipe.try_clone_to_owned()?))
    }

    /// Takes the descriptors that a local link would pass on, and relays them from here on.
    pub async fn send(&self, order: &Order, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let (socket, pipes) = fds.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let socket = wire::into_async(socket.try_clone_to_owned()?)?;
        let room = if pipes.is_empty() { &self.connections } else { &self.commands };
        let place = Arc::clone(room).acquire_owned().await.map_err(io::Error::other)?;
        let [_, output, errors] = pipes else {
            let stream = self.open(&Opening::Order { order, pipes: Vec::new() }).await?;
            tokio::spawn(pump::socket(stream, socket).map(|_| drop(place)));
            return Ok(());
        };
        // One pipe for both outputs keeps their lines in order.
        let is_merged = rustix::fs::fstat(output)?.st_ino == rustix::fs::fstat(errors)?.st_ino;
        let mut carried = try_join_all(pipes[..if is_merged { 2 } else { 3 }].iter().map(|fd| self.carry(*fd))).await?;
        let pipes = carried.iter().map(|(stream, _)| id_of(stream)).collect();
        let stream = self.open(&Opening::Order { order, pipes }).await?;
        tokio::spawn(relay_session(stream, socket, carried.remove(0), carried).map(|_| drop(place)));
        Ok(())
    }
}

async fn relay_session(
    stream: Stream,
    mut socket: UnixStream,
    (to_command, input): (Stream, OwnedFd),
    outputs: Vec<(Stream, OwnedFd)>,
) -> io::Result<()> {
    let (mut from_guest, mut to_guest) = tokio::io::split(stream);
    let (mut from_cli, mut to_cli) = socket.split();
    let last_report = async {
        loop {
            match wire::read_async(&mut from_guest, MAX_FROM_BOX_BYTES).await? {
                Report { event: event @ SessionEvent::Started { .. }, .. } => {
                    wire::write_async(&mut to_cli, &event).await?
                }
                last => return io::Result::Ok(last),
            }
        }
    };
    let mut taken = Counts::default();
    // The last event tells the CLI that all output is in its pipes, so it waits for that output.
    let (last, _) = tokio::select! {
        ending = async { tokio::join!(last_report, join_all(outputs.into_iter().map(deliver))) } => ending,
        never = pump::input(pipe::Receiver::from_owned_fd(input)?, to_command, &mut taken) => never,
        hung_up = tokio::io::copy(&mut from_cli, &mut to_guest) => return hung_up.map(drop),
    };
    let Report { mut event, input_read } = last?;
    if let SessionEvent::Exited { unread_input, .. } = &mut event {
        *unread_input = taken.read.saturating_sub(input_read);
    }
    wire::write_async(&mut to_cli, &event).await
}

async fn deliver((mut stream, pipe): (Stream, OwnedFd)) -> io::Result<()> {
    let mut sender = pipe::Sender::from_owned_fd(pipe.try_clone()?)?;
    tokio::select! {
        copied = tokio::io::copy(&mut stream, &mut sender) => copied.map(drop),
        unread = pump::until_closed(&pipe) => unread,
    }
}

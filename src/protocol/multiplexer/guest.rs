//! The guest's end of a multiplexed link.

use std::collections::HashMap;
use std::fs::File;
use std::future::pending;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::pump::{self, Counts};
use super::{Calling, MAX_CALLS_PER_SERVICE, Opener, Opening, Report, SERVICES, Stream, id_of};
use crate::protocol::channel::Service;
use crate::protocol::rate::Rate;
use crate::protocol::{MAX_FROM_HOST_BYTES, Order, SessionEvent, accept, wire};
use crate::sync::lock;
use crate::{process, readiness};

const BUFFER_BYTES: usize = 64 << 10;

/// Serves until the link fails. `listeners` are those of [`SERVICES`].
///
/// `obey` gets each order with its descriptors, as from a local link. What it returns is kept until the host has
/// all of a command's output.
pub async fn serve<K: Send + 'static>(
    link: impl AsyncRead + AsyncWrite + Unpin,
    listeners: Vec<UnixListener>,
    obey: impl Fn(Order, Vec<OwnedFd>) -> K + Clone + Send + 'static,
) {
    let (opener, mut arrivals, drive) = super::begin(link, yamux::Mode::Server, super::MAX_STREAMS, 0);
    let _calls: JoinSet<()> =
        listeners.into_iter().zip(SERVICES).map(|(it, service)| take_calls(it, service, opener.clone())).collect();
    let pipes = Arc::new(Mutex::default());
    let take_streams = async {
        while let Some(stream) = arrivals.recv().await {
            tokio::spawn(attend(stream, Arc::clone(&pipes), obey.clone()));
        }
    };
    tokio::select! { () = drive => {}, () = take_streams => {} }
}

async fn take_calls(listener: UnixListener, service: Service, opener: Opener) {
    let attend = |(socket, _): (UnixStream, _)| {
        let opener = opener.clone();
        async move {
            let lineage = process::lineage(socket.peer_cred()?.pid().unwrap_or_default());
            let calling = Calling { service, lineage: lineage.map(|it| (it.pid, it.name)).collect() };
            pump::socket(opener.open(&calling).await?, socket).await
        }
    };
    accept::serve(MAX_CALLS_PER_SERVICE, &Rate::unlimited(), || listener.accept(), attend).await;
}

async fn attend<K>(
    mut stream: Stream,
    waiting_pipes: Arc<Mutex<HashMap<u32, Stream>>>,
    obey: impl Fn(Order, Vec<OwnedFd>) -> K,
) -> io::Result<()> {
    let opening = wire::read_async(&mut stream, MAX_FROM_HOST_BYTES).await?;
    stream.write_u8(0).await?;
    match opening {
        Opening::Pipe => _ = lock(&waiting_pipes).insert(id_of(&stream), stream),
        Opening::Watch { pid } => tokio::select! { () = readiness::until_ended(pid) => {}, _ = stream.read_u8() => {} },
        Opening::Order { order, pipes } => {
            let (near, far) = wire::socket_pair()?;
            let mut pipes: Vec<Stream> = pipes.iter().filter_map(|id| lock(&waiting_pipes).remove(id)).collect();
            if pipes.is_empty() {
                drop(obey(order, vec![far]));
                return pump::socket(stream, near).await;
            }
            let start = move |pipes: [OwnedFd; 3]| obey(order, [far].into_iter().chain(pipes).collect());
            relay_session(stream, near, pipes.remove(0), pipes, start).await?;
        }
    }
    Ok(())
}

/// The user's, like the pipes of a local link, so that a command can open /dev/stdout.
fn users_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    let user = crate::protocol::User::of_this_box();
    let _ = std::os::unix::fs::fchown(&reader, Some(user.id), Some(user.group));
    Ok((reader.into(), writer.into()))
}

async fn relay_session<K>(
    stream: Stream,
    mut socket: UnixStream,
    input: Stream,
    outputs: Vec<Stream>,
    start: impl FnOnce([OwnedFd; 3]) -> K,
) -> io::Result<()> {
    let ((stdin, to_stdin), (from_stdout, stdout)) = (users_pipe()?, users_pipe()?);
    let (from_stderr, stderr) = (outputs.len() > 1).then(users_pipe).transpose()?.unzip();
    let stderr = stderr.map_or_else(|| stdout.try_clone(), Ok)?;
    let _kept = start([stdin.try_clone()?, stdout, stderr]);

    let (mut from_host, mut to_host) = tokio::io::split(stream);
    let (mut from_session, mut to_session) = socket.split();
    let (running, ended) = watch::channel(());
    let report = async {
        let mut fed = Counts::default();
        let last_event = async {
            loop {
                match wire::read_async(&mut from_session, MAX_FROM_HOST_BYTES).await? {
                    event @ SessionEvent::Started { .. } => {
                        wire::write_async(&mut to_host, &Report { event, input_read: 0 }).await?
                    }
                    last => return io::Result::Ok(last),
                }
            }
        };
        let event = tokio::select! {
            event = last_event => event?,
            never = pump::input(input, pipe::Sender::from_owned_fd(to_stdin)?, &mut fed) => never,
        };
        drop(running);
        let input_read = fed.written.saturating_sub(rustix::io::ioctl_fionread(&stdin)?);
        wire::write_async(&mut to_host, &Report { event, input_read }).await?;
        pending().await
    };
    let pipes = [from_stdout].into_iter().chain(from_stderr);
    let send = async {
        join_all(pipes.zip(outputs).map(|(pipe, stream)| send_output(pipe, stream, ended.clone()))).await;
        pending().await
    };
    // The host drops the stream when it has everything, or when the CLI has gone.
    tokio::select! {
        done = tokio::io::copy(&mut from_host, &mut to_session) => done.map(drop),
        failed = report => failed,
        never = send => never,
    }
}

/// Sends all that was written before the command ended.
async fn send_output(pipe: OwnedFd, mut stream: Stream, mut ended: watch::Receiver<()>) -> io::Result<()> {
    let (mut pipe, mut buffer) = (pipe::Receiver::from_owned_fd(pipe)?, vec![0; BUFFER_BYTES]);
    loop {
        tokio::select! {
            biased;
            _ = ended.changed() => break,
            // The host's reader has gone, so the command's next write must fail.
            _ = stream.read_u8() => return Ok(()),
            read = pipe.read(&mut buffer) => match read? {
                0 => return Ok(()),
                length => stream.write_all(&buffer[..length]).await?,
            },
        }
    }
    let left = rustix::io::ioctl_fionread(pipe.as_fd())?;
    tokio::io::copy(&mut (&mut pipe).take(left), &mut stream).await?;
    // A detached program may go on writing, and would die without a reader.
    let mut rest = File::from(pipe.into_blocking_fd()?);
    std::thread::Builder::new().spawn(move || io::copy(&mut rest, &mut io::sink())).map(drop)
}

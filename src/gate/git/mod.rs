//! The git gate: the host logs in to the server, and runs only the approved service on the approved repository.
//!
//! Reads hostile input: the request, and the start of a push. The box gets the git stream and never a signature.

mod command;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod login;
mod operation;
mod remote;
mod route;
mod server;

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use command::{Access, Service};
use login::Login;
use operation::{Attempt, Operations, Refusals, Running};
use remote::Remote;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, client};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};

use super::push::Commands;
use super::{Context, outbound};
use crate::error::{Context as _, Error, Result};
use crate::keys::attachments;
use crate::protocol::channel::{Peer, Program};
use crate::protocol::{GitFrame, GitRequest};
use crate::{readiness, text};

/// How long one answer holds while hooks run and LFS files are moved.
const MAX_ANSWER_AGE: Duration = Duration::from_secs(60 * 60);
const MAX_CONNECTION_TIME: Duration = Duration::from_secs(6 * 60 * 60);
const UPLOAD_BUFFER_BYTES: usize = 64 << 10;
const MAX_MESSAGE_CHARS: usize = 1024;
const CONNECTION_LOST: u8 = 255;

/// What the gate remembers of the git commands that are running in one box.
#[derive(Default)]
pub(super) struct Memory {
    operations: Operations,
    refusals: Refusals,
}

/// Why the gate does not serve a request.
enum Stop {
    /// The box may try plain ssh, where the agent asks its own question.
    Fallback(String),
    /// For a fault in the box's own words.
    Invalid(Error),
    /// The reason may hold what the host's ssh config makes of the box's words, so only the user hears it.
    Refused(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

async fn send(to_box: &mut (impl AsyncWrite + Unpin), frame: GitFrame, bytes: &[u8]) -> io::Result<()> {
    to_box.write_all_buf(&mut bytes::Buf::chain(&frame.header(bytes.len())[..], bytes)).await
}

pub async fn serve(mut stream: UnixStream, peer: Peer<'_>, request: GitRequest, context: &Context) -> io::Result<()> {
    // With no interest in data, this wakes only when the client has gone, which withdraws its prompt.
    let hung_up = readiness::watch(stream.as_fd().try_clone_to_owned()?, Interest::PRIORITY)?;
    let outcome = tokio::select! {
        outcome = run(&mut stream, peer, &request, context) => outcome,
        () = tokio::time::sleep(MAX_CONNECTION_TIME) => Err(Error::new("the git connection was open for too long").into()),
        _ = hung_up.ready(Interest::PRIORITY) => return Ok(()),
    };
    let (frame, for_box) = match outcome {
        Ok(status) => return send(&mut stream, GitFrame::Exit, &[status]).await,
        Err(Stop::Fallback(why)) => {
            context.log.event("git", "passed", &why);
            (GitFrame::Fallback, why)
        }
        Err(Stop::Invalid(why)) => {
            context.log.event("git", "refused", &why.to_string());
            (GitFrame::Refused, why.to_string())
        }
        Err(Stop::Refused(why)) => {
            context.log.event("git", "refused", &why.to_string());
            context.tell_user(peer, &why.to_string());
            let name = &context.name;
            (GitFrame::Refused, format!("that was denied or has failed; on the host, `litterbox log {name}` says why"))
        }
    };
    send(&mut stream, frame, text::line(&for_box, MAX_MESSAGE_CHARS).as_bytes()).await
}

async fn run(stream: &mut UnixStream, peer: Peer<'_>, request: &GitRequest, context: &Context) -> Result<u8, Stop> {
    let not_git = || Stop::Fallback("the remote command is no git service".to_owned());
    let (service, path) = command::parse(&request.command).ok_or_else(not_git)?.map_err(Stop::Invalid)?;
    if attachments::of(&context.paths, &context.name)?.is_empty() {
        return Err(Stop::Fallback(format!("no key is attached to {}", context.name)));
    }
    let remote = Remote::resolve(&context.paths, request, path)?;
    let claim = request.claim.as_ref().filter(|_| service.access == Access::Push).and_then(Commands::claimed);
    let git = peer.and_then(|caller| caller.outermost(&["git", "git-lfs"]));
    let attempt = Attempt::new(git.as_ref().map(|git| git.id), &remote, service);
    context.git.refusals.check(&attempt)?;
    let opened = open(context, peer, git, remote, service, claim).await;
    let no_algorithm = || Stop::Fallback("the server needs an algorithm that only OpenSSH has".to_owned());
    let (login, channel, mut running) =
        opened.inspect_err(|why| context.git.refusals.note(attempt, why))?.ok_or_else(no_algorithm)?;

    let _counted = context.network.count(&login.remote.host, login.remote.port);
    let lost = "the connection to the server was lost";
    if let Some(version @ ("version=1" | "version=2")) = request.protocol.as_deref() {
        channel.set_env(false, "GIT_PROTOCOL", version).await.context(lost)?;
    }
    channel.exec(true, service.command_on(&login.remote.path)).await.context(lost)?;
    send(stream, GitFrame::Ready, &[]).await.context("git has gone")?;
    let (from_server, to_server) = channel.split();
    let (mut from_box, to_box) = stream.split();
    let upload = async {
        if service.access == Access::Push {
            let commands = tokio::time::timeout(MAX_ANSWER_AGE, Commands::read(&mut from_box)).await;
            running = None;
            let commands = commands.context("the push took too long to begin")??;
            if commands.is_empty() {
                // Nothing was asked, so nothing of the box's is sent.
                return relay_up(&b"0000"[..], &to_server).await;
            }
            login.approve_refs(context, peer, &commands).await?;
            to_server.data_bytes(commands.bytes).await.context(lost)?;
        }
        relay_up::<ReadHalf>(from_box, &to_server).await
    };
    let undialled = std::sync::OnceLock::new();
    let upload = async {
        let withdrawn = outbound::withdrawn(context, &login.remote.host, login.remote.port, &undialled);
        let until_withdrawn = async {
            withdrawn.await;
            Result::<()>::Err(Error::new("the box's network rules no longer allow this server"))
        };
        tokio::try_join!(upload, until_withdrawn).map(drop)
    };
    let outcome = relay_down(from_server, to_box, upload).await;
    let _ = to_server.close().await;
    if let Some(running) = running.filter(|_| service.access != Access::Push) {
        running.linger();
    }
    Ok(outcome?)
}

/// A channel on the login that this git already has, or else on a new one.
async fn open(
    context: &Context,
    peer: Peer<'_>,
    git: Option<Program>,
    remote: Remote,
    service: Service,
    claim: Option<Commands>,
) -> Result<Option<(Arc<Login>, Channel<client::Msg>, Option<Running>)>> {
    if let Some(login) = git.as_ref().and_then(|git| context.git.operations.find(git.id, &remote, service)) {
        login.ensure_attached(context)?;
        outbound::authorize(context, &login.remote.host, login.remote.port).await?;
        // A fetch that nobody answered needs its grant still to stand, which a new login checks.
        if (login.answered || service.access == Access::UploadLfs)
            && let Ok(channel) = login.server.open_channel().await
        {
            if service.access == Access::UploadLfs {
                login.approve_lfs_upload(context, peer).await?;
            }
            return Ok(Some((login, channel, None)));
        }
    }
    let Some(login) = Login::open(context, peer, remote, service.access, claim).await?.map(Arc::new) else {
        return Ok(None);
    };
    let channel = login.server.open_channel().await?;
    let is_worth_keeping = login.answered || service.access == Access::Push;
    let running = git.filter(|_| is_worth_keeping).map(|git| context.git.operations.begin(git, &login));
    Ok(Some((login, channel, running)))
}

/// If either side breaks off, the server's exit status tells the story.
async fn relay_up<R: AsyncReadExt + Unpin>(mut from_box: R, to_server: &ChannelWriteHalf<client::Msg>) -> Result<()> {
    let mut buffer = vec![0; UPLOAD_BUFFER_BYTES];
    while let Ok(length @ 1..) = from_box.read(&mut buffer).await {
        if to_server.data_bytes(buffer[..length].to_vec()).await.is_err() {
            break;
        }
    }
    let _ = to_server.eof().await;
    Ok(())
}

/// Returns the service's exit status. A failed `upload` ends it between two frames.
async fn relay_down(
    mut from_server: ChannelReadHalf,
    mut to_box: WriteHalf<'_>,
    upload: impl Future<Output = Result<()>>,
) -> Result<u8> {
    let (refuse, mut refused) = tokio::sync::mpsc::channel(1);
    let upload = async {
        if let Err(error) = upload.await {
            let _ = refuse.send(error).await;
        }
        std::future::pending().await
    };
    let download = async {
        let mut status = CONNECTION_LOST;
        loop {
            let message = tokio::select! {
                Some(error) = refused.recv() => return Err(error),
                message = from_server.wait() => message,
            };
            let mut pass = async |frame, data: &[u8]| send(&mut to_box, frame, data).await.context("git has gone");
            match message {
                Some(ChannelMsg::Data { data }) => pass(GitFrame::Output, &data).await?,
                Some(ChannelMsg::ExtendedData { data, .. }) => pass(GitFrame::Errors, &data).await?,
                Some(ChannelMsg::ExitStatus { exit_status: told }) => {
                    status = told.try_into().unwrap_or(CONNECTION_LOST)
                }
                Some(ChannelMsg::Failure) => return Err(Error::new("the server refused to run git")),
                Some(ChannelMsg::Close) | None => return Ok(status),
                Some(_) => {}
            }
        }
    };
    tokio::select! {
        outcome = download => outcome,
        never = upload => never,
    }
}

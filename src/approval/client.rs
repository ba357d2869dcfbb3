//! Calls to the keeper. Only a gate's request starts it: without one, nothing waits.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::protocol::{Call, MAX_MESSAGE_BYTES, Question, Reply, Selection, Status, VERSION, Verdict};
use super::{Answer, Request, RequestId, standing};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::host::paths::Paths;
use crate::host::{daemon, socket};
use crate::keys::Passphrase;
use crate::protocol::wire;

const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const START_ATTEMPTS: u32 = 50;
const PAUSE_BETWEEN_STARTS: Duration = Duration::from_millis(100);
const UNREACHABLE: &str = "cannot reach the keeper";

/// Whether a keeper of our version greeted. One that is just exiting counts as absent.
fn greeted(greeting: io::Result<u32>, keeper: Option<BorrowedFd>) -> Result<bool> {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    match greeting {
        Ok(VERSION) => Ok(true),
        Ok(_) => {
            let process = keeper.and_then(|keeper| rustix::net::sockopt::socket_peercred(keeper).ok());
            let end_it = process.map_or("end it".to_owned(), |process| format!("run `kill {}`", process.pid));
            Err(Error::new("the running keeper belongs to another version of Litterbox")
                .kind(ErrorKind::OtherVersion)
                .hint(format!("stop your boxes, then {end_it}; that locks your keys")))
        }
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset | UnexpectedEof) => {
            Ok(false)
        }
        Err(error) => Err(error).context(UNREACHABLE),
    }
}

fn unexpected(reply: Reply) -> Error {
    match reply {
        Reply::Failed(error) => error,
        _ => Error::new("the keeper's reply does not fit the question"),
    }
}

/// `None` if no keeper is running.
fn connect(paths: &Paths) -> Result<Option<std::os::unix::net::UnixStream>> {
    let stream = match socket::connect_to_helper(&paths.keeper_socket()) {
        Ok(stream) => stream,
        Err(error) => return greeted(Err(error), None).map(|_| None),
    };
    stream.set_read_timeout(Some(REPLY_TIMEOUT)).context(UNREACHABLE)?;
    Ok(greeted(wire::read(&stream, MAX_MESSAGE_BYTES), Some(stream.as_fd()))?.then_some(stream))
}

/// Comes before a key is attached: a keeper of another version would pass on the grants that it could not [`forget`].
pub fn ensure_own_version(paths: &Paths) -> Result<()> {
    connect(paths).map(drop)
}

fn call(paths: &Paths, call: &Call) -> Result<Option<Reply>> {
    let Some(stream) = connect(paths)? else { return Ok(None) };
    wire::write(&stream, call).and_then(|()| wire::read(&stream, MAX_MESSAGE_BYTES)).map(Some).context(UNREACHABLE)
}

pub fn status(paths: &Paths) -> Result<Status> {
    let mut status = match call(paths, &Call::Status)? {
        None => Status::default(),
        Some(Reply::Status(status)) => status,
        Some(other) => return Err(unexpected(other)),
    };
    status.grants.extend(standing::list(paths)?);
    Ok(status)
}

/// Returns false, and leaves the request waiting, if the passphrase was wrong.
pub fn answer(paths: &Paths, id: RequestId, answer: Answer, passphrase: Option<Passphrase>) -> Result<bool> {
    match call(paths, &Call::Answer { id, answer, passphrase })? {
        None => Err(super::queue::not_waiting(id)),
        Some(Reply::Done) => Ok(true),
        Some(Reply::WrongPassphrase) => Ok(false),
        Some(other) => Err(unexpected(other)),
    }
}

/// Returns how many grants ended.
pub fn revoke(paths: &Paths, selection: Selection, id: Option<RequestId>) -> Result<usize> {
    // Both are tried, so that a full disk keeps no timed grant alive.
    let standing = standing::revoke(paths, &selection, id);
    Ok(end(paths, &Call::Revoke { selection, id })? + standing?)
}

/// Returns how many requests were denied.
pub fn deny_all(paths: &Paths, selection: Selection) -> Result<usize> {
    end(paths, &Call::DenyAll(selection))
}

fn end(paths: &Paths, what: &Call) -> Result<usize> {
    match call(paths, what)? {
        None => Ok(0),
        Some(Reply::Ended(count)) => Ok(count),
        Some(other) => Err(unexpected(other)),
    }
}

pub fn forget(paths: &Paths, selection: Selection) -> Result<()> {
    // Both are tried, as in `revoke`.
    let standing = standing::revoke(paths, &selection, None);
    match standing.and(call(paths, &Call::Forget(selection)))? {
        None | Some(Reply::Done) => Ok(()),
        Some(other) => Err(unexpected(other)),
    }
}

/// As [`forget`], for a box or an attachment that is gone, which a keeper of another version must not hold up.
/// That one reads the attachments before each signature, and serves no box that this version starts.
pub fn forget_removed(paths: &Paths, selection: Selection) -> Result<()> {
    forget(paths, selection).or_else(|error| if error.kind == ErrorKind::OtherVersion { Ok(()) } else { Err(error) })
}

/// A supervisor's line to the keeper. From its first request on, the keeper stays for as long as this is kept.
pub struct Client {
    paths: Paths,
    hold: Mutex<Option<UnixStream>>,
}

impl Client {
    pub fn new(paths: Paths) -> Self {
        Self { paths, hold: Mutex::default() }
    }

    async fn connect(&self) -> Result<Option<UnixStream>> {
        let mut stream = match socket::connect_to_helper(&self.paths.keeper_socket()).and_then(wire::into_async) {
            Ok(stream) => stream,
            Err(error) => return greeted(Err(error), None).map(|_| None),
        };
        let greeting = timeout(REPLY_TIMEOUT, wire::read_async(&mut stream, MAX_MESSAGE_BYTES)).await;
        Ok(greeted(greeting.context(UNREACHABLE)?, Some(stream.as_fd()))?.then_some(stream))
    }

    async fn connect_or_start(&self) -> Result<UnixStream> {
        for attempt in 0..START_ATTEMPTS {
            if let Some(stream) = self.connect().await? {
                return Ok(stream);
            }
            if attempt > 0 {
                sleep(PAUSE_BETWEEN_STARTS).await;
            }
            let paths = self.paths.clone();
            tokio::task::spawn_blocking(move || daemon::start("keeper", ["keeper"], &paths))
                .await
                .context(UNREACHABLE)??;
        }
        Err(Error::new(UNREACHABLE).hint("end the `litterbox keeper` process, and try again"))
    }

    async fn call(&self, call: &Call) -> Result<UnixStream> {
        let mut hold = self.hold.lock().await;
        let mut stream = self.connect_or_start().await?;
        let is_open = |held: &UnixStream| held.try_read(&mut [0]).is_err_and(|e| e.kind() == io::ErrorKind::WouldBlock);
        if !hold.as_ref().is_some_and(is_open) {
            let mut held = self.connect_or_start().await?;
            wire::write_async(&mut held, &Call::Hold).await.context(UNREACHABLE)?;
            *hold = Some(held);
        }
        drop(hold);
        wire::write_async(&mut stream, call).await.map(|()| stream).context(UNREACHABLE)
    }

    pub async fn is_granted(&self, request: Request) -> Result<bool> {
        let mut stream = self.call(&Call::IsGranted(request)).await?;
        match wire::read_async(&mut stream, MAX_MESSAGE_BYTES).await.context(UNREACHABLE)? {
            Reply::Granted(granted) => Ok(granted),
            other => Err(unexpected(other)),
        }
    }

    /// Waits for the verdict. Dropping the future withdraws the request.
    pub async fn ask(&self, question: Question, tell_user: impl Fn(String)) -> Result<Verdict> {
        let mut stream = self.call(&Call::Ask(question)).await?;
        loop {
            match wire::read_async(&mut stream, MAX_MESSAGE_BYTES).await.context("the keeper gave no answer")? {
                Reply::Notice(line) => tell_user(line),
                Reply::Verdict(verdict) => return Ok(verdict),
                other => return Err(unexpected(other)),
            }
        }
    }
}

//! The control socket, on which the CLI reaches the supervisor. No box can see it.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};

use super::Supervisor;
use crate::backend::{Choices, Handle, remote};
use crate::error::{Context, Error, Result};
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::host::socket;
use crate::name::BoxName;
use crate::process;
use crate::protocol::channel::Unreachable;
use crate::protocol::rate::Rate;
use crate::protocol::{MAX_FROM_HOST_BYTES, Order, Run, accept, wire};

pub const MAX_REPLY_BYTES: usize = 1 << 20;
pub const REPLY_TIME: Duration = Duration::from_secs(60);
/// That of a [`Request::Enter`] for a detached session, which an earlier supervisor must refuse.
pub const DETACHING_VERSION: u32 = 2;
const STOPPING_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Comes with the descriptors of [`Order::Run`].
    Enter {
        version: u32,
        run: Box<Run>,
        desktop: Desktop,
    },
    Reload,
    /// No terminal needs to hear that these are listened on. It gets no reply.
    PassOver(BTreeSet<u16>),
}

/// Follows an accepted [`Request::Enter`], and asks for the notices about that command.
#[derive(Debug, Serialize, Deserialize)]
pub struct Follow {
    pub pid: i32,
    /// Whether a person is likely to read them.
    #[serde(default)]
    pub is_on_terminal: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Accepted { warnings: Vec<String> },
    Refused(Error),
    Notice(String),
    Reloaded { failures: Vec<Error> },
}

pub fn supervisor_pid(paths: &Paths, name: &BoxName) -> Option<i32> {
    let stream = socket::connect(&paths.control_socket(name)).ok()?;
    Some(rustix::net::sockopt::socket_peercred(stream).ok()?.pid.as_raw_pid())
}

/// For waiting until it ends. One that a signal has stopped never would, so it is woken.
pub(super) fn supervisor_process(paths: &Paths, name: &BoxName) -> Option<OwnedFd> {
    process::open(supervisor_pid(paths, name).inspect(|pid| process::wake_group_of(*pid))?).ok()
}

/// Gives a box that is stopping a moment to end, and its supervisor with it.
pub fn wait_while_stopping(paths: &Paths, name: &BoxName) {
    if let Some(supervisor) = supervisor_process(paths, name) {
        process::ends_within(&supervisor, STOPPING_TIME);
    }
}

/// Has a running box take up its changed definition. Returns the parts that failed.
pub fn reload(paths: &Paths, name: &BoxName) -> Result<Vec<Error>> {
    // On another machine it goes on under its old rules while the link is cut.
    let reconnect = || match supervisor_pid(paths, name).is_none() && remote::is_running(paths, name)? {
        true => super::start(paths, name, &Handle(remote::MARK.to_owned()), &Choices(remote::MARK.to_owned())),
        false => Ok(()),
    };
    if let Err(error) = reconnect() {
        return Ok(vec![error.within(format_args!("{name} keeps its old network rules until a command reaches it"))]);
    }
    let Ok(stream) = socket::connect_to_helper(&paths.control_socket(name)) else { return Ok(Vec::new()) };
    let _ = stream.set_read_timeout(Some(REPLY_TIME));
    let reply = wire::write(&stream, &Request::Reload).and_then(|()| wire::read(&stream, MAX_REPLY_BYTES));
    match reply.context(format_args!("cannot tell {name} of the change"))? {
        Reply::Reloaded { failures } => Ok(failures),
        Reply::Refused(error) => Err(error),
        _ => Err(Error::new("the supervisor's reply does not fit the question")),
    }
}

pub fn pass_over(paths: &Paths, name: &BoxName, ports: BTreeSet<u16>) {
    let _ = socket::connect(&paths.control_socket(name)).and_then(|it| wire::write(it, &Request::PassOver(ports)));
}

/// Only the user can connect, and each session keeps a connection, so there is no limit.
pub(super) async fn serve(listener: UnixListener, supervisor: Arc<Supervisor>) {
    let attend = |(stream, _)| answer(stream, Arc::clone(&supervisor));
    accept::serve(usize::MAX, &Rate::unlimited(), || listener.accept(), attend).await;
}

fn refusal(name: &BoxName, why: Unreachable) -> Reply {
    let cause = match why {
        Unreachable::Silent => format!("{name} is running but does not answer"),
        Unreachable::OtherVersion => format!("{name} was started by another version of Litterbox"),
    };
    Reply::Refused(Error::new(cause).hint(format!("run `litterbox stop {name}` and try again")))
}

async fn answer(mut stream: UnixStream, supervisor: Arc<Supervisor>) -> io::Result<()> {
    let name = &supervisor.context.name;
    match wire::read_with_fds_async(&mut stream, MAX_FROM_HOST_BYTES).await {
        Ok((Request::Enter { version: crate::protocol::VERSION | DETACHING_VERSION, run, desktop }, fds)) => {
            supervisor.running.wake();
            supervisor.move_to(desktop);
            let failures = supervisor.reload().await;
            let run = Run { display: crate::gate::wayland::is_offered(&supervisor.context), ..*run };
            let borrowed: Vec<BorrowedFd> = fds.iter().map(AsFd::as_fd).collect();
            let sent = supervisor.channel.open(&Order::Run(run.into()), &borrowed).await;
            drop(fds);
            let warnings = failures.iter().map(Error::to_string).chain(supervisor.channel.take_problems()).collect();
            let reply = sent.map_or_else(|why| refusal(name, why), |()| Reply::Accepted { warnings });
            wire::write_async(&mut stream, &reply).await?;
            forward_notices(stream, &supervisor).await
        }
        Ok((Request::Reload, _)) => {
            wire::write_async(&mut stream, &Reply::Reloaded { failures: supervisor.reload().await }).await
        }
        Ok((Request::PassOver(ports), _)) => {
            supervisor.pass_over(ports);
            Ok(())
        }
        _ => wire::write_async(&mut stream, &refusal(name, Unreachable::OtherVersion)).await,
    }
}

async fn forward_notices(mut stream: UnixStream, supervisor: &Supervisor) -> io::Result<()> {
    let Follow { pid, is_on_terminal } = wire::read_async(&mut stream, MAX_REPLY_BYTES).await?;
    let mut notices = supervisor.notices.subscribe(pid);
    let mut listeners = supervisor.watch_listeners();
    loop {
        tokio::select! {
            biased;
            Some(line) = notices.recv() => wire::write_async(&mut stream, &Reply::Notice(line)).await?,
            line = listeners.next(), if is_on_terminal => wire::write_async(&mut stream, &Reply::Notice(line)).await?,
            _ = stream.read_u8() => return Ok(()),
        }
    }
}

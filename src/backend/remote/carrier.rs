//! The user's own `ssh` or `kubectl`, with Litterbox at its other end.
//!
//! Reads hostile input: what that end prints before its greeting, and on standard error.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Signal, pidfd_send_signal};

use super::bundle;
use super::errand::GREETING;
use crate::definition::place::Place;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::host::paths::{FAR, IN_POD, Paths};
use crate::host::{daemon, guest_files, programs};
use crate::{process, text};

/// A login may wait for a touch of a key, or for a passphrase.
const GREETING_TIME: Duration = Duration::from_secs(120);
/// Of what a shell's settings print, and of complaints.
const MAX_NOISE_BYTES: usize = 64 << 10;
const EXIT_TIME: Duration = Duration::from_secs(1);
/// Whatever the user's settings say, that machine gets no agent, ticket, display, port or terminal.
const SSH_OPTIONS: &str = "-T -a -k -x -e none -o ClearAllForwardings=yes -o Tunnel=no -o RemoteCommand=none \
    -o PermitLocalCommand=no -o ServerAliveInterval=15 -o ConnectTimeout=20";

/// Dropping it ends the program.
pub struct Carrier {
    process: Option<OwnedFd>,
    /// It is read only after a failure. A side that floods it stalls itself.
    complaints: OwnedFd,
}

pub fn program(name: &str, package: &str) -> Result<Command> {
    let missing = || Error::new(format!("{name} is not installed")).hint(format!("install {package}"));
    let mut command = Command::new(programs::find(name).ok_or_else(missing)?);
    // Both take relative paths in their settings from there, and ours may be a project.
    command.current_dir("/");
    Ok(command)
}

/// Runs a shell there.
pub fn ssh(login: &str, port: Option<u16>) -> Result<Command> {
    let mut ssh = program("ssh", "OpenSSH's client")?;
    ssh.args(SSH_OPTIONS.split_whitespace()).args(port.map(|port| format!("-p{port}")));
    ssh.args(["--", &login.replace(['[', ']'], ""), "sh"]);
    Ok(ssh)
}

pub fn cause_of(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe => "it was closed".to_owned(),
        io::ErrorKind::WouldBlock => "it does not answer".to_owned(),
        _ => error.to_string(),
    }
}

/// Byte by byte, since what follows the greeting is for another reader.
fn next_line(mut stream: &UnixStream, room: &mut usize) -> io::Result<String> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while stream.read_exact(&mut byte).map(|()| byte != *b"\n")? {
        *room = room.checked_sub(1).ok_or_else(|| io::Error::other("it prints too much"))?;
        line.extend(byte);
    }
    *room = room.saturating_sub(1);
    Ok(String::from_utf8_lossy(&line).into_owned())
}

/// For a stream on which Litterbox has been started by other means.
pub fn expect_greeting(stream: &UnixStream) -> io::Result<bool> {
    stream.set_read_timeout(Some(GREETING_TIME))?;
    next_line(stream, &mut 80).map(|line| line == GREETING)
}

impl Carrier {
    /// `shell` runs `sh` on the other machine. It has no terminal, so that it outlives ours.
    pub fn start(paths: &Paths, place: &Place, shell: Command) -> Result<(UnixStream, Self)> {
        let spawn = || {
            let ((stream, far), (complaints, said)) = (UnixStream::pair()?, io::pipe()?);
            let mut command = daemon::in_own_scope(&shell, "link", paths).unwrap_or(shell);
            command.current_dir("/").stdin(OwnedFd::from(far.try_clone()?)).stdout(OwnedFd::from(far)).stderr(said);
            daemon::leave_terminal(&mut command);
            daemon::close_inherited(&mut command);
            let mut child = command.spawn()?;
            let process = Some(process::open(child.id().cast_signed())?);
            std::thread::Builder::new().spawn(move || child.wait())?;
            io::Result::Ok((stream, Self { process, complaints: complaints.into() }))
        };
        let (stream, carrier) = spawn().context(format_args!("cannot reach {place}"))?;
        carrier
            .bring_up(paths, place, &stream)
            .map(|()| (stream, carrier))
            .map_err(|error| error.kind(ErrorKind::Unreachable))
    }

    fn bring_up(&self, paths: &Paths, place: &Place, mut stream: &UnixStream) -> Result<()> {
        let data = if place.is_cluster() { IN_POD.0.to_owned() } else { format!("$HOME/.local/share/{FAR}") };
        let (own, build) = (rustix::system::uname(), guest_files::build_id().context("cannot read our own program")?);
        let architecture = format!("Linux {}", own.machine().to_string_lossy());
        let script = format!("data=\"{data}\" build={build} architecture='{architecture}'\n");
        let (mut room, mut other) = (MAX_NOISE_BYTES, None);
        let _ = stream.set_read_timeout(Some(GREETING_TIME)).and(stream.set_write_timeout(Some(GREETING_TIME)));
        let mut sent = stream.write_all((script + include_str!("bootstrap.sh")).as_bytes());
        let failure = loop {
            match sent.and_then(|()| {
                if room == 0 { Err(io::Error::other("it prints too much")) } else { next_line(stream, &mut room) }
            }) {
                Ok(line) if line == GREETING => return Ok(()),
                Ok(line) if line.starts_with("litterbox-far ") => break io::Error::other("it has another version"),
                Ok(line) if line == "litterbox-lacking" => {
                    let packed = bundle::pack(paths, place.is_cluster())?;
                    room /= 2;
                    sent = writeln!(stream, "{}", packed.len()).and_then(|()| stream.write_all(&packed));
                }
                Ok(line) => {
                    other = other.or(line.strip_prefix("litterbox-other ").map(|it| text::line(it, 40)));
                    sent = Ok(());
                }
                Err(error) => break error,
            }
        };
        let unreached =
            Error::new(format!("cannot reach {place}: {}", self.complaint().unwrap_or_else(|| cause_of(&failure))));
        let needs_answer =
            ["Permission denied", "verification failed"].iter().any(|words| unreached.cause.contains(words));
        Err(match (other, place) {
            (Some(other), Place::Ssh { .. }) => {
                Error::new(format!("{place} is {other}, and this program is for {architecture}"))
                    .hint(format!("install Litterbox {} there, on its PATH", env!("CARGO_PKG_VERSION")))
            }
            (Some(other), _) => Error::new(format!("the node is {other}, and this program is for {architecture}")),
            (None, Place::Ssh { login, .. }) if needs_answer => unreached.hint(format!(
                "`ssh {login} true` must work with no question on the terminal; `ssh-add` keeps a key unlocked"
            )),
            (None, _) => unreached,
        })
    }

    /// For after a failure: the program's own words, if it has said any.
    pub fn complaint(&self) -> Option<String> {
        self.process.iter().for_each(|process| _ = process::ends_within(process, EXIT_TIME));
        let mut said = vec![0; MAX_NOISE_BYTES];
        rustix::io::ioctl_fionbio(&self.complaints, true).ok()?;
        let length = rustix::io::read(&self.complaints, &mut said).ok().filter(|length| *length > 0)?;
        Some(text::line(&Vec::from_iter(String::from_utf8_lossy(&said[..length]).trim().lines()).join("; "), 1024))
    }

    /// Lets it go on, if a signal has stopped it.
    pub fn wake(&self) {
        self.process.iter().for_each(|process| _ = pidfd_send_signal(process, Signal::CONT));
    }

    /// For another process, which makes its own with [`Self::from_descriptors`].
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.process.iter().chain([&self.complaints]).map(AsFd::as_fd).collect()
    }

    pub fn from_descriptors(process: OwnedFd, complaints: OwnedFd) -> Self {
        Self { process: Some(process), complaints }
    }

    /// Leaves the program to whoever has its descriptors.
    pub fn let_go(mut self) {
        self.process = None;
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        self.process.iter().for_each(|process| _ = pidfd_send_signal(process, Signal::TERM));
        self.wake();
    }
}

//! One command: starts it, passes on signals, and reports how it ended.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

use super::account::Account;
use super::pty::Pty;
use super::reaper::{Child, Reaper};
use super::{detached, environment};
use crate::protocol::detached::Detached;
use crate::protocol::{MAX_FROM_HOST_BYTES, Run, SessionEvent, SessionOrder, layout, wire};

/// How long a command may take to end once its CLI has gone.
const HANGUP_GRACE: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

pub fn serve(run: &Run, fds: Vec<OwnedFd>, reaper: &Arc<Reaper>) {
    let Ok([socket, stdin, stdout, stderr]) = <[OwnedFd; 4]>::try_from(fds) else { return };
    let socket = UnixStream::from(socket);
    if let Some(Detached::Attach(id)) = run.detached {
        let (_awake, size) = (reaper.keep_awake(), run.terminal.map(|terminal| terminal.size));
        drop(stderr);
        let last = detached::attach(id, size, &socket, stdin.into(), stdout.into());
        let _ = wire::write(&socket, &last.unwrap_or_else(|error| SessionEvent::Failed { cause: error.to_string() }));
        return;
    }
    let last = run_command(run, &socket, [stdin, stdout, stderr], reaper)
        .unwrap_or_else(|error| SessionEvent::Failed { cause: error.to_string() });
    let _ = wire::write(&socket, &last);
    while let Ok((_, pipes)) = wire::read_with_fds::<SessionOrder>(&socket, MAX_FROM_HOST_BYTES) {
        for pipe in pipes {
            // The CLI read it without waiting.
            let _ = rustix::io::ioctl_fionbio(&pipe, false);
            let _ = thread::Builder::new().spawn(move || io::copy(&mut File::from(pipe), &mut io::sink()));
        }
    }
}

fn run_command(run: &Run, socket: &UnixStream, stdio: [OwnedFd; 3], reaper: &Arc<Reaper>) -> io::Result<SessionEvent> {
    let [stdin, stdout, stderr] = stdio;
    let mut account = Account::of(run.root);
    let variables = environment::of(run, &mut account, reaper);
    let mut command = command_for(run, &account, variables)?;
    let mut complaints = File::from(stderr.try_clone()?);
    let mut kept = None;
    let pty = match run.terminal {
        Some(terminal) if let Some(Detached::Start(id)) = run.detached => {
            kept = Some(detached::Prepared::new(id, terminal.size, account.uid, &mut command)?);
            None
        }
        Some(terminal) => {
            let (pty, inner) = Pty::open(terminal.size, account.uid, stdin, stdout)?;
            command.stdin(inner.try_clone()?).stdout(inner.try_clone()?);
            command.stderr(if terminal.takes_stderr { inner } else { stderr });
            Some(pty)
        }
        None => {
            command.stdin(stdin).stdout(stdout).stderr(stderr);
            None
        }
    };
    let child = match reaper.spawn(&mut command) {
        Ok(child) => child,
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::OutOfMemory) => return Err(error),
        Err(error) => {
            let (status, cause) = match error.kind() {
                ErrorKind::NotFound => (127, "command not found".to_owned()),
                _ => (126, error.to_string()),
            };
            let line_end = if pty.is_some() { "\r\n" } else { "\n" };
            let _ = write!(complaints, "litterbox: {}: {cause}{line_end}", command.get_program().display());
            return Ok(SessionEvent::Exited { status, unread_input: 0 });
        }
    };
    // Our copies would keep the pipes from ever reaching their end.
    drop((command, complaints));
    if let Some(kept) = kept {
        return kept.keep(child, reaper).map(|()| SessionEvent::Exited { status: 0, unread_input: 0 });
    }
    let _ = wire::write(socket, &SessionEvent::Started { pid: child.pid.as_raw_pid() });
    let status = attend(&child, socket, pty)?;
    Ok(SessionEvent::Exited { status, unread_input: 0 })
}

fn command_for(run: &Run, account: &Account, variables: environment::Variables) -> io::Result<Command> {
    let mut command = match run.command.split_first() {
        _ if run.wait.is_some() => {
            let words = layout::guest_command(Path::new(layout::BUILD).join(layout::LOADER).exists());
            let mut command = Command::new(&words[0]);
            command.args(&words[1..]).arg("wait").args(&run.wait).args(&run.command);
            command
        }
        Some((program, arguments)) => {
            let mut command = Command::new(program);
            command.args(arguments);
            command
        }
        None => {
            // Without it zsh still works.
            let _ = super::shell::set_up_zsh();
            let mut command = Command::new(&account.shell);
            command.arg0(format!("-{}", account.shell.rsplit('/').next().unwrap_or_default()));
            command
        }
    };
    let home = Path::new(if Path::new(&account.home).is_dir() { account.home.as_str() } else { "/" });
    let directory: PathBuf = home.join(run.directory.as_deref().unwrap_or_default()).components().collect();
    if !directory.is_dir() {
        return Err(io::Error::other(format!("the box has no directory {}", directory.display())));
    }
    command.env_clear().envs(variables).env("PWD", &directory).current_dir(directory);
    run_as(&mut command, account, run.terminal.is_some());
    Ok(command)
}

/// In a session of its own.
#[allow(unsafe_code)]
pub fn run_as(command: &mut Command, account: &Account, has_terminal: bool) {
    let identity = account.identity();
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe {
        command.pre_exec(move || {
            rustix::process::setsid()?;
            if has_terminal {
                rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
            }
            identity.assume()
        });
    }
}

fn attend(child: &Child, socket: &UnixStream, pty: Option<Pty>) -> io::Result<u8> {
    let signal = |group: Pid, signal: Signal| kill_process_group(group, signal).unwrap_or(());
    loop {
        let mut ready = [PollFd::new(&child.exit, PollFlags::IN), PollFd::new(socket, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut ready, None))?;
        if !ready[0].revents().is_empty() {
            break;
        }
        let foreground = pty.as_ref().and_then(Pty::foreground).unwrap_or(child.pid);
        match wire::read(socket, MAX_FROM_HOST_BYTES) {
            Ok(SessionOrder::Signal(number)) => {
                Signal::from_named_raw(number).into_iter().for_each(|it| signal(foreground, it))
            }
            Ok(SessionOrder::Resize(size)) => pty.iter().for_each(|pty| pty.resize(size)),
            Ok(SessionOrder::Discard) => {}
            Err(_) => {
                for group in [foreground, child.pid] {
                    signal(group, Signal::HUP);
                    signal(group, Signal::CONT);
                }
                let mut exit = [PollFd::new(&child.exit, PollFlags::IN)];
                if rustix::io::retry_on_intr(|| poll(&mut exit, Some(&HANGUP_GRACE)))? == 0 {
                    signal(foreground, Signal::KILL);
                    signal(child.pid, Signal::KILL);
                }
                break;
            }
        }
    }
    let mut status = [0];
    (&child.exit).read_exact(&mut status)?;
    if let Some(pty) = pty {
        pty.finish();
    }
    Ok(status[0])
}

//! Background processes that outlive the terminal which started them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::paths::Paths;
use super::{file, programs};
use crate::error::{Context, Error, Result};
use crate::protocol::{layout, wire};

const OWN_FILE: &str = "/proc/self/exe";
const MAX_REPORT_BYTES: usize = 64 << 10;

/// The directory of the copy that is running, if its own loader has started it, as on a box's other machine.
pub fn own_copy() -> Option<PathBuf> {
    std::env::current_exe().ok().filter(|it| it.ends_with(layout::LOADER)).map(|it| it.with_file_name(""))
}

fn own_file() -> Option<PathBuf> {
    own_copy().map(|copy| copy.join(layout::STARTER)).or_else(|| std::env::current_exe().ok())
}

/// The path by which another program can start Litterbox. After an upgrade it leads to the new build.
pub fn own_program() -> PathBuf {
    let path = own_file().unwrap_or_else(|| "litterbox".into());
    path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or_else(|| path.clone(), PathBuf::from)
}

/// A command that runs this very build of Litterbox, even after an upgrade replaced its file.
pub fn own_command() -> Command {
    let path = own_file().filter(|path| path.exists());
    let mut command = Command::new(path.unwrap_or_else(|| PathBuf::from(OWN_FILE)));
    command.arg0("litterbox");
    command
}

/// Gives `command` a session of its own, so that it can neither open our terminal nor get its signals.
#[allow(unsafe_code)]
pub fn leave_terminal(command: &mut Command) {
    command.env_remove("GPG_TTY");
    // SAFETY: `setsid` is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}

/// Comes after [`leave_terminal`]. The command gets HUP when this thread ends, and with `takes_terminal` its standard
/// input becomes its controlling terminal.
#[allow(unsafe_code)]
pub fn tether(command: &mut Command, takes_terminal: bool) {
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe {
        command.pre_exec(move || {
            if takes_terminal {
                rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
            }
            Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::HUP))?)
        });
    }
}

/// Our caller may have left us descriptors, as `flock` does, and a path can lead through any of them.
#[allow(unsafe_code)]
pub fn close_inherited(command: &mut Command) {
    // SAFETY: the call is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
            Ok(())
        });
    }
}

/// Lets `command` inherit `fd`, under the same number. Ours closes with the command.
#[allow(unsafe_code)]
pub fn hand_down(command: &mut Command, fd: OwnedFd) {
    // SAFETY: `fcntl` is async-signal-safe.
    unsafe { command.pre_exec(move || Ok(rustix::io::fcntl_setfd(&fd, rustix::io::FdFlags::empty())?)) };
}

/// Runs `command` in a session of its own, as nobody's child, with no descriptor of its caller's.
/// Returns its standard output and error, where those are piped.
#[allow(unsafe_code)]
pub fn detach(command: &mut Command) -> io::Result<std::process::Child> {
    leave_terminal(command.stdin(Stdio::null()).current_dir("/"));
    close_inherited(command);
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe {
        command.pre_exec(|| match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(()),
            _ => libc::_exit(0),
        });
    }
    let mut launcher = command.spawn()?;
    launcher.wait()?;
    Ok(launcher)
}

/// The same program and arguments in a systemd scope of their own, where the user has a systemd. A terminal's scope
/// takes all its processes with it when it ends, whatever their session.
pub fn in_own_scope(command: &Command, what: &str, paths: &Paths) -> Option<Command> {
    in_scope_with(command, what, &[], paths)
}

/// The same, with systemd's `properties` for the scope.
pub fn in_scope_with(command: &Command, what: &str, properties: &[String], paths: &Paths) -> Option<Command> {
    let systemd_run =
        paths.session().filter(|it| it.join("systemd/private").exists()).and_then(|_| programs::find("systemd-run"))?;
    let mut scoped = Command::new(systemd_run);
    scoped.args([
        "--user",
        "--scope",
        "--quiet",
        "--collect",
        &format!("--unit=litterbox-{what}-{}", file::random_hex()),
    ]);
    scoped.args(properties.iter().map(|it| format!("--property={it}")));
    // There it would mean systemd-run.
    let program = Some(command.get_program())
        .filter(|it| *it != OWN_FILE)
        .map_or_else(|| format!("/proc/{}/exe", std::process::id()).into(), OsStr::to_owned);
    scoped.arg(program).args(command.get_args());
    for (name, _) in command.get_envs().filter(|(_, value)| value.is_none()) {
        scoped.env_remove(name);
    }
    Some(scoped)
}

/// Starts one of our hidden subcommands and waits for its [`report_start`].
pub fn start(what: &str, args: impl IntoIterator<Item = impl AsRef<OsStr>>, paths: &Paths) -> Result<()> {
    let mut plain = own_command();
    // A systemd that does not answer is no reason to have no box.
    for mut command in in_own_scope(plain.args(args), what, paths).into_iter().chain([plain]) {
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        let launcher = detach(&mut command).context(format_args!("cannot start the {what}"))?;
        if let Some(report) = launcher.stdout.and_then(|report| wire::read(report, MAX_REPORT_BYTES).ok()) {
            return report;
        }
    }
    Err(Error::new(format!("the {what} ended while starting")))
}

/// Tells the waiting [`start`] that we are serving, or why not.
pub fn report_start(outcome: Result<(), &Error>) {
    let mut stdout = io::stdout();
    // The starter may be gone, which is no reason to stop.
    let _ = wire::write(&mut stdout, &outcome).and_then(|()| stdout.flush());
    if let Ok(null) = File::options().write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdout(null);
    }
}

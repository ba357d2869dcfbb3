//! Points programs at the filtered Wayland socket, and runs Xwayland for as long as an X11 program wants it.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::FdFlags;

use super::account::Account;
use super::reaper::Reaper;
use crate::protocol::layout;

/// Far from the numbers that desktops and `xvfb-run` pick.
const X_DISPLAY: &str = "70";
const X_SOCKETS: &str = "/tmp/.X11-unix";
const X_LOG: &str = "/run/xwayland.log";

static IS_LISTENING: Mutex<bool> = Mutex::new(false);

fn xwayland() -> Option<PathBuf> {
    ["/usr/local/bin", "/usr/bin"].into_iter().map(|dir| Path::new(dir).join("Xwayland")).find(|path| path.is_file())
}

/// The variables of a command that has a display.
pub fn variables() -> Vec<(&'static str, String)> {
    let mut variables = vec![
        ("WAYLAND_DISPLAY", layout::shared(layout::WAYLAND_SOCKET)),
        ("XDG_SESSION_TYPE", "wayland".to_owned()),
        ("ELECTRON_OZONE_PLATFORM_HINT", "auto".to_owned()),
    ];
    if *crate::sync::lock(&IS_LISTENING) {
        variables.push(("DISPLAY", format!(":{X_DISPLAY}")));
    }
    variables
}

/// Opens the X socket, once the box has Xwayland. Waiting on it takes no process, so an idle box still stops.
pub fn offer_x11(reaper: &Arc<Reaper>) -> io::Result<()> {
    let mut is_listening = crate::sync::lock(&IS_LISTENING);
    if *is_listening || xwayland().is_none() {
        return Ok(());
    }
    fs::create_dir_all(X_SOCKETS)?;
    fs::set_permissions(X_SOCKETS, Permissions::from_mode(0o1777))?;
    let path = format!("{X_SOCKETS}/X{X_DISPLAY}");
    // Both outlast a stop.
    let _ = (fs::remove_file(&path), fs::remove_file(format!("/tmp/.X{X_DISPLAY}-lock")));
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o666))?;
    listener.set_nonblocking(true)?;
    let reaper = Arc::clone(reaper);
    thread::Builder::new().spawn(move || {
        while rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&listener, PollFlags::IN)], None)).is_ok() {
            if !matches!(run_xwayland(&listener, &reaper), Ok(0)) {
                // Those who wait would start it again and again.
                while listener.accept().is_ok() {}
            }
        }
    })?;
    *is_listening = true;
    Ok(())
}

/// Returns its status, once its last client has left.
#[allow(unsafe_code)]
fn run_xwayland(listener: &UnixListener, reaper: &Reaper) -> io::Result<u8> {
    let (account, inherited) = (Account::of(false), OwnedFd::from(listener.try_clone()?));
    let mut command = Command::new(xwayland().ok_or(io::ErrorKind::NotFound)?);
    command.args([&format!(":{X_DISPLAY}"), "-terminate", "-listenfd", &inherited.as_raw_fd().to_string()]);
    if !Path::new("/dev/dri").exists() {
        // Else it loads libEGL, and aborts in an image that has none.
        command.arg("-shm");
    }
    command.envs(variables()).env("HOME", &account.home).env("XDG_RUNTIME_DIR", layout::USER_RUNTIME);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(X_LOG)?);
    let identity = account.identity();
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe {
        command.pre_exec(move || {
            rustix::io::fcntl_setfd(&inherited, FdFlags::empty())?;
            identity.assume()
        });
    }
    let (child, mut status) = (reaper.spawn(&mut command)?, [0]);
    (&child.exit).read_exact(&mut status)?;
    Ok(status[0])
}

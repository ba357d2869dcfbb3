//! Which terminals a box is drawing on. No approval or passphrase is read from those.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::host::file::Lock;
use crate::host::paths::Paths;

/// The device behind a terminal descriptor, also when it was opened as `/dev/tty`.
#[allow(unsafe_code)]
fn device_of(fd: BorrowedFd) -> Option<libc::c_uint> {
    let mut device: libc::c_uint = 0;
    // SAFETY: TIOCGDEV writes one unsigned int, and only a terminal is asked.
    (fd.is_terminal() && unsafe { libc::ioctl(fd.as_raw_fd(), libc::TIOCGDEV, &mut device) } == 0).then_some(device)
}

/// One lock file for each terminal that this process can reach.
fn lock_files(paths: &Paths) -> Vec<PathBuf> {
    let controlling = File::open("/dev/tty").ok();
    let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
    let fds = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()].into_iter().chain(controlling.as_ref().map(File::as_fd));
    let mut devices: Vec<libc::c_uint> = fds.filter_map(device_of).collect();
    devices.sort_unstable();
    devices.dedup();
    devices.iter().map(|device| paths.runtime.join("terminals").join(device.to_string())).collect()
}

/// Marks our terminals as a box's for as long as the result is kept.
pub fn lend_to_box(paths: &Paths) -> Result<Vec<Lock>> {
    lock_files(paths).iter().map(|path| Lock::shared(path)).collect()
}

/// Fails if a box can draw on our terminal, where it could forge what the user is agreeing to.
pub fn ensure_not_lent(paths: &Paths) -> Result<()> {
    // Two checks at once would otherwise take each other for a box.
    let _one_check = Lock::exclusive(&paths.runtime.join("terminals.lock"))?;
    reserve(paths).map(drop)
}

/// As [`ensure_not_lent`], and a box that wants our terminals waits for as long as the result is kept.
pub fn reserve(paths: &Paths) -> Result<Vec<Lock>> {
    let lent = || {
        Error::new("a box is using this terminal, so nothing shown here can be trusted")
            .hint("run this in another host terminal")
    };
    lock_files(paths).iter().map(|path| Lock::try_exclusive(path)?.ok_or_else(lent)).collect()
}

/// Whether there is a person to put a question to.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

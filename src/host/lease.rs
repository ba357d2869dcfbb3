//! Tells whether another program has a file open for writing, and holds up those that come to open it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

/// Linux's number, which libc does not have for every target.
const F_SETSIG: libc::c_int = 10;
const PAUSE: Duration = Duration::from_millis(2);
const TRIES: u32 = 100;

pub enum Lease {
    /// Writers wait until it is dropped.
    Held(File),
    /// Someone keeps the file open for writing.
    Busy,
    /// As for another user's file, or on NFS.
    Unavailable,
}

#[allow(unsafe_code)]
fn fcntl(file: &File, command: libc::c_int, value: libc::c_int) -> io::Result<libc::c_int> {
    // SAFETY: the descriptor is open, and the commands that this file uses take a number and touch no memory.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, value) } {
        -1 => Err(io::Error::last_os_error()),
        answer => Ok(answer),
    }
}

impl Lease {
    /// `file` is open for reading only. A writer gets a moment to finish.
    pub fn on(file: File) -> Self {
        let is_remote = rustix::fs::fstatfs(&file).is_ok_and(|found| found.f_type == rustix::fs::NFS_SUPER_MAGIC);
        // A waiting writer is announced by a signal, and the usual one would end this process.
        if is_remote || fcntl(&file, F_SETSIG, libc::SIGURG).is_err() {
            return Self::Unavailable;
        }
        for _ in 0..TRIES {
            match fcntl(&file, libc::F_SETLEASE, libc::F_RDLCK) {
                Ok(_) => return Self::Held(file),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => std::thread::sleep(PAUSE),
                Err(_) => return Self::Unavailable,
            }
        }
        Self::Busy
    }

    /// Whether someone writes the file, or waits to.
    pub fn has_writer(&self) -> bool {
        match self {
            Self::Held(file) => !matches!(fcntl(file, libc::F_GETLEASE, 0), Ok(libc::F_RDLCK)),
            Self::Busy => true,
            Self::Unavailable => false,
        }
    }
}

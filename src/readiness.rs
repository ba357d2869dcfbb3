//! Lets the event loop wait for a descriptor that is no socket, such as a pidfd.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Watches a process, which becomes readable when it ends.
pub fn of_process(pid: i32) -> io::Result<AsyncFd<OwnedFd>> {
    watch(crate::process::open(pid)?, Interest::READABLE)
}

pub async fn until_ended(pid: i32) {
    if let Ok(process) = of_process(pid) {
        let _ = process.readable().await;
    }
}

#[allow(unsafe_code)]
pub fn watch(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an OwnedFd stays open, under the same number, for as long as the AsyncFd owns it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

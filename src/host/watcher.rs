//! Waits for changes in directories of ours, without looking again and again.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::error::{Context, Result};

pub struct Watcher(OwnedFd);

impl Watcher {
    pub fn new() -> Result<Self> {
        let made = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).context("cannot watch for changes");
        made.map(Self).map_err(|error| error.hint("raise the sysctl fs.inotify.max_user_instances"))
    }

    /// Does nothing if it is watched already. False if it cannot be, as when it does not exist.
    pub fn add(&self, directory: &Path) -> bool {
        let changes = WatchFlags::MODIFY | WatchFlags::MOVE | WatchFlags::CREATE | WatchFlags::DELETE;
        inotify::add_watch(&self.0, directory, changes).is_ok()
    }

    /// Forgets the changes so far. False if there were none.
    pub fn take_changes(&self) -> bool {
        std::iter::from_fn(|| rustix::io::read(&self.0, &mut [0; 4096]).ok()).count() > 0
    }

    pub fn wait(&self, patience: Option<Duration>) {
        let patience = patience.and_then(|time| time.try_into().ok());
        let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], patience.as_ref());
        self.take_changes();
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

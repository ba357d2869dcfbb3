//! Tells the user something on the `enter` whose command caused it, or else on the desktop.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::mpsc;

use crate::approval;
use crate::host::desktop::Desktop;
use crate::name::BoxName;

const MAX_WAITING_NOTICES: usize = 16;
const MAX_ANCESTORS: usize = 64;

pub struct Notices {
    name: BoxName,
    init_pid: i32,
    audience: Mutex<Audience>,
}

#[derive(Default)]
struct Audience {
    /// By the pid that each session's command has inside the box.
    sessions: HashMap<i32, mpsc::Sender<String>>,
    desktop: Desktop,
}

impl Notices {
    pub fn new(name: &BoxName, init_pid: i32) -> Self {
        Self { name: name.clone(), init_pid, audience: Mutex::default() }
    }

    fn audience(&self) -> MutexGuard<'_, Audience> {
        self.audience.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_desktop(&self, desktop: Desktop) {
        self.audience().desktop = desktop;
    }

    pub fn subscribe(&self, command_pid: i32) -> mpsc::Receiver<String> {
        let (sender, receiver) = mpsc::channel(MAX_WAITING_NOTICES);
        let mut audience = self.audience();
        audience.sessions.retain(|_, session| !session.is_closed());
        audience.sessions.insert(command_pid, sender);
        receiver
    }

    /// `peer` is the host's pid of the process that the notice is about.
    pub fn tell(&self, peer: Option<i32>, line: String) {
        let command = peer.and_then(|pid| self.command_above(pid));
        let audience = self.audience();
        let session = command.and_then(|pid| audience.sessions.get(&pid));
        if session.is_none_or(|session| session.try_send(line.clone()).is_err()) {
            let (desktop, title) = (audience.desktop.clone(), format!("Litterbox: {}", self.name));
            tokio::spawn(async move { approval::inform(&desktop, &title, &line).await });
        }
    }

    /// The box's own pid for the ancestor that the guest started.
    fn command_above(&self, mut pid: i32) -> Option<i32> {
        for _ in 0..MAX_ANCESTORS {
            let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
            let status = String::from_utf8_lossy(&status);
            let last_of =
                |field: &str| status.lines().find(|line| line.starts_with(field))?.rsplit('\t').next()?.parse().ok();
            pid = last_of("PPid:")?;
            if pid == self.init_pid {
                return last_of("NSpid:");
            }
        }
        None
    }
}

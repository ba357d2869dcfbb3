//! Tells the user something on the `enter` whose command caused it, or else on the desktop.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::mpsc;

use crate::approval;
use crate::host::desktop::Desktop;
use crate::host::process;
use crate::name::BoxName;

const MAX_WAITING_NOTICES: usize = 16;

pub struct Notices {
    name: BoxName,
    audience: Mutex<Audience>,
}

#[derive(Default)]
struct Audience {
    /// By the pid that each session's command has inside the box.
    sessions: HashMap<i32, mpsc::Sender<String>>,
    desktop: Desktop,
}

impl Notices {
    pub fn new(name: &BoxName) -> Self {
        Self { name: name.clone(), audience: Mutex::default() }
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
        let command = peer.and_then(|pid| process::lineage(pid).last()).map(|command| command.inner_pid);
        let audience = self.audience();
        let session = command.and_then(|pid| audience.sessions.get(&pid));
        // Where the cause is unknown, as with a connection, every session hears of it.
        let sessions = session.into_iter().chain(audience.sessions.values().filter(|_| peer.is_none()));
        if sessions.filter(|session| session.try_send(line.clone()).is_ok()).count() == 0 {
            let (desktop, title) = (audience.desktop.clone(), format!("Litterbox: {}", self.name));
            tokio::spawn(async move { approval::inform(&desktop, &title, &line).await });
        }
    }
}

//! Tells the user something on the `enter` whose command caused it, or else on the desktop.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc;

use crate::approval;
use crate::gate::Notice;
use crate::host::desktop::Desktop;
use crate::name::BoxName;
use crate::protocol::channel::{Caller, Peer};
use crate::sync::lock;

const MAX_WAITING_NOTICES: usize = 16;
/// A quick command can cause a notice before its `enter` has subscribed.
const WAIT_FOR_SESSION: Duration = Duration::from_millis(500);

/// Whoever shows the line takes it out.
type Unheard = Arc<Mutex<Option<String>>>;

pub struct Notices {
    name: BoxName,
    audience: Mutex<Audience>,
}

#[derive(Default)]
struct Audience {
    /// By the pid that each session's command has inside the box.
    sessions: HashMap<i32, mpsc::Sender<String>>,
    /// Each with its command, if that is known.
    unheard: Vec<(Option<i32>, Unheard)>,
    desktop: Desktop,
}

impl Notices {
    pub fn new(name: &BoxName) -> Self {
        Self { name: name.clone(), audience: Mutex::default() }
    }

    pub fn set_desktop(&self, desktop: Desktop) {
        lock(&self.audience).desktop = desktop;
    }

    pub fn subscribe(&self, command_pid: i32) -> mpsc::Receiver<String> {
        let (sender, receiver) = mpsc::channel(MAX_WAITING_NOTICES);
        let mut audience = lock(&self.audience);
        audience.sessions.retain(|_, session| !session.is_closed());
        let own = audience.unheard.iter().filter(|(command, _)| command.is_none_or(|pid| pid == command_pid));
        own.filter_map(|(_, line)| lock(line).take()).for_each(|line| drop(sender.try_send(line)));
        audience.sessions.insert(command_pid, sender);
        receiver
    }

    /// `peer` is the program that the notice is about.
    pub fn tell(&self, peer: Peer<'_>, notice: Notice) {
        self.tell_command(peer.map(Caller::command), notice);
    }

    fn tell_command(&self, command: Option<i32>, Notice { line, may_go_to_desktop }: Notice) {
        let mut audience = lock(&self.audience);
        // Where the cause is unknown, as with a connection, every session hears of it.
        let sessions = audience.sessions.iter().filter(|(pid, _)| command.is_none_or(|command| command == **pid));
        if sessions.filter(|(_, session)| session.try_send(line.clone()).is_ok()).count() > 0 {
            return;
        }
        let (desktop, title) = (audience.desktop.clone(), format!("Litterbox: {}", self.name));
        let line = Arc::new(Mutex::new(Some(line)));
        audience.unheard.retain(|(_, line)| lock(line).is_some());
        audience.unheard.push((command, Arc::clone(&line)));
        tokio::spawn(async move {
            tokio::time::sleep(WAIT_FOR_SESSION).await;
            let Some(line) = lock(&line).take().filter(|_| may_go_to_desktop) else { return };
            approval::notice::show(&desktop, &title, &line).await;
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_notice_that_comes_before_its_session_reaches_that_one_alone() {
        let notices = Notices::new(&"a".parse().unwrap());
        notices.tell_command(Some(7), Notice { line: "early".to_owned(), may_go_to_desktop: false });
        assert!(notices.subscribe(8).try_recv().is_err());
        assert_eq!(notices.subscribe(7).try_recv().unwrap(), "early");
    }
}

//! The gates: the host-side code that reads a box's input.

pub mod agent;
pub mod git;
pub mod known_hosts;
pub mod link;
pub mod network;
pub mod secrets;
pub mod terminal;
pub mod wayland;

use std::sync::Mutex;
use std::time::Duration;

use crate::approval::Request;
use crate::approval::client::Client;
use crate::approval::protocol::{Question, ToSign, Verdict};
use crate::error::Result;
use crate::host::desktop::Desktop;
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::protocol::rate::Rate;
use crate::sync::lock;
use crate::text;

const NOTICE_BURST: u32 = 6;
const TIME_PER_NOTICE: Duration = Duration::from_secs(5);
const MAX_NOTICE_CHARS: usize = 512;

/// What all the gates of one box share.
pub struct Context {
    pub paths: Paths,
    pub name: BoxName,
    pub log: Log,
    pub network: network::State,
    desktop: Mutex<Desktop>,
    keeper: Client,
    notify: Box<dyn Fn(Option<i32>, String) + Send + Sync>,
    notices: Rate,
    /// Apart from the rest, so that other notices cannot hide the way to answer.
    approval_notices: Rate,
    lookups: known_hosts::Lookups,
    git: git::Memory,
    secrets: secrets::Memory,
}

impl Context {
    /// `notify` shows the user one line that concerns the box process with the given host pid.
    pub fn new(paths: Paths, name: BoxName, notify: impl Fn(Option<i32>, String) + Send + Sync + 'static) -> Self {
        Self {
            log: Log::of(&paths, &name),
            keeper: Client::new(paths.clone()),
            paths,
            name,
            network: network::State::default(),
            desktop: Mutex::default(),
            notify: Box::new(notify),
            notices: Rate::new(NOTICE_BURST, TIME_PER_NOTICE),
            approval_notices: Rate::new(NOTICE_BURST, TIME_PER_NOTICE),
            git: git::Memory::default(),
            secrets: secrets::Memory::default(),
            lookups: known_hosts::Lookups::default(),
        }
    }

    /// Moves prompts to a newer session; a text login does not displace a desktop.
    pub fn set_desktop(&self, desktop: Desktop) {
        lock(&self.desktop).update(desktop);
    }

    pub fn desktop(&self) -> Desktop {
        lock(&self.desktop).clone()
    }

    fn tell_user(&self, peer: Option<i32>, line: &str) {
        if self.notices.try_pass() {
            (self.notify)(peer, text::line(line, MAX_NOTICE_CHARS));
        }
    }

    /// Puts a request to the user. Dropping the future withdraws it.
    async fn ask(&self, peer: Option<i32>, request: Request, to_sign: Option<ToSign>) -> Result<Verdict> {
        let point_to_terminal = |line| {
            if self.approval_notices.try_pass() {
                (self.notify)(peer, line);
            }
        };
        self.keeper.ask(Question { request, desktop: self.desktop(), to_sign }, point_to_terminal).await
    }
}

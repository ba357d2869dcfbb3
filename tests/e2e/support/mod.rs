//! What the end-to-end tests share.

pub mod desktop;
pub mod https;
pub mod killing;
pub mod mirror;
pub mod peer;
pub mod places;
mod process;
pub mod project;
pub mod registry;
pub mod requests;
pub mod services;
mod sessions;
pub mod site;
pub mod sshd;
mod terminal;
pub mod web;
mod world;

use std::time::{Duration, Instant};

pub use process::{Outcome, Run, Running, is_alive, send_signal};
pub use terminal::Terminal;
pub use world::{BASE_IMAGE, BUSYBOX_IMAGE, World};

/// How long a test waits for anything. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` yields a value, or gives `None` when patience runs out.
fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(2);
    loop {
        let value = probe();
        if value.is_some() || Instant::now() > deadline {
            return value;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(probe) {
        Some(value) => value,
        None => panic!("gave up waiting: {what}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Succeeds in a box if the agent answers: ssh-add exits 1 for no keys, 2 for no agent.
pub const AGENT_ANSWERS: &str = "ssh-add -l >/dev/null; test $? -lt 2";

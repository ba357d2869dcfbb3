//! The supervisor's line to the guest. Reads hostile input: one bounded greeting, and nothing after it.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

use super::Supervisor;
use crate::host::socket;
use crate::protocol::{self, Hello, MAX_FROM_BOX_BYTES, Order, wire};
use crate::text;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PROBLEMS: usize = 16;
const MAX_PROBLEM_CHARS: usize = 200;
/// Bounds how fast a box can make us accept and drop connections.
const PAUSE_AFTER_CONNECTION: Duration = Duration::from_millis(2);

pub struct GuestLink {
    /// Only the container's first process is taken for the guest.
    init_pid: i32,
    link: Mutex<Option<Link>>,
    connected: Notify,
    problems: std::sync::Mutex<Vec<String>>,
}

struct Link {
    stream: UnixStream,
    version: u32,
}

#[derive(Debug, Clone, Copy)]
pub enum Unreachable {
    Silent,
    OtherVersion,
}

impl GuestLink {
    pub fn new(init_pid: i32) -> Self {
        Self { init_pid, link: Mutex::default(), connected: Notify::new(), problems: Default::default() }
    }

    /// What failed when the guest set the box up. It is told once.
    pub fn take_problems(&self) -> Vec<String> {
        std::mem::take(&mut self.problems.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn add_problem(&self, problem: String) {
        let mut problems = self.problems.lock().unwrap_or_else(PoisonError::into_inner);
        if problems.len() < MAX_PROBLEMS {
            problems.push(problem);
        }
    }

    /// Sends an order once the guest is there.
    pub async fn send(&self, order: &Order, fds: &[BorrowedFd<'_>]) -> Result<(), Unreachable> {
        let send = async {
            loop {
                let connected = self.connected.notified();
                let mut slot = self.link.lock().await;
                // Taken out, so that a time-out half way through a message drops the link.
                if let Some(mut link) = slot.take() {
                    if link.version != protocol::VERSION {
                        *slot = Some(link);
                        return Err(Unreachable::OtherVersion);
                    }
                    if wire::write_with_fds_async(&mut link.stream, order, fds).await.is_ok() {
                        *slot = Some(link);
                        return Ok(());
                    }
                }
                drop(slot);
                connected.await;
            }
        };
        timeout(ANSWER_TIMEOUT, send).await.unwrap_or(Err(Unreachable::Silent))
    }
}

pub async fn serve(listener: UnixListener, supervisor: Arc<Supervisor>) {
    let guest = &supervisor.guest;
    loop {
        let mut stream = socket::accept(&listener).await;
        if stream.peer_cred().is_ok_and(|peer| peer.pid() == Some(guest.init_pid))
            && let Ok(Ok(hello)) =
                timeout(ANSWER_TIMEOUT, wire::read_async::<Hello>(&mut stream, MAX_FROM_BOX_BYTES)).await
        {
            hello
                .problems
                .iter()
                .take(MAX_PROBLEMS)
                .map(|it| text::line(it, MAX_PROBLEM_CHARS))
                .for_each(|problem| guest.add_problem(problem));
            *guest.link.lock().await = Some(Link { stream, version: hello.version });
            guest.connected.notify_waiters();
        }
        tokio::time::sleep(PAUSE_AFTER_CONNECTION).await;
    }
}

//! The host's connections with one running box: its orders go in, and calls to the gates come out.
//!
//! Reads hostile input: the guest's one bounded greeting.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncRead;
use tokio::net::UnixStream;
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::time::timeout;

use super::{Hello, MAX_FROM_BOX_BYTES, Order, VERSION, layout, wire};
use crate::sync::lock;
use crate::text;

pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PROBLEMS: usize = 16;
const MAX_PROBLEM_CHARS: usize = 200;

/// What a program in a box can connect to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    Agent,
    /// Takes one [`super::GateRequest`].
    Requests,
    Wayland,
}

impl Service {
    pub const ALL: [Self; 3] = [Self::Agent, Self::Requests, Self::Wayland];

    pub fn socket(self) -> &'static str {
        [layout::AGENT_SOCKET, layout::GATE_SOCKET, layout::WAYLAND_SOCKET][self as usize]
    }
}

/// The program that made a connection. The box can disguise it, so it never decides access.
pub trait Caller: Send + Sync {
    /// The pid, as the box sees it, of the session's command that it runs beneath.
    fn command(&self) -> i32;
    /// The outermost program with one of these names, among it and its ancestors.
    fn outermost(&self, names: &[&str]) -> Option<Program>;
}

/// `None` where the caller is unknown, as for a network connection.
pub type Peer<'a> = Option<&'a dyn Caller>;

pub struct Program {
    /// Good only for telling programs apart.
    pub id: i32,
    pub ended: BoxFuture<'static, ()>,
}

pub struct Call {
    pub stream: UnixStream,
    pub caller: Box<dyn Caller>,
}

/// How orders reach the guest.
pub enum Link {
    /// Descriptors are passed, so their bytes never come through here.
    Local(UnixStream),
    Multiplexed(super::multiplexer::host::Orders),
    OtherVersion,
}

#[derive(Debug, Clone, Copy)]
pub enum Unreachable {
    Silent,
    OtherVersion,
}

/// A backend feeds it, with [`Self::greet`], [`Self::connect`] and [`Self::deliver`]. The supervisor uses the rest.
pub struct Channel {
    link: Mutex<Option<Link>>,
    connected: Notify,
    can_detach: AtomicBool,
    problems: std::sync::Mutex<Vec<String>>,
    calls: [(mpsc::Sender<Call>, Mutex<mpsc::Receiver<Call>>); Service::ALL.len()],
}

impl Channel {
    pub fn new() -> Self {
        let calls = Service::ALL.map(|_| mpsc::channel(1)).map(|(sender, receiver)| (sender, receiver.into()));
        let (link, connected, can_detach, problems) = Default::default();
        Self { link, connected, can_detach, problems, calls }
    }

    /// Reads a guest's greeting. True if it speaks our version, and can use the kind of link that it is to get.
    pub async fn greet(&self, guest: &mut (impl AsyncRead + Unpin), multiplexed: bool) -> io::Result<bool> {
        let hello: Hello = timeout(ANSWER_TIMEOUT, wire::read_async(guest, MAX_FROM_BOX_BYTES)).await??;
        hello.problems.iter().for_each(|problem| self.add_problem(text::line(problem, MAX_PROBLEM_CHARS)));
        self.can_detach.store(hello.can_detach, Ordering::Relaxed);
        Ok(hello.version == VERSION && (hello.can_multiplex || !multiplexed))
    }

    pub async fn connect(&self, link: Link) {
        *self.link.lock().await = Some(link);
        self.connected.notify_waiters();
    }

    /// Waits while the gate is full.
    pub async fn deliver(&self, service: Service, call: Call) {
        let _ = self.calls[service as usize].0.send(call).await;
    }

    pub async fn accept(&self, service: Service) -> io::Result<Call> {
        self.calls[service as usize].1.lock().await.recv().await.ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    /// Sends an order with its streams, once the guest is there.
    pub async fn open(&self, order: &Order, streams: &[BorrowedFd<'_>]) -> Result<(), Unreachable> {
        let send = async {
            loop {
                let connected = self.connected.notified();
                if self.send(order, streams).await? {
                    return Ok(());
                }
                connected.await;
            }
        };
        timeout(ANSWER_TIMEOUT, send).await.unwrap_or(Err(Unreachable::Silent))
    }

    /// For an order with one socket, on which the guest answers.
    pub async fn ask<T: serde::de::DeserializeOwned>(&self, order: &Order) -> io::Result<(T, UnixStream)> {
        let (mut near, far) = wire::socket_pair()?;
        self.open(order, &[far.as_fd()]).await.map_err(|_| io::ErrorKind::NotConnected)?;
        drop(far);
        Ok((timeout(ANSWER_TIMEOUT, wire::read_async(&mut near, MAX_FROM_BOX_BYTES)).await??, near))
    }

    /// For a box whose network the host cannot look into.
    pub async fn listening_ports(&self) -> BTreeSet<u16> {
        self.ask(&Order::ListPorts).await.map(|(ports, _)| ports).unwrap_or_default()
    }

    /// False if there is no link, or it has failed.
    async fn send(&self, order: &Order, streams: &[BorrowedFd<'_>]) -> Result<bool, Unreachable> {
        let mut slot = self.link.lock().await;
        let needs_detaching = matches!(order, Order::Run(run) if run.detached.is_some());
        let orders = match &*slot {
            Some(_) if needs_detaching && !self.can_detach.load(Ordering::Relaxed) => {
                return Err(Unreachable::OtherVersion);
            }
            Some(Link::OtherVersion) => return Err(Unreachable::OtherVersion),
            Some(Link::Multiplexed(orders)) => orders.clone(),
            _ => {
                // Taken out, so that a time-out half way through a message drops the link.
                let Some(Link::Local(mut socket)) = slot.take() else { return Ok(false) };
                *slot =
                    wire::write_with_fds_async(&mut socket, order, streams).await.ok().map(|()| Link::Local(socket));
                return Ok(slot.is_some());
            }
        };
        drop(slot);
        Ok(orders.send(order, streams).await.is_ok())
    }

    /// What failed when the box was set up. It is told once.
    pub fn take_problems(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.problems))
    }

    pub fn add_problem(&self, problem: String) {
        let mut problems = lock(&self.problems);
        problems.push(problem);
        problems.truncate(MAX_PROBLEMS);
    }
}

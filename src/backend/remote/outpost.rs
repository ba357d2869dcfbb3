//! What stands in for the supervisor on a box's other machine. It keeps the box's network, with or without a link.
//!
//! It holds no key and no secret. Whatever needs one, or an answer, goes to the desktop, and fails without it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::link::{MAX_REPORTED_CONNECTIONS, MAX_SILENCE, MAX_STREAMS, Pulse, TIME_PER_PULSE, ToDesk, ToOutpost};
use crate::error::{Context as _, Error, Result};
use crate::gate::Context;
use crate::gate::distant::Desk;
use crate::gate::policy::Policy;
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::host::{daemon, socket};
use crate::name::BoxName;
use crate::net::Host;
use crate::protocol::multiplexer::{self, Opener, Stream};
use crate::protocol::relay::Relay;
use crate::protocol::{MAX_FROM_HOST_BYTES, accept, wire};

/// For which the desktop may go on fetching files, once the box has ended.
const FAREWELL_TIME: Duration = Duration::from_secs(60);

/// The box, as the outpost holds it.
#[async_trait]
pub trait Site: Send + Sync {
    async fn limit_network(&self, policy: Policy) -> Result<Option<Error>>;
    /// The far ends of its TCP connections.
    fn peers(&self) -> Vec<std::net::SocketAddr>;
    async fn ended(&self);
}

/// The latest link.
struct ByLink(watch::Receiver<Option<Opener>>);

impl ByLink {
    async fn open(&self, opening: &ToDesk) -> io::Result<Stream> {
        let opener = self.0.borrow().clone();
        opener.ok_or(io::ErrorKind::NotConnected)?.open(opening).await
    }
}

#[async_trait]
impl Desk for ByLink {
    async fn authorize(&self, host: &Host, port: u16) -> Result<()> {
        let ask = async {
            wire::read_async(&mut self.open(&ToDesk::Authorize(host.clone(), port)).await?, MAX_FROM_HOST_BYTES).await
        };
        let away =
            format!("{} was refused: it is not on the allow list, and the desktop is away", host.with_port(port));
        ask.await.unwrap_or_else(|_| Err(Error::new(away)))
    }

    async fn read_requests(&self, mut client: TcpStream, host: Host, port: u16) {
        if let Ok(mut stream) = self.open(&ToDesk::ReadRequests(host, port)).await {
            let _ = multiplexer::splice(&mut client, &mut stream).await;
        }
    }
}

struct Outpost {
    gates: Arc<Context>,
    site: Box<dyn Site>,
    relay: Relay,
}

pub fn link_socket(paths: &Paths, id: &BoxName) -> PathBuf {
    paths.box_runtime(id).join("link.sock")
}

/// Serves the box until it has ended. Reports to [`daemon::start`] once it takes links.
pub async fn run(
    paths: &Paths,
    id: &BoxName,
    site: impl AsyncFnOnce(&Arc<Context>) -> Result<Box<dyn Site>>,
) -> Result<()> {
    let _only = Lock::exclusive(&paths.box_runtime(id).join("outpost.lock"))?;
    crate::process::allow_all_files();
    let (latest, openers) = watch::channel(None);
    let desk = Arc::new(ByLink(openers));
    let for_notices = Arc::clone(&desk);
    let mut gates = Context::new(paths.clone(), id.clone(), move |_, notice| {
        let desk = Arc::clone(&for_notices);
        tokio::spawn(async move { desk.open(&ToDesk::Refused(notice.line)).await });
    });
    gates.desk = Some(desk);
    let gates = Arc::new(gates);
    let relay = Relay::new(&paths.shared(id)).context("cannot listen for the guest")?;
    let outpost = Arc::new(Outpost { site: site(&gates).await?, gates, relay });
    let (links, mut link) = (socket::listen(&link_socket(paths, id), file::PRIVATE)?, JoinSet::new());
    daemon::report_start(Ok(()));
    loop {
        let (stream, _) = tokio::select! {
            next = accept::next(|| links.accept()) => next,
            () = outpost.site.ended() => break,
        };
        // The desktop has given the last one up, whether or not we have noticed.
        link.shutdown().await;
        link.spawn(serve(Arc::clone(&outpost), stream, latest.clone()));
    }
    drop((links, _only));
    let _ = timeout(FAREWELL_TIME, link.join_next()).await;
    Ok(())
}

async fn serve(outpost: Arc<Outpost>, link: UnixStream, latest: watch::Sender<Option<Opener>>) {
    let (opener, mut arrivals, drive) = multiplexer::begin_outer(link, false, MAX_STREAMS);
    let (mut drive, mut streams) = (std::pin::pin!(drive), JoinSet::new());
    latest.send_replace(Some(opener));
    loop {
        tokio::select! {
            () = &mut drive => break,
            Some(stream) = arrivals.recv() => drop(streams.spawn(attend(Arc::clone(&outpost), stream))),
            Some(done) = streams.join_next() => if matches!(done, Ok(Ok(Then::Cut))) { break },
        }
    }
    latest.send_replace(None);
}

enum Then {
    GoOn,
    Cut,
}

async fn attend(outpost: Arc<Outpost>, mut stream: Stream) -> io::Result<Then> {
    match wire::read_async(&mut stream, MAX_FROM_HOST_BYTES).await? {
        ToOutpost::Guest => outpost.relay.join(stream).await?,
        ToOutpost::Limit(policy) => wire::write_async(&mut stream, &outpost.site.limit_network(*policy).await).await?,
        ToOutpost::Errands => {
            let (mut near, far): (UnixStream, OwnedFd) = wire::socket_pair()?;
            let mut errands = tokio::process::Command::from(daemon::own_command());
            errands.arg("far").stdin(far.try_clone()?).stdout(far).stderr(Stdio::null()).spawn()?;
            drop(errands);
            multiplexer::splice(&mut near, &mut stream).await?;
        }
        ToOutpost::Pulses => {
            while timeout(MAX_SILENCE, outpost.pulse(&mut stream)).await.is_ok_and(|sent| sent.is_ok()) {}
            return Ok(Then::Cut);
        }
    }
    Ok(Then::GoOn)
}

impl Outpost {
    async fn pulse(&self, stream: &mut Stream) -> io::Result<()> {
        let has_ended = tokio::select! { () = self.site.ended() => true, () = sleep(TIME_PER_PULSE) => false };
        let mut connections = self.gates.network.traffic.borrow().connections.clone();
        for peer in self.site.peers().into_iter().filter(crate::gate::network::names::is_direct) {
            *connections.entry(peer.to_string()).or_default() += 1;
        }
        let connections = connections.into_iter().take(MAX_REPORTED_CONNECTIONS).collect();
        wire::write_async(stream, &Pulse { has_ended, connections, ..Pulse::default() }).await?;
        stream.read_u8().await.map(drop)
    }
}

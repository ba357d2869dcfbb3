//! The network gate of a box on another machine. Plain traffic leaves from there, and all else is the desktop's.
//!
//! Reads hostile input, on the desktop: whatever that machine asks. It gets no more than a box would.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::OnceLock;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

use super::{Context, outbound};
use crate::error::Result;
use crate::net::Host;
use crate::text;

/// The desktop, as the other machine reaches it.
#[async_trait]
pub trait Desk: Send + Sync {
    /// For a destination that the rules do not plainly allow. The desktop tells the user of a refusal.
    async fn authorize(&self, host: &Host, port: u16) -> Result<()>;
    /// Hands over a connection whose requests a gate must read.
    async fn read_requests(&self, client: TcpStream, host: Host, port: u16);
}

/// The desktop's side of [`Desk::read_requests`]. No other connection leaves from here.
pub async fn read_requests(
    context: Arc<Context>,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    host: Host,
    port: u16,
) -> io::Result<()> {
    let policy = context.network.policy();
    let is_read = policy.has_secret(&host, port) || policy.has_packages(&host, port);
    if !is_read || super::authorize(&context, &host, port).await.is_err() {
        return Ok(());
    }
    let ((mut near, client), dialled) = (tcp_pair().await?, OnceLock::new());
    let _counted = context.network.count(&host, port);
    let serve = async {
        let served = super::READ_REQUESTS(Arc::clone(&context), client, host.clone(), port);
        tokio::join!(served, crate::protocol::multiplexer::splice(&mut near, &mut stream)).1
    };
    tokio::select! {
        served = serve => served,
        () = outbound::withdrawn(&context, &host, port, &dialled) => Ok(()),
    }
}

/// Any program of this machine could connect first, and would then be taken for the box.
async fn tcp_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let near = TcpStream::connect(listener.local_addr()?).await?;
    loop {
        let (far, from) = listener.accept().await?;
        if from == near.local_addr()? {
            return near.set_nodelay(true).and(far.set_nodelay(true)).map(|()| (near, far));
        }
    }
}

/// For a connection that the other machine has refused by itself. Its words are marked as its own.
pub fn report_refusal(context: &Context, said: &str) {
    let line = format!("its machine reports: {}", text::line(said, super::MAX_NOTICE_CHARS));
    if context.network.refusals.try_pass() {
        context.log.event("network", "refused", &line);
    }
    context.tell_user(None, &line);
}

//! The gate socket. Reads hostile input: each connection opens with one bounded request.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Supervisor;
use crate::gate;
use crate::host::socket;
use crate::protocol::{GateRequest, MAX_FROM_BOX_BYTES, wire};

const MAX_CONNECTIONS: usize = 64;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Bounds the rate of new connections.
const PAUSE_AFTER_CONNECTION: Duration = Duration::from_millis(2);

pub async fn serve(listener: UnixListener, supervisor: Arc<Supervisor>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let (stream, supervisor) = (socket::accept(&listener).await, Arc::clone(&supervisor));
        tokio::spawn(async move {
            // A client that breaks the protocol learns so from the closed connection.
            let _ = answer(stream, &supervisor).await;
            drop(place);
        });
        tokio::time::sleep(PAUSE_AFTER_CONNECTION).await;
    }
}

async fn answer(mut stream: UnixStream, supervisor: &Arc<Supervisor>) -> io::Result<()> {
    match timeout(REQUEST_TIMEOUT, wire::read_async(&mut stream, MAX_FROM_BOX_BYTES)).await?? {
        GateRequest::Git(request) => gate::git::serve(stream, request, &supervisor.context).await,
        GateRequest::Open { url } => {
            let peer = stream.peer_cred().ok().and_then(|peer| peer.pid());
            let opened = tokio::select! {
                opened = supervisor.open_link(&url, peer) => opened.map_err(|error| error.to_string()),
                // The client has gone, which withdraws its prompt.
                _ = stream.read_u8() => return Ok(()),
            };
            opened.as_ref().err().into_iter().for_each(|why| supervisor.context.log.event("link", "refused", why));
            timeout(REQUEST_TIMEOUT, wire::write_async(&mut stream, &opened)).await?
        }
        GateRequest::KnownHosts { host } => {
            let lines = gate::known_hosts::answer(&supervisor.context, &host).await;
            timeout(REQUEST_TIMEOUT, wire::write_async(&mut stream, &lines)).await?
        }
    }
}

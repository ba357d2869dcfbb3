//! The gate socket. Reads hostile input: each connection opens with one bounded request.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Supervisor;
use crate::gate;
use crate::protocol::channel::{Call, Service};
use crate::protocol::rate::Rate;
use crate::protocol::{GateRequest, MAX_FROM_BOX_BYTES, accept, wire};

const MAX_CONNECTIONS: usize = 64;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const TIME_PER_CONNECTION: Duration = Duration::from_millis(2);

pub async fn serve(supervisor: Arc<Supervisor>) {
    let (rate, channel) = (Rate::new(1, TIME_PER_CONNECTION), &supervisor.channel);
    let attend = |call| answer(call, Arc::clone(&supervisor));
    accept::serve(MAX_CONNECTIONS, &rate, || channel.accept(Service::Requests), attend).await;
}

async fn answer(Call { mut stream, caller }: Call, supervisor: Arc<Supervisor>) -> io::Result<()> {
    match timeout(REQUEST_TIMEOUT, wire::read_async(&mut stream, MAX_FROM_BOX_BYTES)).await?? {
        GateRequest::Git(request) => gate::git::serve(stream, Some(&*caller), request, &supervisor.context).await,
        GateRequest::Open { url } => {
            let opened = tokio::select! {
                opened = supervisor.open_link(&url, Some(&*caller)) => opened.map_err(|error| error.to_string()),
                // The client has gone, which withdraws its prompt.
                _ = stream.read_u8() => return Ok(()),
            };
            opened.as_ref().err().into_iter().for_each(|why| supervisor.context.log.event("link", "refused", why));
            timeout(REQUEST_TIMEOUT, wire::write_async(&mut stream, &opened)).await?
        }
        GateRequest::PasteImage => {
            let image = tokio::select! {
                image = gate::paste::image(&supervisor.context, Some(&*caller)) => image.map_err(|error| error.to_string()),
                _ = stream.read_u8() => return Ok(()),
            };
            let send = async {
                wire::write_async(&mut stream, &image.as_ref().map(drop)).await?;
                stream.write_all(image.as_deref().unwrap_or_default()).await
            };
            timeout(REQUEST_TIMEOUT, send).await?
        }
        GateRequest::Session(report) => supervisor.take_report(stream, report).await,
        GateRequest::KnownHosts { host } => {
            let lines = gate::known_hosts::answer(&supervisor.context, &host).await;
            timeout(REQUEST_TIMEOUT, wire::write_async(&mut stream, &lines)).await?
        }
    }
}

//! ssh's port forwards. The guest makes and takes the connections, so they are the box's own and pass its gate.
//!
//! Reads hostile input: the numbers that a listener in the box prints.

use std::process::Stdio;
use std::sync::Arc;

use russh::server::{ChannelOpenHandle, Handle, Msg};
use russh::{Channel, ChannelOpenFailure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::JoinSet;

use super::relay::{self, Link};
use crate::host::file;
use crate::protocol::layout;

const MAX_NUMBER_BYTES: u64 = 24;
const MAX_CONNECTIONS_PER_LISTENER: usize = 64;

fn start(link: &Link, arguments: &[String]) -> Option<(Child, ChildStdin, ChildStdout)> {
    let mut enter = link.enter(false);
    enter.args(["--workdir=.", "--no-setup", "--", &format!("{}/ssh-forward", layout::TOOLS)]).args(arguments);
    enter.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = Command::from(enter).kill_on_drop(true).spawn().ok()?;
    let (input, output) = child.stdin.take().zip(child.stdout.take())?;
    Some((child, input, output))
}

/// `reply` is for a channel that the client has opened.
pub async fn connect(link: Arc<Link>, place: Vec<String>, channel: Channel<Msg>, reply: Option<ChannelOpenHandle>) {
    let (mut from_client, to_client) = channel.split();
    let connected = async {
        let (child, input, mut output) = start(&link, &place)?;
        output.read_u8().await.ok().map(|_| (child, input, output))
    };
    let connected = connected.await;
    match reply {
        Some(reply) if connected.is_none() => return reply.reject(ChannelOpenFailure::ConnectFailed).await,
        Some(reply) => reply.accept().await,
        None => {}
    }
    if let Some((_child, input, output)) = connected {
        tokio::select! {
            () = relay::download(Some(output), &to_client, None, None) => {}
            () = relay::upload(&mut from_client, input, &link.backlog, drop) => {}
        }
    }
    let _ = (to_client.eof().await, to_client.close().await);
}

async fn next_number(lines: &mut BufReader<ChildStdout>) -> Option<u32> {
    let mut line = String::new();
    lines.take(MAX_NUMBER_BYTES).read_line(&mut line).await.ok()?;
    line.trim().parse().ok()
}

/// Listens on the box's loopback, whatever the address. Returns the port, and what keeps it open.
pub async fn listen(link: &Arc<Link>, address: &str, port: u32, client: Handle) -> Option<(u32, JoinSet<()>)> {
    let token = file::random_hex();
    let (child, input, output) = start(link, &["listen".to_owned(), token.clone(), port.to_string()])?;
    let mut lines = BufReader::new(output);
    // The box must not steer its connections to another forward of the client's.
    let bound = next_number(&mut lines).await.filter(|bound| port == 0 || *bound == port)?;
    let (link, address, mut listener) = (Arc::clone(link), address.to_owned(), JoinSet::new());
    listener.spawn(async move {
        let (_kept, mut connections) = ((child, input), JoinSet::new());
        while let Some(number) = next_number(&mut lines).await {
            while connections.len() >= MAX_CONNECTIONS_PER_LISTENER {
                connections.join_next().await;
            }
            let (link, place) = (Arc::clone(&link), vec!["take".to_owned(), token.clone(), number.to_string()]);
            match client.channel_open_forwarded_tcpip(address.clone(), bound, "127.0.0.1", 0).await {
                Ok(channel) => connections.spawn(connect(link, place, channel, None)),
                // Taking it and letting go tells the box's program that nobody is there.
                Err(_) => connections.spawn(async move {
                    if let Some((_child, _input, mut output)) = start(&link, &place) {
                        let _ = output.read_u8().await;
                    }
                }),
            };
        }
    });
    Some((bound, listener))
}

//! The way to a git server: straight, or as `ProxyJump` or `ProxyCommand` in the host's ssh config says.
//!
//! The box chooses only the server's name. Each step on the way that uses a key or runs a program is asked about.

use std::net::IpAddr;
use std::pin::Pin;
use std::process::Stdio;

use futures_util::future::{BoxFuture, FutureExt, ready};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::process::{Child, Command};

use super::remote::{Account, Way};
use super::server::{Server, Turned};
use crate::approval::{Point, Request, Scope};
use crate::error::{Context as _, Error, Result};
use crate::gate::{Context, outbound};
use crate::host::daemon;
use crate::name::KeyName;
use crate::net::Host;
use crate::protocol::channel::Peer;

pub trait Stream: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Stream for T {}

/// What a stream rests on, and ends with.
#[derive(Default)]
pub struct Support {
    _jump_host: Option<Box<Server>>,
    _program: Option<Child>,
}

type Opened = Result<(Pin<Box<dyn Stream>>, Support)>;

/// Boxed, since the way to a jump host is opened in turn.
pub fn open<'a>(context: &'a Context, peer: Peer<'a>, to: &'a Account) -> BoxFuture<'a, Opened> {
    follow(context, peer, to).boxed()
}

async fn follow(context: &Context, peer: Peer<'_>, to: &Account) -> Opened {
    if !matches!(to.way, Way::Direct) {
        outbound::authorize(context, &to.host, to.port).await?;
        // The way may lead to a network where the name means another host, or it may start right here.
        let found = tokio::net::lookup_host((to.host.to_string(), to.port)).await.into_iter().flatten();
        let policy = context.network.policy();
        let is_closed = |at: IpAddr| match to.is_host_configured {
            true => policy.denies(&Host::Address(at), to.port),
            false => !policy.may_reach(&to.host, at, to.port),
        };
        if found.map(|at| at.ip()).any(is_closed) {
            return Err(outbound::refuse_address(context, &to.host, to.port));
        }
    }
    match &to.way {
        Way::Direct => {
            let stream = outbound::connect(context, &to.host, to.port).await?;
            let _ = stream.set_nodelay(true);
            Ok((Box::pin(stream), Support::default()))
        }
        Way::Command(line) => {
            let words = ["-c".to_owned(), format!("exec {line}")];
            by_program(context, peer, to, "run your ProxyCommand", "/bin/sh", &words).await
        }
        Way::Jump { last, by_ssh } => {
            let ask = |server: &Server, key: &KeyName| {
                let how = format!("log in as {} to {} with key {key}", last.user, last.server());
                let request = server.with_key_and_warnings(question(context, to, &how, &server.fingerprint()), key);
                ready(Ok((request, ()))).boxed()
            };
            match Server::log_in(context, peer, last, &ask).await? {
                Ok(entry) => {
                    let stream = entry.server.open_tunnel(&to.host, to.port).await?;
                    Ok((Box::pin(stream), Support { _jump_host: Some(entry.server.into()), _program: None }))
                }
                Err(Turned::NoKey(_) | Turned::NoAlgorithm) => {
                    let how = format!("use your own ssh login to {}", last.server());
                    let tunnel = ["-oBatchMode=yes", "-W", &to.host.with_port(to.port)].map(str::to_owned);
                    by_program(context, peer, to, &how, "ssh", &[&tunnel[..], by_ssh].concat()).await
                }
            }
        }
    }
}

/// `proof` is what a grant is tied to besides.
fn question(context: &Context, to: &Account, how: &str, proof: &str) -> Request {
    let action = format!("{how}, only to reach {}", to.server());
    let scope =
        Scope { always: Some("Always for this server".to_owned()), ..Scope::new(format!("{action} {proof}"), &action) };
    let points = vec![
        Point::says(format!("The box wants to {action}")),
        Point::says("The repository there is a question of its own"),
    ];
    Request::new(&context.name, "jump", action, Some(scope)).briefly(format!("reach {}", to.host), points)
}

async fn by_program(
    context: &Context,
    peer: Peer<'_>,
    to: &Account,
    how: &str,
    program: &str,
    arguments: &[String],
) -> Opened {
    context.require(peer, question(context, to, how, &crate::text::digest(arguments.join("\0"))), None).await?;
    let mut command = std::process::Command::new(program);
    context.desktop().apply(&mut command);
    daemon::close_inherited(&mut command);
    command.args(arguments).current_dir(&context.paths.user_home);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = Command::from(command).kill_on_drop(true).spawn().context(format_args!("cannot {how}"))?;
    let (output, input) =
        child.stdout.take().zip(child.stdin.take()).ok_or_else(|| Error::new(format!("cannot {how}")))?;
    Ok((Box::pin(tokio::io::join(output, input)), Support { _jump_host: None, _program: Some(child) }))
}

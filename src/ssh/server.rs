//! Answers the user's ssh on our standard streams. Whoever can start us can run `enter`, so nobody has to log in.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use russh::server::{self, Auth, ChannelOpenHandle, Msg, Session};
use russh::{Channel, ChannelId, MethodKind, Pty};
use tokio::task::JoinSet;

use super::relay::{self, Backlog, Link};
use super::{forward, session};
use crate::definition::Definition;
use crate::error::{Context, Result};
use crate::host::paths::Paths;
use crate::keys;
use crate::name::BoxName;

struct Connection {
    link: Arc<Link>,
    /// Of `ssh -R`, by their ports. Dropping one closes it.
    listeners: HashMap<u32, JoinSet<()>>,
}

/// ssh is our parent, and has not yet put its own standard output aside.
fn client_prints_to_terminal() -> bool {
    let target = std::fs::read_link(format!("/proc/{}/fd/1", std::os::unix::process::parent_id()));
    target.is_ok_and(|target| ["/dev/pts/", "/dev/tty"].iter().any(|start| target.to_string_lossy().starts_with(start)))
}

pub async fn serve(paths: &Paths, name: &BoxName) -> Result<()> {
    let definition = Definition::load(paths, name)?;
    let config = server::Config {
        keys: vec![keys::host_key(paths)?],
        methods: [MethodKind::None].as_slice().into(),
        auth_rejection_time: Duration::ZERO,
        inactivity_timeout: None,
        window_size: relay::WINDOW_BYTES,
        ..server::Config::default()
    };
    let link = Link {
        paths: paths.clone(),
        name: name.clone(),
        project: definition.project.map(|project| project.path),
        filters: [client_prints_to_terminal(), io::stderr().is_terminal()].map(|it| it.then_some(definition.terminal)),
        backlog: Backlog::default(),
    };
    let streams = || {
        let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
        io::Result::Ok(tokio::io::join(relay::reader(input)?, relay::writer(output)?))
    };
    let connection = Connection { link: link.into(), listeners: HashMap::new() };
    let running = server::run_stream(config.into(), streams().context("cannot talk to ssh")?, connection).await;
    // A client leaves without a word.
    let _ = running.context("this command is for ssh; see `litterbox ssh-config`")?.await;
    Ok(())
}

type Done = Result<(), russh::Error>;

/// What is not here is refused: the agent, X11, and sockets that lead from the box to the host.
impl server::Handler for Connection {
    type Error = russh::Error;

    async fn auth_none(&mut self, _: &str) -> Result<Auth, Self::Error> {
        Ok(Auth::Accept)
    }

    async fn channel_open_session(&mut self, channel: Channel<Msg>, reply: ChannelOpenHandle, _: &mut Session) -> Done {
        tokio::spawn(session::serve(Arc::clone(&self.link), channel));
        reply.accept().await;
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Done {
        let place = vec!["tcp".to_owned(), host.to_owned(), port.to_string()];
        tokio::spawn(forward::connect(Arc::clone(&self.link), place, channel, Some(reply)));
        Ok(())
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        channel: Channel<Msg>,
        path: &str,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Done {
        tokio::spawn(forward::connect(
            Arc::clone(&self.link),
            vec!["unix".to_owned(), path.to_owned()],
            channel,
            Some(reply),
        ));
        Ok(())
    }

    async fn tcpip_forward(
        &mut self,
        address: &str,
        port: &mut u32,
        session: &mut Session,
    ) -> Result<bool, Self::Error> {
        let Some((bound, listener)) = forward::listen(&self.link, address, *port, session.handle()).await else {
            return Ok(false);
        };
        *port = bound;
        self.listeners.insert(bound, listener);
        Ok(true)
    }

    async fn cancel_tcpip_forward(&mut self, _: &str, port: u32, _: &mut Session) -> Result<bool, Self::Error> {
        Ok(self.listeners.remove(&port).is_some())
    }

    async fn data(&mut self, _: ChannelId, _: &[u8], _: &mut Session) -> Done {
        self.link.backlog.hold_back().await;
        Ok(())
    }

    fn adjust_window(&mut self, _: ChannelId, _: u32) -> u32 {
        self.link.backlog.window()
    }

    // The session's task gets these requests too, and carries them out.
    async fn pty_request(
        &mut self,
        id: ChannelId,
        _: &str,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Done {
        session.channel_success(id)
    }

    async fn env_request(&mut self, id: ChannelId, name: &str, _: &str, session: &mut Session) -> Done {
        if session::VARIABLES.contains(&name) { session.channel_success(id) } else { session.channel_failure(id) }
    }

    async fn shell_request(&mut self, id: ChannelId, session: &mut Session) -> Done {
        session.channel_success(id)
    }

    async fn exec_request(&mut self, id: ChannelId, _: &[u8], session: &mut Session) -> Done {
        session.channel_success(id)
    }

    async fn subsystem_request(&mut self, id: ChannelId, name: &str, session: &mut Session) -> Done {
        if name == session::SFTP { session.channel_success(id) } else { session.channel_failure(id) }
    }

    async fn x11_request(&mut self, id: ChannelId, _: bool, _: &str, _: &str, _: u32, session: &mut Session) -> Done {
        session.channel_failure(id)
    }
}

//! The gates: the host-side code that reads a box's input.
//!
//! No gate imports another. They share `http`, `known_hosts`, `outbound`, `policy` and `push`, and are joined in this file.

#![forbid(unsafe_code)]

pub mod agent;
pub mod distant;
pub mod git;
mod http;
pub mod known_hosts;
pub mod link;
pub mod network;
pub mod outbound;
pub mod packages;
pub mod paste;
pub mod policy;
mod push;
pub mod secrets;
pub mod terminal;
pub mod wayland;

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::net::{TcpListener, UdpSocket};

use self::policy::{Policy, Watched};
use crate::approval::Request;
use crate::approval::client::Client;
use crate::approval::protocol::{Allowed, Question, ToSign, Verdict};
use crate::definition::Definition;
use crate::definition::network::Mode;
use crate::error::{Error, Result};
use crate::host::desktop::Desktop;
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::net::Host;
use crate::protocol::channel::Peer;
use crate::protocol::layout;
use crate::protocol::rate::Rate;
use crate::sync::lock;
use crate::text;

const NOTICE_BURST: u32 = 6;
const TIME_PER_NOTICE: Duration = Duration::from_secs(5);
const MAX_NOTICE_CHARS: usize = 512;

type Notify = dyn Fn(Peer, Notice) + Send + Sync;

/// One line for the user.
pub struct Notice {
    pub line: String,
    /// Where no terminal shows it.
    pub may_go_to_desktop: bool,
}

/// What all the gates of one box share.
pub struct Context {
    pub paths: Paths,
    pub name: BoxName,
    pub log: Log,
    pub network: outbound::State,
    /// Only on the other machine of a box that is not on the desktop's.
    pub desk: Option<Arc<dyn distant::Desk>>,
    stand_ins: Mutex<network::names::StandIns>,
    half_closed: network::HalfClosed,
    desktop: Mutex<Desktop>,
    keeper: Client,
    notify: Box<Notify>,
    notices: Rate,
    /// Apart from the rest, so that other notices cannot hide the way to answer.
    approval_notices: Rate,
    lookups: known_hosts::Lookups,
    git: git::Memory,
    secrets: secrets::Memory,
    packages: packages::Memory,
    trust: OnceLock<tokio_rustls::TlsConnector>,
}

impl Context {
    /// `notify` shows the user one line that concerns a program in the box.
    pub fn new(paths: Paths, name: BoxName, notify: impl Fn(Peer, Notice) + Send + Sync + 'static) -> Self {
        Self {
            log: Log::of(&paths, &name),
            keeper: Client::new(paths.clone()),
            paths,
            name,
            network: outbound::State::default(),
            desk: None,
            stand_ins: Mutex::default(),
            half_closed: Default::default(),
            desktop: Mutex::default(),
            notify: Box::new(notify),
            notices: Rate::new(NOTICE_BURST, TIME_PER_NOTICE),
            approval_notices: Rate::new(NOTICE_BURST, TIME_PER_NOTICE),
            git: git::Memory::default(),
            secrets: secrets::Memory::default(),
            packages: packages::Memory::default(),
            trust: OnceLock::new(),
            lookups: known_hosts::Lookups::default(),
        }
    }

    /// Moves prompts to a newer session; a text login does not displace a desktop.
    pub fn set_desktop(&self, desktop: Desktop) {
        lock(&self.desktop).update(desktop);
    }

    pub fn desktop(&self) -> Desktop {
        lock(&self.desktop).clone()
    }

    fn tell_user(&self, peer: Peer<'_>, line: &str) {
        if self.notices.try_pass() {
            (self.notify)(peer, Notice { line: text::line(line, MAX_NOTICE_CHARS), may_go_to_desktop: true });
        }
    }

    /// Puts a request to the user. Dropping the future withdraws it.
    async fn ask(&self, peer: Peer<'_>, request: Request, to_sign: Option<ToSign>) -> Result<Verdict> {
        let point_to_terminal = |line| {
            if self.approval_notices.try_pass() {
                (self.notify)(peer, Notice { line, may_go_to_desktop: false });
            }
        };
        self.keeper.ask(Question { request, desktop: self.desktop(), to_sign }, point_to_terminal).await
    }

    /// As [`Self::ask`], but a denial is an error.
    async fn require(&self, peer: Peer<'_>, request: Request, to_sign: Option<ToSign>) -> Result<Allowed> {
        let denied = Error::new(format!("the request to {} was denied, or not answered in time", request.action));
        match self.ask(peer, request, to_sign).await? {
            Verdict::Allowed(allowed) => Ok(allowed),
            Verdict::Denied => Err(denied),
        }
    }
}

pub fn policy_of(paths: &Paths, name: &BoxName, definition: &Definition) -> Result<Policy> {
    let own_names = definition.service_names().filter_map(Host::parse).collect();
    let (secret_hosts, quarantine) =
        (secrets::hosts(paths, name)?, packages::record::quarantine(paths, name, definition)?);
    Ok(Policy { secret_hosts, quarantine, own_names, ..Policy::load(paths, definition)? })
}

/// What a program in the box needs in order to pass the gates that read its requests: their certificates, and no proxy.
pub fn variables(
    paths: &Paths,
    name: &BoxName,
    definition: &Definition,
    proxies: Vec<(String, String)>,
) -> Result<Vec<(String, String)>> {
    let quarantine = packages::record::quarantine(paths, name, definition)?;
    let hosts = quarantine.iter().flat_map(|it| &it.registries).flat_map(Watched::hosts).map(|host| host.to_string());
    let mut variables = definition.with_proxy_exceptions(proxies, &Vec::from_iter(hosts));
    let of_packages = quarantine.map(|_| packages::record::authority(paths, name)).transpose()?;
    let trusted: String =
        secrets::record::load(paths, name)?.authority.into_iter().chain(of_packages).map(|it| it.certificate).collect();
    variables.extend((!trusted.is_empty()).then(|| (layout::AUTHORITY_VARIABLE.to_owned(), trusted)));
    Ok(variables)
}

/// The way to a server, for all that the package gate sends too.
const FORWARD: http::Forward =
    |connection, to, request| match connection.context.network.policy().has_secret(&to.host, to.port) {
        true => Box::pin(secrets::forward(connection, to, request)),
        false => Box::pin(connection.pass(to, request)),
    };

const READING: http::Service = http::Service {
    authority: secrets::authority,
    needs_tls: true,
    offers_http2: false,
    answer: |connection, request| FORWARD(connection, &connection.to, request),
    report: secrets::report,
};

/// Cargo opens only two connections to a host, and is slow unless each carries many requests.
const READING_PACKAGES: http::Service = http::Service {
    authority: |context| packages::record::authority(&context.paths, &context.name),
    needs_tls: false,
    offers_http2: true,
    answer: |connection, request| Box::pin(packages::answer(connection, request, FORWARD)),
    report: packages::report,
};

const READ_REQUESTS: network::ReadRequests = |context, client, host, port| match context.desk.clone() {
    Some(desk) => Box::pin(async move { desk.read_requests(client, host, port).await }),
    None => {
        let service = if context.network.policy().has_packages(&host, port) { READING_PACKAGES } else { READING };
        Box::pin(http::serve(context, client, host, port, service))
    }
};

/// Serves the sockets to which a backend turns a box's TCP connections and DNS queries.
pub async fn serve_network(tcp: TcpListener, dns: UdpSocket, context: Arc<Context>) {
    tokio::join!(network::serve(tcp, Arc::clone(&context), READ_REQUESTS), network::names::serve(dns, context));
}

/// Asks the box's registries where their files are, since a lockfile leads straight there.
pub async fn find_package_hosts(context: &Arc<Context>) {
    packages::places::probe_all(context, FORWARD).await;
}

/// For a connection of the box's own. The user hears of a refusal.
pub async fn authorize(context: &Arc<Context>, host: &Host, port: u16) -> Result<()> {
    let authorized = outbound::authorize(context, host, port).await;
    match &authorized {
        Err(why) => outbound::tell_once(context, host, port, why),
        Ok(()) if context.network.policy().mode == Mode::Ask => find_package_hosts(context).await,
        Ok(()) => {}
    }
    authorized
}

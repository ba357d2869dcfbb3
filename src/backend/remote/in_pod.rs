//! A box in the other container of the outpost's Pod. They share one network, over which only the outpost has power.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::bundle::FIREWALL;
use super::outpost::Site;
use crate::backend::local::firewall::{self, Ports, Route};
use crate::backend::local::namespace;
use crate::definition::network::Mode;
use crate::error::{Context as _, Error, Result};
use crate::gate::network::names::STAND_INS;
use crate::gate::policy::Policy;
use crate::gate::{self, Context};
use crate::host::paths::IN_POD;
use crate::host::{daemon, file};
use crate::net::marked;

/// Files in the runtime directory. The kubelet starts the box's container once the first is there.
pub const READY: &str = "ready";
/// The gate's shell makes it, when the kubelet says that the box's container has ended.
pub const ENDED: &str = "ended";
/// While this is there, that shell waits for the outpost.
pub const SERVING: &str = "serving";
/// The node's addresses, between commas.
pub const NODE_VARIABLE: &str = "LITTERBOX_NODE";
/// Set where a NetworkPolicy limits the network. The desktop sees to that before it sends the rules.
pub const FENCED_VARIABLE: &str = "LITTERBOX_FENCED";
const PROBE_TIME: Duration = Duration::from_secs(5);
const TIME_PER_LOOK: Duration = Duration::from_millis(200);

struct InPod {
    gates: Arc<Context>,
    /// `nft`, and where the gate listens.
    firewall: Option<(PathBuf, Ports)>,
    _serving: JoinSet<()>,
}

fn mark(name: &str) -> PathBuf {
    Path::new(IN_POD.1).join(name)
}

pub struct Serving;

impl Serving {
    pub fn begin() -> Result<Self> {
        file::write_unsynced(&mark(SERVING), b"", 0o644).map(|()| Self)
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = file::remove_if_present(&mark(SERVING));
    }
}

pub fn is_running() -> bool {
    mark(READY).exists() && !mark(ENDED).exists()
}

/// Closes the network, and proves that it is closed.
pub async fn site(gates: &Arc<Context>) -> Result<Box<dyn Site>> {
    let mut site = InPod { gates: Arc::clone(gates), firewall: None, _serving: JoinSet::new() };
    if std::env::var_os(FENCED_VARIABLE).is_some() {
        return Ok(Box::new(site));
    }
    let listen = || {
        let (tcp, udp) = namespace::listen()?;
        let ports = Ports { proxy: tcp.local_addr()?.port(), dns: udp.local_addr()?.port() };
        std::io::Result::Ok((TcpListener::from_std(tcp)?, udp.try_into()?, ports))
    };
    let (tcp, udp, ports) = listen().context("cannot listen in the Pod's network")?;
    let copy = daemon::own_program().with_file_name("");
    site.firewall = Some((copy.join(FIREWALL).join("nft"), ports));
    site.load(&Policy::CLOSED)?;
    // No other machine has this address, so only the firewall can lead it here.
    let nowhere = Ipv4Addr::from_bits(STAND_INS.network().to_bits() + 3);
    let probe = async { tokio::try_join!(TcpStream::connect((nowhere, 9)), tcp.accept()) };
    if !matches!(timeout(PROBE_TIME, probe).await, Ok(Ok(_))) {
        return Err(Error::new("the Pod's firewall is loaded, but does not catch its connections")
            .hint("use a RuntimeClass whose kernel has nftables with NAT"));
    }
    marked::turn_on();
    site._serving.spawn(gate::serve_network(tcp, udp, Arc::clone(gates)));
    Ok(Box::new(site))
}

impl InPod {
    fn load(&self, policy: &Policy) -> Result<()> {
        let Some((nft, ports)) = &self.firewall else { return Ok(()) };
        let route = if policy.mode == Mode::Open { Route::Direct { explains_refusals: false } } else { Route::ByProxy };
        let node: Vec<IpAddr> =
            std::env::var(NODE_VARIABLE).unwrap_or_default().split(',').flat_map(str::parse).collect();
        let rules =
            firewall::REPLACING.to_owned() + &firewall::rules(policy, route, *ports, &node) + &firewall::for_pod();
        namespace::feed(nft, ["-f", "-"], &rules)
    }
}

#[async_trait]
impl Site for InPod {
    async fn limit_network(&self, policy: Policy) -> Result<Option<Error>> {
        let loaded = self.load(&policy);
        self.gates.network.set_policy(if loaded.is_ok() { policy } else { Policy::CLOSED });
        loaded.inspect_err(|_| _ = self.load(&Policy::CLOSED))?;
        file::write_unsynced(&mark(READY), b"", 0o644).map(|()| None)
    }

    /// Ours are among them.
    fn peers(&self) -> Vec<SocketAddr> {
        let is_open = self.gates.network.policy().mode == Mode::Open;
        if is_open { crate::process::peers(std::process::id().cast_signed()) } else { Vec::new() }
    }

    async fn ended(&self) {
        while !mark(ENDED).exists() {
            sleep(TIME_PER_LOOK).await;
        }
    }
}

//! Works in a container's namespaces from outside. Only a process with one thread can enter, so a helper does.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Gid, Uid};
use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces, set_thread_res_gid, set_thread_res_uid};
use serde::{Deserialize, Serialize};

use super::guarding::{self, Expected};
use super::{placing, programs};
use crate::backend::spec::Placement;
use crate::error::{Context, Error, Result};
use crate::gate::network::names::{BOX_ADDRESS, STAND_INS};
use crate::host::daemon;
use crate::net::address;
use crate::protocol::wire;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const BACKLOG: i32 = 4096;

#[derive(Serialize, Deserialize)]
enum Job {
    Listen,
    ListenAt { port: u16 },
    ForbidMountNamespaces,
    EndOutsideConnections,
    Load { rules: String },
    LayOut(Vec<Expected>, Vec<Placement>),
}

/// What a helper enters besides the user namespace.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum With {
    Nothing,
    Network,
    /// It must then run no program, since each would be the container's.
    Mounts,
}

/// A helper that is inside. It ends when this is dropped.
pub struct Namespace(tokio::net::UnixStream);

/// `ip` and `nft`.
pub fn programs() -> Result<(PathBuf, PathBuf)> {
    let find = |name: &str, package: &str| {
        programs::find(name).ok_or_else(|| {
            Error::new(format!("{name} is not installed, so a box's network cannot be limited"))
                .hint(format!("install the `{package}` package"))
        })
    };
    Ok((find("ip", "iproute2")?, find("nft", "nftables")?))
}

pub fn process(pid: i32) -> Result<OwnedFd> {
    crate::process::open(pid).context("the box has ended")
}

/// Good only for telling network namespaces apart.
pub fn network_of(pid: i32) -> Option<u64> {
    std::fs::metadata(format!("/proc/{pid}/ns/net")).map(|found| found.ino()).ok()
}

pub fn has_hosts_network(pid: i32) -> bool {
    network_of(pid) == network_of(std::process::id().cast_signed())
}

/// From a mount namespace of its own, a box could rename what a read-only mount guards in ours.
pub async fn forbid_mount_namespaces(pid: i32) -> Result<()> {
    Namespace::enter(&process(pid)?, With::Nothing).await?.ask(&Job::ForbidMountNamespaces).await.map(drop)
}

impl Namespace {
    pub async fn enter(process: &OwnedFd, with: With) -> Result<Self> {
        let start = async {
            let (mut link, far) = wire::socket_pair()?;
            let mut helper = tokio::process::Command::from(daemon::own_command());
            helper.arg("network-helper").stdin(far).stdout(Stdio::null()).spawn()?;
            wire::write_with_fds_async(&mut link, &with, &[process.as_fd()]).await.map(|()| Self(link))
        };
        start.await.context("cannot enter the box's network")
    }

    async fn ask(&mut self, job: &Job) -> Result<Vec<OwnedFd>> {
        // A helper that could not enter has said why before we ask.
        let _ = wire::write_async(&mut self.0, job).await;
        let reply = wire::read_with_fds_async::<Result<()>>(&mut self.0, MAX_MESSAGE_BYTES).await;
        let (outcome, fds) = reply.context("cannot set up the box's network")?;
        outcome.map(|()| fds)
    }

    /// Sockets on the box's loopback that belong to the host.
    pub async fn listen(&mut self) -> Result<(TcpListener, UdpSocket)> {
        let sockets = self.ask(&Job::Listen).await?;
        let [proxy, dns] = sockets.try_into().map_err(|_| Error::new("the box's network has no sockets"))?;
        Ok((proxy.into(), dns.into()))
    }

    pub async fn listen_at(&mut self, port: u16) -> Result<Vec<TcpListener>> {
        Ok(self.ask(&Job::ListenAt { port }).await?.into_iter().map(Into::into).collect())
    }

    /// A new uplink knows none of the old one's, and a program that only waits for data would never notice.
    pub async fn end_outside_connections(&mut self) -> Result<()> {
        self.ask(&Job::EndOutsideConnections).await.map(drop)
    }

    pub async fn lay_out(&mut self, guarded: Vec<Expected>, placements: &[Placement]) -> Result<()> {
        self.ask(&Job::LayOut(guarded, placements.to_vec())).await.map(drop)
    }

    pub async fn load(&mut self, rules: &str) -> Result<()> {
        self.ask(&Job::Load { rules: rules.to_owned() }).await.map(drop)
    }
}

pub fn feed(program: &PathBuf, arguments: [&str; 2], input: &str) -> Result<()> {
    let run = || {
        let mut child = Command::new(program).args(arguments).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
        child.wait_with_output()
    };
    let output = run().context(format_args!("cannot run {}", program.display()))?;
    let failure = || Error::of_stderr("cannot limit the box's network", &output.stderr);
    if output.status.success() { Ok(()) } else { Err(failure().hint("the kernel needs nftables with NAT and reject")) }
}

/// The helper: takes a pidfd and then jobs on standard input, which is a socket.
pub fn serve() -> io::Result<()> {
    let link = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (with, process) = wire::read_with_fds(&link, MAX_MESSAGE_BYTES)?;
    let enter = || {
        let programs = programs()?;
        let process = process.first().ok_or_else(|| Error::new("no process was given"))?;
        let other = match with {
            With::Nothing => ThreadNameSpaceType::empty(),
            With::Network => ThreadNameSpaceType::NETWORK,
            With::Mounts => ThreadNameSpaceType::MOUNT,
        };
        // Only the namespace's root keeps its powers through an exec.
        move_into_thread_name_spaces(process.as_fd(), ThreadNameSpaceType::USER | other)
            .and_then(|()| set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT))
            .and_then(|()| set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT))
            .context("cannot enter the box's network")
            .map(|()| programs)
    };
    let (ip, nft) = match enter() {
        Ok(programs) => programs,
        Err(error) => return wire::write(&link, &Result::<()>::Err(error)),
    };
    while let Ok(job) = wire::read(&link, MAX_MESSAGE_BYTES) {
        let outcome: Result<Vec<OwnedFd>> = match job {
            Job::Load { rules } => feed(&nft, ["-f", "-"], &rules).map(|()| Vec::new()),
            Job::LayOut(guarded, placements) => placing::root()
                .and_then(|root| guarding::check(root.as_fd(), &guarded))
                .and_then(|()| if guarding::is_staged(&guarded) { placing::run(&placements) } else { Ok(()) })
                .map(|()| Vec::new()),
            // The limit is this user namespace's, and binds all beneath it. The box lacks the capability to raise it.
            Job::ForbidMountNamespaces => std::fs::write("/proc/sys/user/max_mnt_namespaces", "0")
                .map(|()| Vec::new())
                .context("cannot guard the shared project"),
            Job::EndOutsideConnections => {
                let outside = format!("not dst 127.0.0.0/8 and not dst {STAND_INS} and not dst [::1]");
                let mut ss = Command::new(programs::find("ss").unwrap_or_else(|| "ss".into()));
                ss.args(["--kill", "--tcp", "--numeric", &outside])
                    .output()
                    .map(|_| Vec::new())
                    .context("cannot run ss")
            }
            Job::ListenAt { port } => address::listen_on_loopback(port)
                .map(|listeners| listeners.into_iter().map(Into::into).collect())
                .context(format_args!("cannot listen on the box's port {port}")),
            Job::Listen => {
                // As in Docker. A service has no power over this network, and may want port 80.
                let _ = std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
                // A last-resort route, so that packets get as far as the firewall without an uplink.
                let routes = format!(
                    "link set lo up\naddress replace {BOX_ADDRESS}/32 dev lo\nroute replace default dev lo src {BOX_ADDRESS} metric 4294967294\n"
                );
                feed(&ip, ["-batch", "-"], &routes)
                    .and_then(|()| listen().context("cannot listen in the box's network"))
                    .map(|(proxy, dns)| vec![proxy.into(), dns.into()])
            }
        };
        let fds: Vec<_> = outcome.iter().flatten().map(AsFd::as_fd).collect();
        wire::write_with_fds(&link, &outcome.as_ref().map(drop), &fds)?;
    }
    Ok(())
}

/// The gate's sockets, in our own network.
pub fn listen() -> io::Result<(TcpListener, UdpSocket)> {
    let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    rustix::net::listen(&proxy, BACKLOG)?;
    let dns = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    proxy.set_nonblocking(true).and(dns.set_nonblocking(true))?;
    Ok((proxy, dns))
}

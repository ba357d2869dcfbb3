//! The network of a box's builds.

use std::sync::Arc;

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::backend::podman::build::{Names, Network};
use crate::backend::podman::uplink::{self, Attached, Uplink};
use crate::definition::Definition;
use crate::definition::network::{BuildNetwork, Mode};
use crate::error::{Context as _, Error, Result};
use crate::gate::Context;
use crate::gate::network::names::NAME_SERVER;
use crate::gate::network::policy::Policy;
use crate::host::desktop::Desktop;
use crate::progress::Progress;
use crate::sandbox::Sandbox;
use crate::supervisor;

/// The network gate, run by the command that builds, since the box has no supervisor yet.
pub struct Gate {
    pub context: Arc<Context>,
    /// `None` leaves the Internet and the local network open.
    policy: Option<Policy>,
    uplink: Uplink,
}

/// What the gate has to tell the user.
pub struct Notices(UnboundedReceiver<String>);

/// One namespace's way out, which ends when this is dropped.
pub struct Connection<'a> {
    gate: &'a Gate,
    policy: Option<Policy>,
    _filtered: Option<supervisor::Network>,
    _open: Option<Attached>,
}

impl Gate {
    pub fn new(
        sandbox: &Sandbox,
        definition: &Definition,
        is_limited: bool,
        uplink: Uplink,
    ) -> Result<(Self, Notices)> {
        let Sandbox { paths, name } = sandbox;
        let own = Policy { secret_hosts: Vec::new(), ..Policy::load(paths, name, definition)? };
        let policy = match definition.network.build {
            BuildNetwork::Same if own.mode != Mode::Host => Some(own),
            _ if !is_limited => None,
            // A name can be denied only where the gate makes each connection.
            _ if own.deny.iter().any(|rule| rule.range().is_none()) => Some(open_through_gate(own)?),
            _ => Some(own.opened()),
        };
        let (tell, notices) = unbounded_channel();
        let context = Context::new(paths.clone(), name.clone(), move |_, line| drop(tell.send(line)));
        context.set_desktop(Desktop::from_env());
        context.network.set_policy(policy.clone().unwrap_or(Policy::CLOSED));
        Ok((Self { context: Arc::new(context), policy, uplink }, Notices(notices)))
    }

    /// With the entries that answers have added meanwhile.
    pub fn for_steps(&self) -> Connection<'_> {
        let policy = self.policy.as_ref().map(|_| Policy::clone(&self.context.network.policy()));
        Connection { gate: self, policy, _filtered: None, _open: None }
    }

    /// The same limits, with each connection made by the gate, which follows the host's proxy.
    pub fn for_pull(&self) -> Result<Connection<'_>> {
        let mut connection = self.for_steps();
        if let Some(policy) = connection.policy.take_if(|policy| policy.mode == Mode::Open) {
            connection.policy = Some(open_through_gate(policy)?);
        }
        Ok(connection)
    }
}

fn open_through_gate(policy: Policy) -> Result<Policy> {
    Ok(Policy { mode: Mode::Allowlist, allow: [policy.allow, vec!["*".parse()?]].concat(), ..policy })
}

impl Network for Connection<'_> {
    fn attach(&mut self, pid: i32) -> Result<Names> {
        let Gate { context, uplink, .. } = self.gate;
        let Some(policy) = self.policy.clone() else {
            self._open = Some(uplink.attach(pid.unsigned_abs(), pid.unsigned_abs())?);
            return Ok(Names { server: uplink::NAME_SERVER, with_hosts_file: true });
        };
        let process = Pid::from_raw(pid).ok_or_else(|| Error::new("the build has no process"))?;
        let process = pidfd_open(process, PidfdFlags::empty()).context("the build has ended")?;
        let network = self._filtered.insert(supervisor::Network::new(pid, process, *uplink, true));
        network.explains_refusals = true;
        network.apply(context, policy)?;
        Ok(Names { server: NAME_SERVER, with_hosts_file: false })
    }
}

impl Drop for Connection<'_> {
    /// Takes back what [`Gate::for_pull`] changed.
    fn drop(&mut self) {
        if let Some(policy) = self.gate.policy.clone().filter(|policy| policy.mode == Mode::Open) {
            self.gate.context.network.set_policy(policy);
        }
    }
}

impl Notices {
    /// Shows them for as long as `work` takes.
    pub async fn shown_during<T>(mut self, progress: &dyn Progress, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                Some(line) = self.0.recv() => progress.warn(&line),
                outcome = &mut work => {
                    std::iter::from_fn(|| self.0.try_recv().ok()).for_each(|line| progress.warn(&line));
                    return outcome;
                }
            }
        }
    }
}

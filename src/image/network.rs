//! The network of a box's builds.

use std::sync::Arc;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::backend::Choices;
use crate::backend::images::{Cache, Egress};
use crate::definition::Definition;
use crate::definition::network::{BuildNetwork, Mode};
use crate::error::Result;
use crate::gate::Context;
use crate::gate::policy::Policy;
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::progress::Progress;

/// The network gate, run by the command that builds, since the box has no supervisor yet.
pub struct Gate {
    pub context: Arc<Context>,
    /// `None` leaves the Internet and the local network open.
    policy: Option<Policy>,
    choices: Choices,
}

/// What the gate has to tell the user.
pub struct Notices(UnboundedReceiver<String>);

impl Gate {
    pub fn new(
        paths: &Paths,
        name: &BoxName,
        definition: &Definition,
        is_limited: bool,
        choices: Choices,
    ) -> Result<(Self, Notices)> {
        let own = Policy::load(paths, definition)?;
        let policy = match definition.network.build {
            BuildNetwork::Same if own.mode != Mode::Host => Some(own),
            _ if !is_limited => None,
            // A name can be denied only where the gate makes each connection.
            _ if own.deny.iter().any(|rule| rule.range().is_none()) => Some(open_through_gate(own)?),
            _ => Some(own.opened()),
        };
        let (tell, notices) = unbounded_channel();
        let context = Context::new(paths.clone(), name.clone(), move |_, notice| drop(tell.send(notice.line)));
        context.set_desktop(Desktop::from_env());
        context.network.set_policy(policy.clone().unwrap_or(Policy::CLOSED));
        Ok((Self { context: Arc::new(context), policy, choices }, Notices(notices)))
    }

    /// With the entries that answers have added meanwhile.
    pub fn for_steps(&self) -> Egress<'_> {
        let policy = self.policy.as_ref().map(|_| Policy::clone(&self.context.network.policy()));
        Egress { gates: &self.context, policy, choices: &self.choices }
    }

    /// Within the same limits, but the gate makes each connection, and so follows the host's proxy.
    pub async fn pull(&self, cache: &dyn Cache, image: &str, progress: &dyn Progress) -> Result<String> {
        let mut egress = self.for_steps();
        let open = egress.policy.clone().filter(|policy| policy.mode == Mode::Open);
        egress.policy = open.clone().map(open_through_gate).transpose()?.or(egress.policy);
        let pulled = cache.pull(image, Some(egress), progress).await;
        open.into_iter().for_each(|policy| self.context.network.set_policy(policy));
        pulled
    }
}

fn open_through_gate(policy: Policy) -> Result<Policy> {
    Ok(Policy { mode: Mode::Allowlist, allow: [policy.allow, vec!["*".parse()?]].concat(), ..policy })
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

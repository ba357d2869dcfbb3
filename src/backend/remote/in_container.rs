//! A box in a container of the outpost's own machine.

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::outpost::Site;
use crate::backend::Choices;
use crate::backend::local::first_process;
use crate::backend::local::network::{self, Network};
use crate::error::{Context as _, Error, Result};
use crate::gate::Context;
use crate::gate::policy::Policy;
use crate::host::paths::Paths;
use crate::readiness;

struct InContainer {
    paths: Paths,
    container: String,
    first_process: tokio::io::unix::AsyncFd<std::os::fd::OwnedFd>,
    network: Arc<Mutex<Network>>,
    _tasks: JoinSet<()>,
}

pub fn site(gates: &Arc<Context>, container: String, choices: &Choices) -> Result<Box<dyn Site>> {
    let pid = first_process::noted(&gates.paths, &container).ok_or_else(|| Error::new("the box has ended"))?;
    let first_process = readiness::of_process(pid).context("the box has ended")?;
    let (network, _tasks) = network::follow(Network::new(pid, choices, false, gates)?);
    Ok(Box::new(InContainer { paths: gates.paths.clone(), container, first_process, network, _tasks }))
}

#[async_trait]
impl Site for InContainer {
    async fn limit_network(&self, policy: Policy) -> Result<Option<Error>> {
        self.network.lock().await.apply(policy).await
    }

    fn peers(&self) -> Vec<SocketAddr> {
        first_process::peers(&self.paths, &self.container)
    }

    async fn ended(&self) {
        let _ = self.first_process.readable().await;
    }
}

//! The host process of one running box. It reads the box's input and holds no key.

pub mod control;
mod detached;
mod git_settings;
mod host_ports;
mod listening;
mod notices;
mod ports;
mod requests;
mod revival;
pub mod shared;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use notices::Notices;
use rustix::process::Signal;

use crate::backend::{Choices, Ending, Handle, Kind, Running};
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::gate::policy::Policy;
use crate::gate::{self, Context};
use crate::host::desktop::Desktop;
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::host::{daemon, socket};
use crate::name::BoxName;
use crate::process;
use crate::protocol::channel::Channel;

const EXIT_TIME: Duration = Duration::from_secs(10);
const TIME_PER_PUBLICATION: Duration = Duration::from_millis(300);
const DYING_TIME: Duration = Duration::from_millis(500);

/// What the supervisor's tasks share.
struct Supervisor {
    context: Arc<Context>,
    channel: Arc<Channel>,
    running: Box<dyn Running>,
    notices: Arc<Notices>,
    ports: ports::Ports,
    host_ports: host_ports::HostPorts,
    announced: listening::Announced,
    reports: detached::Reports,
}

pub fn start(paths: &Paths, name: &BoxName, handle: &Handle, choices: &Choices) -> Result<()> {
    let start = || daemon::start("supervisor", ["supervisor", name.as_str(), &handle.0, &choices.0], paths);
    Kind::of_running(handle, choices).backend(paths, name).while_supervisor_starts(&start)
}

fn lock_path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.box_runtime(name).join("supervisor.lock")
}

/// A supervisor ends with its box. One that does not is killed.
pub fn wait_for_exit(paths: &Paths, name: &BoxName) -> Result<()> {
    if let Some(supervisor) = control::supervisor_process(paths, name)
        && !process::ends_within(&supervisor, EXIT_TIME)
    {
        let _ = rustix::process::pidfd_send_signal(supervisor, Signal::KILL);
    }
    Lock::exclusive(&lock_path(paths, name)).map(drop)
}

/// `None` if another supervisor serves the box: a command and a revival can both start one.
fn take_over(paths: &Paths, name: &BoxName) -> Result<Option<Lock>> {
    // At first the one that listens may be the one that is dying.
    if let Some(dying) = control::supervisor_process(paths, name) {
        process::ends_within(&dying, DYING_TIME);
    }
    loop {
        match Lock::try_exclusive(&lock_path(paths, name))? {
            None if control::supervisor_pid(paths, name).is_none() => std::thread::sleep(Duration::from_millis(10)),
            lock => return Ok(lock),
        }
    }
}

/// Serves the box until it ends, and then calls `clear_up`. Reports to [`start`] once commands can enter.
pub async fn run(
    paths: &Paths,
    name: &BoxName,
    handle: &Handle,
    choices: &Choices,
    is_revived: bool,
    clear_up: impl AsyncFnOnce(),
) -> Result<()> {
    let Some(lock) = take_over(paths, name)? else {
        daemon::report_start(Ok(()));
        return Ok(());
    };
    process::allow_all_files();
    let definition = Definition::load(paths, name)?;
    let (notices, channel) = (Arc::new(Notices::new(name)), Arc::new(Channel::new()));
    let for_gates = Arc::clone(&notices);
    let context = Arc::new(Context::new(paths.clone(), name.clone(), move |peer, notice| for_gates.tell(peer, notice)));
    let running = Kind::of_running(handle, choices)
        .backend(paths, name)
        .attach(handle, choices, definition.shares_project(), &context, &channel)
        .await?;
    let supervisor = Arc::new(Supervisor {
        context,
        channel,
        running,
        notices,
        ports: Default::default(),
        host_ports: Default::default(),
        announced: Default::default(),
        reports: Default::default(),
    });
    let Supervisor { context, channel, running, .. } = &*supervisor;
    supervisor.move_to(Desktop::from_env());
    if let Some(warning) = running.limit_network(gate::policy_of(paths, name, &definition)?).await? {
        context.log.event("network", "limited", &warning.to_string());
        channel.add_problem(warning.to_string());
    }
    // Before any service starts. The first command hears of a failure, since it tries again.
    supervisor.lead_to_host(&definition).await;

    tokio::spawn(gate::agent::serve(Arc::clone(channel), Arc::clone(context)));
    tokio::spawn(gate::wayland::serve(Arc::clone(channel), Arc::clone(context)));
    tokio::spawn(requests::serve(Arc::clone(&supervisor)));
    tokio::spawn(publish_traffic(Arc::clone(context)));
    let listener = socket::listen(&paths.control_socket(name), file::PRIVATE)?;
    let mut control = tokio::task::JoinSet::from_iter([control::serve(listener, Arc::clone(&supervisor))]);
    if !is_revived {
        context.log.event("box", "started", "the supervisor is serving the box");
    }
    daemon::report_start(Ok(()));
    let until_ended = async {
        if is_revived {
            context.log.event("box", "revived", "the supervisor was killed, and has been started again");
            supervisor.reload().await.iter().for_each(|error| context.log.event("box", "limited", &error.to_string()));
        }
        running.ended().await
    };
    let ending = revival::stand_by(name, handle, choices, until_ended).await;
    // After a logout these may be another instance's.
    if !lock.is_still_at(&lock_path(paths, name)) {
        return Ok(());
    }
    if ending == Ending::Cut {
        context.log.event("box", "cut off", "the link to its machine has ended, and the next command makes a new one");
        return file::remove_if_present(&paths.control_socket(name));
    }
    context.log.event("box", "stopped", "the box has stopped");
    // No command is taken for a box that has ended.
    control.shutdown().await;
    clear_up().await;
    supervisor.survey_at_end().await;
    running.release().await;
    file::remove_if_present(&paths.control_socket(name))
}

async fn publish_traffic(context: Arc<Context>) {
    let mut traffic = context.network.traffic.subscribe();
    loop {
        traffic.borrow_and_update().publish(&context.paths, &context.name);
        tokio::time::sleep(TIME_PER_PUBLICATION).await;
        let _ = traffic.changed().await;
    }
}

impl Supervisor {
    /// Puts the parts of the definition that need no restart into force. Returns what failed.
    async fn reload(self: &Arc<Self>) -> Vec<Error> {
        let Context { paths, name, .. } = &*self.context;
        let definition = match Definition::load(paths, name) {
            Ok(definition) => definition,
            Err(error) => return vec![error],
        };
        let mut failures = self.publish(&definition.ports).await;
        failures.extend(self.lead_to_host(&definition).await);
        let policy = gate::policy_of(paths, name, &definition);
        failures.extend(policy.as_ref().err().cloned());
        failures.extend(self.running.limit_network(policy.unwrap_or(Policy::CLOSED)).await.unwrap_or_else(Some));
        gate::find_package_hosts(&self.context).await;
        failures
    }

    fn move_to(&self, newer: Desktop) {
        self.context.set_desktop(newer);
        self.notices.set_desktop(self.context.desktop());
    }
}

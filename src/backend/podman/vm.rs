//! Boxes with a kernel of their own. The box's container only holds its files, and never starts.
//!
//! QEMU runs in a second container, of our own image, which has the box's network and sees those files.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::timeout;

use super::{Podman, failure, service};
use crate::backend::local::box_files::Root;
use crate::backend::local::network::Network;
use crate::backend::local::{connections, first_process, pid_of};
use crate::backend::spec::{ContainerSpec, Layout, Mount, Options};
use crate::backend::{Backend, Check, Choices, Engine, Handle, Running, State, Supervise};
use crate::definition::place::Accelerator;
use crate::error::{Context as _, Error, Result};
use crate::gate::Context;
use crate::host::paths::Paths;
use crate::host::{file, socket};
use crate::name::BoxName;
use crate::progress::Progress;
use crate::protocol::channel::Channel;
use crate::protocol::machine::{self, Machine, SHARE};
use crate::protocol::{MAX_FROM_BOX_BYTES, layout, wire};
use crate::{readiness, text};

/// What [`crate::image`] makes of images/vm.Containerfile, with the digest of that as its tag.
pub const REPOSITORY: &str = "localhost/litterbox-machine";
pub const CONTAINERFILE: &str = include_str!("../../../images/vm.Containerfile");
/// Our [`Handle`]s start so.
const MARK: &str = "vm:";
/// The part of the guest that is the first process of QEMU's container.
pub(super) const LAUNCHER: &str = "vm-launcher";
const KVM: &str = "/dev/kvm";
/// Where KVM opens but does not work, QEMU hangs. So each boot is the probe.
const MAX_BOOT_TIME: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(300));
/// For QEMU and virtiofsd, besides the VM's own.
const OWN_MEMORY_BYTES: i64 = 512 << 20;
/// Linux takes 1/64 of its memory for bookkeeping, whether or not it uses the rest.
const MAX_USUAL_MEMORY_BYTES: u64 = 16 << 30;

pub struct Vm(Podman);

pub fn image() -> (&'static str, String) {
    (REPOSITORY, format!("{:.16}", text::digest(CONTAINERFILE)))
}

pub fn has_handle(handle: &Handle) -> bool {
    handle.0.starts_with(MARK)
}

fn of_container(handle: &Handle) -> Handle {
    Handle(handle.0.trim_start_matches(MARK).to_owned())
}

/// Of the first process of QEMU's container.
pub fn pid(handle: &Handle) -> Result<i32> {
    pid_of(&of_container(handle))
}

/// QEMU's container. No box has such a name.
pub fn companion(id: &str) -> String {
    format!("{id}.vm")
}

fn without_kvm(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("KVM does not work here: {cause}"))
        .hint("mend that, or choose slow software emulation with `vm: { accelerator: tcg }`")
}

/// The box's mounts, as QEMU's container has them.
#[derive(Default)]
struct Shared {
    all: Vec<Mount>,
    /// Those that must be found in their places before anything runs.
    checked: Vec<Mount>,
    /// What the VM mounts, and where.
    places: Vec<(PathBuf, PathBuf)>,
}

impl Shared {
    /// None lies in the box's own files, where a link could lead it astray. One that covers a part of the user's files
    /// lies on those, out of the reach of the VM's kernel.
    fn new(paths: &Paths, mounts: &[Mount], guarded: &[Mount]) -> Self {
        let (mut shared, mut sorted, mut of_user) =
            (Self::default(), Vec::from_iter(mounts), Vec::<(PathBuf, &Path)>::new());
        sorted.sort_by_key(|mount| &mount.target);
        for (number, mount) in sorted.into_iter().enumerate() {
            let nested = of_user.iter().find_map(|(at, top)| Some(at.join(mount.target.strip_prefix(top).ok()?)));
            let target = nested.clone().unwrap_or_else(|| {
                Path::new(SHARE).join(match mount.target.to_str() {
                    Some(layout::BUILDS) => machine::BUILDS.to_owned(),
                    Some(layout::SHARED) => machine::SHARED.to_owned(),
                    _ => number.to_string(),
                })
            });
            if nested.is_none() {
                // A build never changes.
                let cached = (mount.target == Path::new(layout::BUILDS))
                    .then(|| Path::new(machine::CACHED).join(machine::BUILDS));
                shared.places.push((cached.unwrap_or_else(|| target.clone()), mount.target.clone()));
                let is_ours = file::resolved(&mount.source).starts_with(file::resolved(&paths.data));
                of_user.extend((!is_ours).then(|| (target.clone(), &*mount.target)));
            }
            let moved = Mount { target, ..mount.clone() };
            shared.checked.extend((nested.is_some() || guarded.contains(mount)).then(|| moved.clone()));
            shared.all.push(moved);
        }
        shared
    }
}

impl Vm {
    pub fn new(paths: &Paths) -> Self {
        Self(Podman::new(paths))
    }

    /// Returns where Podman has the box's files, with its volumes and its variables.
    async fn mount(&self, id: &str) -> Result<(PathBuf, Vec<Mount>, Vec<String>)> {
        const FAILED: &str = "cannot mount the box's files";
        let (volumes, socket) = (self.0.volumes(id).await?, self.0.service()?.socket.clone());
        if !volumes.is_empty() {
            // Only this gives a new volume the image's files. It runs nothing of the image's.
            let pid = service::initialize(&socket, id, |said| Error::of_program(FAILED, &text::line(said, 1024)))?;
            first_process::end_wholly(pid, rustix::process::Signal::KILL, first_process::STOP_TIME);
        }
        let config = self.0.api()?.inspect_container(id, None).await.map_err(failure(FAILED))?.config;
        let mut mount = service::podman();
        mount.args(["unshare", "podman", "mount", id]);
        let root = super::build::output_of(mount, FAILED.to_owned()).await?.trim().into();
        let volumes = volumes.into_iter().map(|(target, source)| Mount { source, target, writable: true });
        Ok((root, volumes.collect(), config.and_then(|config| config.env).unwrap_or_default()))
    }

    /// Returns the spec of QEMU's container, and its guarded mounts.
    async fn prepare(
        &self,
        name: &BoxName,
        id: &str,
        spec: &ContainerSpec,
        guarded: &[Mount],
    ) -> Result<(ContainerSpec, Vec<Mount>)> {
        let uses_kvm = spec.vm == Some(Accelerator::Kvm);
        if uses_kvm {
            std::fs::File::options().read(true).write(true).open(KVM).map_err(|error| match error.kind() {
                ErrorKind::PermissionDenied => without_kvm(format_args!("you may not open {KVM}; its group, kvm, may")),
                _ => without_kvm(format_args!("{KVM}: {error}")),
            })?;
        }
        let (root, volumes, env) = self.mount(id).await?;
        let Shared { all: mut mounts, checked, places } =
            Shared::new(&self.0.paths, &[&spec.mounts[..], &volumes].concat(), guarded);
        mounts.push(Mount { source: root, target: Path::new(SHARE).join(machine::ROOT), writable: true });
        let own = [layout::BUILDS, layout::SHARED, "/etc/resolv.conf"].map(Path::new);
        mounts.extend(spec.mounts.iter().filter(|mount| own.contains(&&*mount.target)).cloned());
        let (limits, host) = (&spec.options, rustix::system::sysinfo());
        let usual_memory = (host.totalram * u64::from(host.mem_unit) / 2).min(MAX_USUAL_MEMORY_BYTES);
        let all_processors = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        let order = Machine {
            uses_kvm,
            memory_bytes: limits.memory_bytes.map_or(usual_memory, i64::unsigned_abs),
            processors: limits
                .millicpus
                .map_or(all_processors, |it| it.unsigned_abs().div_ceil(1000).min(all_processors)),
            owner: spec.owner,
            hostname: spec.hostname.clone(),
            entrypoint: spec.entrypoint.clone(),
            env,
            mounts: places,
            no_new_privileges: spec.no_new_privileges,
            shm_bytes: spec.shm_bytes,
            processes: limits.processes,
        };
        let order = serde_json::to_vec(&order).context("cannot describe the VM")?;
        file::write_unsynced(&self.0.paths.shared(name).join(machine::ORDER), &order, 0o644)?;
        let options = Options {
            devices: uses_kvm.then(|| (KVM.into(), KVM.into())).into_iter().collect(),
            // Where no ACL admits the user, a group does.
            keep_groups: uses_kvm,
            memory_bytes: limits.memory_bytes.map(|bytes| bytes + OWN_MEMORY_BYTES),
            millicpus: limits.millicpus,
            ..Options::default()
        };
        Ok((ContainerSpec { mounts, options, no_new_privileges: true, ..spec.clone() }, checked))
    }

    async fn boot(
        &self,
        name: &BoxName,
        id: &str,
        spec: &ContainerSpec,
        layout: Layout<'_>,
        progress: &dyn Progress,
    ) -> Result<Handle> {
        let (own, guarded) = self.prepare(name, id, spec, layout.guarded).await?;
        let ((repository, tag), companion) = (image(), companion(id));
        self.0.create_with(&companion, &format!("{repository}:{tag}"), &own, &[LAUNCHER.to_owned()]).await?;
        let listener = socket::listen(&self.0.paths.shared(name).join(machine::BOOT_SOCKET), 0o666)?;
        progress.step(&format!("Booting {name}"));
        let handle =
            self.0.start(name, &companion, &own, Layout { guarded: &guarded, ..layout }, &|_| Ok(()), progress).await?;
        let (pid, uses_kvm) = (pid_of(&handle)?, spec.vm == Some(Accelerator::Kvm));
        let time = if uses_kvm { MAX_BOOT_TIME.0 } else { MAX_BOOT_TIME.1 };
        let report =
            async { wire::read_async::<Result<(), String>>(&mut listener.accept().await?.0, MAX_FROM_BOX_BYTES).await };
        let cause = tokio::select! {
            biased;
            report = timeout(time, report) => match report {
                Ok(Ok(Ok(()))) => return first_process::note(&self.0.paths, id, pid).map(|()| handle),
                Ok(Ok(Err(said))) => text::line(&said, 1024),
                _ => format!("it has not come up in {}", text::duration(time)),
            },
            () = readiness::until_ended(pid) => "QEMU's container has ended".to_owned(),
        };
        let cause = format!("{name} does not boot: {cause}");
        Err(if uses_kvm { without_kvm(cause) } else { Error::new(cause) })
    }
}

impl Root for Vm {
    fn env_as_root(&self) -> std::process::Command {
        self.0.env_as_root()
    }

    fn cannot_run(&self, error: std::io::Error) -> Error {
        self.0.cannot_run(error)
    }
}

#[async_trait(?Send)]
impl Backend for Vm {
    fn choose(&self) -> Result<Choices> {
        self.0.choose()
    }

    fn unmountable(&self) -> &'static [char] {
        self.0.unmountable()
    }

    async fn state(&self, id: &str) -> Result<State> {
        Ok(match self.0.state(&companion(id)).await? {
            // One whose start was cut short may not have booted.
            State::Running(handle) if first_process::is_noted(&self.0.paths, id) => {
                State::Running(Handle(format!("{MARK}{}", handle.0)))
            }
            _ if self.0.state(id).await? == State::Missing => State::Missing,
            _ => State::Stopped,
        })
    }

    async fn start(
        &self,
        name: &BoxName,
        id: &str,
        spec: &ContainerSpec,
        layout: Layout<'_>,
        supervise: Supervise<'_>,
        progress: &dyn Progress,
    ) -> Result<Handle> {
        self.stop(id).await?;
        match self.boot(name, id, spec, layout, progress).await.map(|handle| Handle(format!("{MARK}{}", handle.0))) {
            Ok(handle) => supervise(&handle).map(|()| handle),
            Err(error) => self.stop(id).await.and(Err(error)),
        }
    }

    async fn attach(
        &self,
        handle: &Handle,
        choices: &Choices,
        guards_mounts: bool,
        gates: &Arc<Context>,
        channel: &Arc<Channel>,
    ) -> Result<Box<dyn Running>> {
        let pid = pid(handle)?;
        connections::attach_vm(pid, Network::new(pid, choices, guards_mounts, gates)?, gates, channel)
    }

    async fn ask_to_stop(&self, id: &str) -> bool {
        self.0.ask_to_stop(&companion(id)).await
    }

    async fn stop(&self, id: &str) -> Result<()> {
        // Podman's own stop would not wait for an emulated kernel.
        first_process::noted(&self.0.paths, id).into_iter().for_each(|pid| {
            first_process::end_wholly(pid, rustix::process::Signal::TERM, 4 * first_process::STOP_TIME);
        });
        self.0.remove(&companion(id)).await?;
        first_process::end_noted(&self.0.paths, id);
        let mut unmount = service::podman();
        unmount.args(["unshare", "podman", "unmount", "--force", id]);
        let _ = super::build::output_of(unmount, String::new()).await;
        Ok(())
    }

    async fn remove(&self, id: &str) -> Result<()> {
        self.stop(id).await?;
        self.0.remove(id).await
    }

    fn check_host(&self) -> Vec<Check> {
        Vec::new()
    }

    async fn try_steps(&self, _guest: &Path, _command: &[String]) -> Result<Vec<Check>> {
        Ok(Vec::new())
    }

    /// The VM itself bounds its memory and its processes.
    fn shortfalls(&self, handle: &Handle, options: &Options) -> Vec<String> {
        let millicpus = options.millicpus.filter(|millicpus| millicpus % 1000 != 0);
        self.0.shortfalls(&of_container(handle), &Options { millicpus, ..Options::default() })
    }

    async fn check_firewall(&self, handle: &Handle) -> Result<()> {
        self.0.check_firewall(&of_container(handle)).await
    }

    fn loopback_alias(&self, choices: &Choices) -> Option<IpAddr> {
        self.0.loopback_alias(choices)
    }
}

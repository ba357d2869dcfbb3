//! Gathers all that a plan needs to know of this machine, so that the plan itself reads no file.

use std::collections::BTreeMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::mount_source::{Fixed, MountCheck, MountSource, Purpose, Refusal, WSL_LIBRARIES, is_socket};
use super::{Sandbox, granted_mounts, workspace};
use crate::backend::Kind;
use crate::definition::Definition;
use crate::definition::access::Mount;
use crate::definition::project::Mode;
use crate::error::{Error, Result};
use crate::host::guest_files;
use crate::host::{file, private_places};
use crate::net::HostRule;

pub const GPU_DEVICES: [&str; 3] = ["/dev/dri", "/dev/kfd", "/dev/dxg"];
pub const KVM: &str = "/dev/kvm";
pub const TUN: &str = "/dev/net/tun";

#[derive(Debug, Clone, Default)]
pub struct HostFacts {
    pub has_loader: bool,
    pub user: crate::protocol::User,
    /// The characters that the backend takes in no path of a mount.
    pub unmountable: &'static [char],
    /// The allowed and the denied hosts, with those of the lists that the box follows.
    pub rules: (Vec<HostRule>, Vec<HostRule>),
    /// The real node of each wanted device that is present.
    pub devices: BTreeMap<PathBuf, PathBuf>,
    pub has_nvidia_cdi: bool,
    pub has_wsl_libraries: bool,
    pub has_pipewire: bool,
    /// Unless it is in review mode.
    pub project: Option<super::workspace::LiveProject>,
    /// These two are for `host_system`. The second has the directories of the project that lie beneath the box's own.
    pub real_project: Option<PathBuf>,
    pub borrowed: Vec<PathBuf>,
    /// One for each of [`Definition::all_mounts`].
    pub sources: Vec<MountSource>,
}

impl HostFacts {
    pub fn gather(sandbox: &Sandbox, definition: &Definition) -> Result<Self> {
        let (desktop, system) = (definition.desktop, &definition.system);
        let mut facts = Self {
            has_loader: guest_files::has_loader(),
            user: super::home::user_of(sandbox, definition)?,
            unmountable: Kind::wanted_by(definition).backend(&sandbox.paths, &sandbox.name).unmountable(),
            rules: definition.network.with_lists(&sandbox.paths)?,
            ..Self::default()
        };
        let implied = GPU_DEVICES
            .map(|path| (path, desktop.gpu))
            .into_iter()
            .chain([(KVM, system.kvm), (TUN, system.tun || definition.docker)]);
        for (path, _) in implied.filter(|&(path, wanted)| wanted && Path::new(path).exists()) {
            facts.devices.insert(path.into(), path.into());
        }
        for device in &definition.devices {
            facts.devices.extend(device_node(&device.0)?.map(|node| (device.0.clone(), node)));
        }
        facts.has_nvidia_cdi =
            desktop.gpu && if definition.host_system { Path::new("/dev/nvidiactl").exists() } else { has_nvidia_cdi() };
        facts.has_wsl_libraries = desktop.gpu && Path::new(WSL_LIBRARIES).is_dir();
        let pipewire = MountSource::fixed(&sandbox.paths, &sandbox.name, Fixed::PipeWire);
        facts.has_pipewire = desktop.audio && is_socket(pipewire.path());
        let live = definition.project.as_ref().filter(|project| project.mode != Mode::Review);
        if live.is_some() || definition.all_mounts().next().is_some() {
            let check = MountCheck::new(&sandbox.paths, definition.project.as_ref().map(|project| &*project.path))?;
            facts.project = live.map(|project| workspace::live(sandbox, &check, project)).transpose()?;
            facts.sources = definition.all_mounts().map(|mount| source_of(&check, mount)).collect::<Result<_>>()?;
        }
        if definition.host_system {
            ensure_all_can_be_hidden(sandbox, definition, &facts.sources)?;
            facts.real_project = definition.project.as_ref().map(|project| file::resolved(&project.path));
            facts.borrowed = super::dependencies::borrowed(sandbox, definition)?;
        }
        granted_mounts::ensure_unmoved(sandbox, definition, &facts.sources).map(|()| facts)
    }
}

/// What cannot be hidden is an error.
fn ensure_all_can_be_hidden(sandbox: &Sandbox, definition: &Definition, sources: &[MountSource]) -> Result<()> {
    let project = definition.project.iter().map(|project| file::resolved(&project.path));
    let given: Vec<PathBuf> = project.chain(sources.iter().map(|source| source.path().to_owned())).collect();
    for pattern in &definition.hide {
        let refusal = |why: &str, fix: &str| {
            Err(Error::new(format!("`hide` cannot hide {}, since {why}", pattern.display())).hint(fix))
        };
        if pattern.with_file_name("").to_string_lossy().contains(private_places::WILDCARDS) {
            return refusal("only the last part may have a wildcard", "hide the directory above, or name each place");
        }
        for place in private_places::matching(pattern).iter().map(|place| file::resolved(place)) {
            if file::resolved(&sandbox.paths.user_home).starts_with(&place) {
                return refusal("that holds your whole home", "take it out, and `home: overlay` with it");
            }
            if let Some(given) = given.iter().find(|given| place.starts_with(given)) {
                return refusal(
                    &format!("the box gets {}", given.display()),
                    "mount something narrower; in a project, use `project.mask`",
                );
            }
        }
    }
    Ok(())
}

fn source_of(check: &MountCheck, mount: &Mount) -> Result<MountSource> {
    let (given, purpose) = (mount.source.display(), if mount.writable { Purpose::Write } else { Purpose::Read });
    check.source(&mount.source, purpose, mount.dangerous).map_err(|refusal| match refusal {
        Refusal::Missing(error) => Error::new(format!("cannot mount {given}: {error}"))
            .hint("create it, or correct `mounts:` with `litterbox edit`"),
        Refusal::Exposes(danger) => Error::new(format!("mounting {given} would expose {danger}"))
            .hint("mount something narrower, or add `dangerous: true` to that mount if you mean it"),
    })
}

/// The node behind `path`, or `None` while it is unplugged.
pub fn device_node(path: &Path) -> Result<Option<PathBuf>> {
    let node = path.canonicalize().ok();
    let name = node.as_deref().unwrap_or(path).to_string_lossy();
    let is_console = name.strip_prefix("/dev/tty").is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_digit()));
    let desktop = ["/dev/pts", "/dev/console", "/dev/vcs", "/dev/input", "/dev/uinput", "/dev/uhid", "/dev/fb"];
    if is_console || desktop.iter().any(|start| name.starts_with(start)) {
        return Err(Error::new(format!("with {name} a box could watch you or answer its own prompts"))
            .hint("if you mean that, list it under `mounts:` with `dangerous: true`"));
    }
    let kind = node.as_ref().and_then(|node| node.metadata().ok()).map(|found| found.file_type());
    if kind.is_some_and(|kind| !kind.is_char_device() && !kind.is_block_device()) {
        return Err(Error::new(format!("{name} is not a device")).hint("name one node, such as /dev/ttyUSB0"));
    }
    Ok(node)
}

fn has_nvidia_cdi() -> bool {
    let files = ["/etc/cdi", "/var/run/cdi"].into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    files.flat_map(|file| std::fs::read_to_string(file.path())).any(|spec| spec.contains("nvidia.com/gpu"))
}

pub fn needs_a_group(node: &Path) -> bool {
    node.metadata()
        .is_ok_and(|found| found.mode() & 0o006 != 0o006 && found.uid() != rustix::process::getuid().as_raw())
}

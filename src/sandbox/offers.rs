//! Looks at what the host has of the things that a definition asks for, so that the plan need not.

use std::collections::BTreeMap;
use std::env;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::Sandbox;
use crate::definition::access::Mount;
use crate::definition::project::Mode;
use crate::definition::{self, Definition};
use crate::error::{Context, Error, Result};
use crate::host::{file, programs};

pub const GPU_DEVICES: [&str; 3] = ["/dev/dri", "/dev/kfd", "/dev/dxg"];
pub const KVM: &str = "/dev/kvm";
pub const TUN: &str = "/dev/net/tun";
/// The user-space half of WSL's GPU driver.
pub const WSL_LIBRARIES: &str = "/usr/lib/wsl";

const SYSTEM_PLACES: [(&str, &[&str]); 5] = [
    ("the runtime directory, with D-Bus and the raw Wayland socket", &["/run/user", "/mnt/wslg"]),
    ("D-Bus", &["/run/dbus", "/run/systemd"]),
    ("the X socket", &["/tmp/.X11-unix"]),
    ("a container engine", &["/run/podman", "/run/docker.sock", "/run/containerd"]),
    ("the host's processes and devices", &["/proc", "/sys", "/dev"]),
];
const SOCKET_VARIABLES: [&str; 7] = [
    "XDG_RUNTIME_DIR",
    "WAYLAND_DISPLAY",
    "DBUS_SESSION_BUS_ADDRESS",
    "SSH_AUTH_SOCK",
    "XAUTHORITY",
    "CONTAINER_HOST",
    "DOCKER_HOST",
];

#[derive(Debug, Clone, Default)]
pub struct Offers {
    /// The real node of each wanted device that is present.
    pub devices: BTreeMap<PathBuf, PathBuf>,
    pub has_nvidia_cdi: bool,
    pub has_wsl_libraries: bool,
    pub pipewire: Option<PathBuf>,
    pub project: super::project::Offer,
    /// By the path in the definition.
    pub sources: BTreeMap<PathBuf, MountSource>,
}

#[derive(Debug, Clone)]
pub struct MountSource {
    pub resolved: PathBuf,
    /// What mounting it would hand over.
    pub danger: Option<String>,
}

impl Sandbox {
    pub(super) fn offers(&self, definition: &Definition) -> Result<Offers> {
        let (desktop, system) = (definition.desktop, &definition.system);
        let mut offers = Offers::default();
        let implied =
            GPU_DEVICES.map(|path| (path, desktop.gpu)).into_iter().chain([(KVM, system.kvm), (TUN, system.tun)]);
        for (path, _) in implied.filter(|&(path, wanted)| wanted && Path::new(path).exists()) {
            offers.devices.insert(path.into(), path.into());
        }
        for device in &definition.devices {
            offers.devices.extend(device_node(&device.0)?.map(|node| (device.0.clone(), node)));
        }
        offers.has_nvidia_cdi = desktop.gpu && has_nvidia_cdi();
        offers.has_wsl_libraries = desktop.gpu && Path::new(WSL_LIBRARIES).is_dir();
        let pipewire = self.paths.runtime.with_file_name("pipewire-0");
        offers.pipewire = (desktop.audio && is_socket(&pipewire)).then_some(pipewire);
        if let Some(project) = &definition.project {
            offers.project = self.project_offer(project)?;
        }
        let places = if definition.mounts.is_empty() { Vec::new() } else { self.places_boxes_write()? };
        for mount in &definition.mounts {
            let missing = |error: Error| error.hint("create it, or correct `mounts:` with `litterbox edit`");
            let resolved = mount.source.canonicalize().context(format_args!("cannot mount {}", mount.source.display()));
            let resolved = resolved.map_err(missing)?;
            let danger = self.danger(mount, &resolved, &places)?;
            let source = offers.sources.entry(mount.source.clone()).or_insert(MountSource { resolved, danger: None });
            source.danger = source.danger.take().or(danger);
        }
        Ok(offers)
    }

    /// The host paths that any box can write, by its definition or in the container that it has now.
    pub fn places_boxes_write(&self) -> Result<Vec<PathBuf>> {
        let mut places = vec![self.paths.data.clone()];
        for name in definition::names(&self.paths)? {
            // One damaged box must not lock the user out of the others.
            let other = Self::new(&self.paths, &name);
            let (mounts, project) = other.definition().map(|it| (it.mounts, it.project)).unwrap_or_default();
            places.extend(project.filter(|project| project.mode == Mode::Shared).map(|project| project.path));
            places.extend(mounts.into_iter().filter(|mount| mount.writable).map(|mount| mount.source));
            let made = other.record().ok().and_then(|record| record.current).into_iter().flat_map(|it| it.spec.mounts);
            places.extend(made.filter(|mount| mount.writable).map(|mount| mount.source));
        }
        Ok(places)
    }

    pub(super) fn danger(&self, mount: &Mount, resolved: &Path, places: &[PathBuf]) -> Result<Option<String>> {
        let paths = &self.paths;
        let overlaps =
            |other: &Path| file::resolved(other).starts_with(resolved) || resolved.starts_with(file::resolved(other));
        let named_by = |variable: &&str| {
            let value = env::var(variable).unwrap_or_default();
            value.find('/').and_then(|at| value[at..].split([',', ';']).next()).is_some_and(|it| overlaps(it.as_ref()))
        };
        // A box cannot replace the top of what it has mounted, only what lies beneath.
        let redirects =
            |place: &&PathBuf| file::resolved(place) != resolved && file::leads_through(&mount.source, place);
        let engine_files = [&paths.config, &paths.data].map(|ours| ours.with_file_name("containers"));
        let mut settings: Vec<PathBuf> = definition::names(paths)?.iter().map(|name| paths.definition(name)).collect();
        settings.push(paths.config.join("config.yaml"));
        Ok(if paths.holds_private_files(resolved) {
            Some("your home, your SSH keys or Litterbox's own files".to_owned())
        } else if let Some((what, _)) = SYSTEM_PLACES.iter().find(|(_, all)| all.iter().any(|it| overlaps(it.as_ref())))
        {
            Some((*what).to_owned())
        } else if let Some(variable) = SOCKET_VARIABLES.into_iter().find(named_by) {
            Some(format!("what ${variable} names"))
        } else if engine_files.iter().any(|files| overlaps(files)) {
            Some("Podman's own files".to_owned())
        } else if [".docker/desktop", ".docker/run"].iter().any(|place| overlaps(&paths.user_home.join(place))) {
            Some("a container engine".to_owned())
        } else if mount.writable && programs::places().iter().any(|place| file::leads_through(place, resolved)) {
            Some("programs that the host runs".to_owned())
        } else if is_socket(resolved) {
            Some("the service behind that socket".to_owned())
        } else if mount.writable && settings.iter().any(|path| file::leads_through(path, resolved)) {
            Some("a definition or setting of Litterbox, which is linked there".to_owned())
        } else {
            let place = places.iter().find(redirects);
            place.map(|place| format!("whatever a box points it at, since a box can write {}", place.display()))
        })
    }
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_socket())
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

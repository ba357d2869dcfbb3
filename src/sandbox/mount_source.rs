//! The one check that every mount passes. A plan can mount only a [`MountSource`], and only this file makes one.

use std::env;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, OFlags, ResolveFlags, openat2};

use super::Sandbox;
use crate::backend::spec::Mount;
use crate::definition::project::Mode;
use crate::definition::{self, settings_files};
use crate::error::{Context, Error, Result};
use crate::host::guest_files;
use crate::host::links::Trail;
use crate::host::paths::Paths;
use crate::host::{file, programs};
use crate::name::BoxName;
use crate::project::live::guards;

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

/// A path of the host's that a box may have.
#[derive(Debug, Clone)]
pub struct MountSource {
    path: PathBuf,
    may_write: bool,
    /// What it hands over, if the user has accepted that with `dangerous: true`.
    pub danger: Option<String>,
}

/// The sources whose paths are ours to choose, and no file's.
#[derive(Debug, Clone, Copy)]
pub enum Fixed {
    Guest,
    Sockets,
    Hosts,
    Resolver,
    Home,
    PrivateCopy,
    Volumes,
    StandIns,
    /// These two hold a directory for each service.
    ServiceTasks,
    ServiceReports,
    Engine,
    PipeWire,
    WslLibraries,
}

impl MountSource {
    pub fn fixed(paths: &Paths, name: &BoxName, which: Fixed) -> Self {
        let (path, may_write) = match which {
            Fixed::Guest => (guest_files::directory(paths), false),
            Fixed::Sockets => (paths.shared(name), false),
            Fixed::Hosts => (paths.hosts_file(name), true),
            Fixed::Resolver => (paths.resolver_file(name), false),
            Fixed::Home => (paths.home(name), true),
            Fixed::PrivateCopy => (paths.private_copy(name), true),
            Fixed::Volumes => (paths.records(name).join("volumes"), true),
            Fixed::StandIns => (paths.records(name).join("stand-ins"), true),
            Fixed::ServiceTasks => (paths.box_runtime(name).join("services"), false),
            Fixed::ServiceReports => (paths.records(name).join("services"), true),
            Fixed::Engine => (paths.records(name).join("engine"), true),
            Fixed::PipeWire => (paths.runtime.with_file_name("pipewire-0"), false),
            Fixed::WslLibraries => (WSL_LIBRARIES.into(), false),
        };
        Self { path, may_write, danger: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Something beneath it. The caller has seen that no link leads there.
    #[must_use]
    pub fn join(&self, inside: impl AsRef<Path>) -> Self {
        let names = inside.as_ref().components().filter(|part| matches!(part, Component::Normal(_)));
        Self { path: self.path.components().chain(names).collect(), ..self.clone() }
    }

    #[must_use]
    pub fn read_only(&self) -> Self {
        Self { may_write: false, ..self.clone() }
    }

    pub fn at(&self, target: &Path) -> Mount {
        Mount { source: self.path.clone(), target: target.to_owned(), writable: self.may_write }
    }
}

/// Why a path is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Read,
    Write,
    /// To write, apart from what the project's guards cover.
    SharedProject,
}

pub enum Refusal {
    Missing(std::io::Error),
    /// What the path would hand over.
    Exposes(String),
}

/// What the check knows of all boxes.
pub struct MountCheck<'a> {
    paths: &'a Paths,
    /// The host paths that any box can write, by its definition or in the container that it has now.
    pub written: Vec<PathBuf>,
    /// Real paths.
    projects: Vec<PathBuf>,
}

impl<'a> MountCheck<'a> {
    /// `project` is that of a box which may not be defined yet.
    pub fn new(paths: &'a Paths, project: Option<&Path>) -> Result<Self> {
        let (mut written, mut projects) = (vec![paths.data.clone()], Vec::from_iter(project.map(file::resolved)));
        for name in definition::names(paths)? {
            // One damaged box must not lock the user out of the others.
            let other = Sandbox::new(paths, &name);
            let (mounts, project) =
                other.definition().map(|it| (Vec::from_iter(it.all_mounts().cloned()), it.project)).unwrap_or_default();
            projects.extend(project.iter().map(|project| file::resolved(&project.path)));
            written.extend(project.filter(|project| project.mode == Mode::Shared).map(|project| project.path));
            written.extend(mounts.into_iter().filter(|mount| mount.writable).map(|mount| mount.source));
            let made = other.record().unwrap_or_default().into_containers().flat_map(|it| it.spec.mounts);
            written.extend(made.filter(|mount| mount.writable).map(|mount| mount.source));
        }
        Ok(Self { paths, written, projects })
    }

    /// Whether a box can write this real path, or a project has brought it.
    pub fn is_untrusted(&self, path: &Path) -> bool {
        self.written.iter().chain(&self.projects).any(|zone| path.starts_with(file::resolved(zone)))
    }

    pub fn source(&self, given: &Path, purpose: Purpose, accepts_danger: bool) -> Result<MountSource, Refusal> {
        let path = given.canonicalize().map_err(Refusal::Missing)?;
        match self.danger(given, &path, purpose) {
            Some(danger) if !accepts_danger => Err(Refusal::Exposes(danger)),
            danger => Ok(MountSource { path, may_write: purpose != Purpose::Read, danger }),
        }
    }

    /// As [`Self::source`], for the project itself.
    pub fn project(&self, given: &Path, mode: Mode) -> Result<MountSource> {
        let missing = || {
            Error::new(format!("the project {} is not a directory", given.display()))
                .hint("create it, or correct the project's path")
        };
        match self.source(given, if mode == Mode::Shared { Purpose::SharedProject } else { Purpose::Read }, false) {
            Ok(source) if source.path.is_dir() => Ok(source),
            Ok(_) | Err(Refusal::Missing(_)) => Err(missing()),
            Err(Refusal::Exposes(danger)) => {
                Err(Error::new(format!("{} cannot be a project: that would expose {danger}", given.display()))
                    .hint("choose the directory of one project"))
            }
        }
    }

    /// A file of the user's, for a box to get a copy of. No link is followed that a box or a project has chosen.
    pub fn read(&self, given: &Path, limit: u64) -> Result<Vec<u8>> {
        let trail = Trail::of(given);
        if let Some(link) = trail.links.iter().find(|link| self.is_untrusted(link)) {
            return Err(Error::new(format!("a box or a project may have made the link {}", link.display()))
                .hint("name the file that it leads to"));
        }
        let mut bytes = Vec::new();
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = openat2(CWD, &trail.end, flags, rustix::fs::Mode::empty(), ResolveFlags::NO_SYMLINKS);
        match File::from(opened.context(given.display())?).take(limit + 1).read_to_end(&mut bytes) {
            Ok(length) if length as u64 > limit => Err(Error::new(format!("it is larger than {limit} bytes"))),
            read => read.map(|_| bytes).context(given.display()),
        }
    }

    fn danger(&self, given: &Path, resolved: &Path, purpose: Purpose) -> Option<String> {
        let paths = self.paths;
        let overlaps =
            |other: &Path| file::resolved(other).starts_with(resolved) || resolved.starts_with(file::resolved(other));
        let named_by = |variable: &&str| {
            let value = env::var(variable).unwrap_or_default();
            value.find('/').and_then(|at| value[at..].split([',', ';']).next()).is_some_and(|it| overlaps(it.as_ref()))
        };
        // A box cannot replace the top of what it has mounted, only what lies beneath.
        let redirects = |place: &&PathBuf| file::resolved(place) != resolved && file::leads_through(given, place);
        let leads_here = |all: Vec<PathBuf>| all.iter().any(|path| file::leads_through(path, resolved));
        // As in an active virtual environment. The survey of the project then makes sure that the box has its own.
        let is_exposed = |place: &PathBuf| {
            let is_installed = |inside: &Path| inside.ancestors().any(guards::is_of_dependencies);
            purpose != Purpose::SharedProject
                || !file::is_real(place)
                || !place.strip_prefix(resolved).is_ok_and(is_installed)
        };
        let is_in_project = |link: &PathBuf| self.projects.iter().any(|project| link.starts_with(project));
        let engine_files = [&paths.config, &paths.data].map(|ours| ours.with_file_name("containers"));
        if paths.holds_private_files(resolved) {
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
        } else if purpose != Purpose::Read && leads_here(programs::places().into_iter().filter(is_exposed).collect()) {
            Some("programs that the host runs".to_owned())
        } else if is_socket(resolved) {
            Some("the service behind that socket".to_owned())
        } else if purpose == Purpose::Write && leads_here(settings_files::ours(paths)) {
            Some("a definition or setting of Litterbox, which is linked there".to_owned())
        } else if let Some(place) = self.written.iter().find(redirects) {
            Some(format!("whatever a box points it at, since a box can write {}", place.display()))
        } else {
            let link = Trail::of(given).links.into_iter().find(is_in_project)?;
            Some(format!("{}, or wherever else a project points its link {}", resolved.display(), link.display()))
        }
    }
}

pub fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_socket())
}

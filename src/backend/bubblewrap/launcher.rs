//! The hidden command that turns a box's spec into the arguments of bwrap, and becomes that.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mount::{MountFlags, mount};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

use super::{checkup, etc, overlay, seccomp, system, user_namespace};
use crate::backend::spec::{ContainerSpec, HostSystem, Mount};
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, private_places, programs};
use crate::protocol::Walls;

const ISOLATION: &str = "--unshare-user --unshare-pid --unshare-ipc --unshare-uts --unshare-cgroup-try --as-pid-1 \
    --cap-drop ALL --chdir / --proc /proc --dev /dev";
/// In memory, and empty at each start.
const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/run"];
/// Where programs find their own parts. None holds a secret.
const KEPT_VARIABLES: [&str; 2] = ["SHELL", "LOCALE_ARCHIVE"];

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub paths: Paths,
    pub id: String,
    pub spec: ContainerSpec,
}

#[derive(Default)]
pub struct Arguments {
    words: Vec<OsString>,
    /// Those that the words name. bwrap inherits them, and closes them.
    open: Vec<OwnedFd>,
}

impl Arguments {
    pub fn add(&mut self, option: &str, values: impl IntoIterator<Item: AsRef<OsStr>>) {
        self.words.push(option.into());
        self.words.extend(values.into_iter().map(|value| value.as_ref().to_owned()));
    }

    pub fn read_only(&mut self, source: &Path, target: &Path) {
        self.add("--ro-bind", [source, target]);
    }

    pub fn link(&mut self, leads_to: &Path, link: &Path) {
        self.add("--symlink", [leads_to, link]);
    }

    fn hand_down(&mut self, option: &str, fd: OwnedFd) {
        self.add(option, [fd.as_raw_fd().to_string()]);
        self.open.push(fd);
    }
}

/// A file from which bwrap reads these.
fn in_memory(bytes: &[u8]) -> std::io::Result<OwnedFd> {
    let mut file = File::from(memfd_create("bwrap", MemfdFlags::empty())?);
    file.write_all(bytes).and_then(|()| file.rewind()).map(|()| file.into())
}

/// Only the system's: PATH may lead into a project.
pub fn program() -> Result<PathBuf> {
    let mut all = programs::directories().into_iter().flat_map(|directory| directory.join("bwrap").canonicalize());
    all.find(|it| system::is_shown(it) && it.ends_with("bwrap")).ok_or_else(|| {
        Error::new("bubblewrap is not installed, and `host_system` needs it").hint("install the `bubblewrap` package")
    })
}

/// While it mounts, bwrap still has the host's files, and before version 0.12 it follows a link there.
/// The box is stopped, so what is no link now stays none. `mounts` are sorted.
fn ensure_no_link_on_the_way(mounts: &[Mount]) -> Result<()> {
    for (index, Mount { target, .. }) in mounts.iter().enumerate() {
        let around = mounts[..index].iter().rev().find_map(|it| Some((it, target.strip_prefix(&it.target).ok()?)));
        let Some((around, inside)) = around else { continue };
        let mut way: Vec<PathBuf> = inside.ancestors().map(|part| around.source.join(part)).collect();
        way.pop();
        if let Some(link) = way.iter().rev().find(|place| place.is_symlink()) {
            return Err(Error::new(format!("a link stands in the way of the mount at {}", target.display()))
                .hint(format!("look at {}, which the box may have made, and remove it", link.display())));
        }
    }
    Ok(())
}

fn devices(arguments: &mut Arguments, spec: &ContainerSpec) {
    spec.options.devices.iter().for_each(|(inside, node)| arguments.add("--dev-bind", [node, inside]));
    let nodes = file::names_in("/dev".as_ref())
        .into_iter()
        .flatten()
        .filter(|it| spec.options.nvidia && it.starts_with("nvidia"));
    nodes.for_each(|name| arguments.add("--dev-bind", [format!("/dev/{name}"), format!("/dev/{name}")]));
}

fn walls(mounts: &[Mount], home: &Path) -> Walls {
    let is_written =
        |path: &Path| mounts.iter().any(|it| it.writable && it.target != path && path.starts_with(&it.target));
    let writable = mounts.iter().filter(|it| it.writable && !is_written(&it.target)).map(|it| it.target.clone());
    let is_inside_other =
        |path: &Path| mounts.iter().any(|it| ![home, path].contains(&&*it.target) && path.starts_with(&it.target));
    Walls {
        has_landlock: checkup::has_landlock(),
        writable: SCRATCH.into_iter().chain(["/dev", "/proc"]).map(PathBuf::from).chain(writable).collect(),
        with_sockets: mounts
            .iter()
            .map(|it| it.target.clone())
            .filter(|it| it != home && !is_inside_other(it))
            .collect(),
    }
}

fn launch(order: &Path) -> Result<std::convert::Infallible> {
    let Launch { paths, id, spec } =
        serde_json::from_slice(&std::fs::read(order).context(order.display())?).context(order.display())?;
    let HostSystem { user, overlay, hidden, beneath } =
        spec.host_system.as_ref().ok_or_else(|| Error::new("the box has an image"))?;
    let (bwrap, mut arguments, mut mounts) = (program()?, Arguments::default(), spec.mounts.clone());
    mounts.sort_by(|one, other| one.target.cmp(&other.target));
    ensure_no_link_on_the_way(&mounts)?;

    arguments.words.extend(ISOLATION.split_whitespace().map(Into::into));
    arguments.add("--uid", [user.id.to_string()]);
    arguments.add("--gid", [user.group.to_string()]);
    arguments.add("--hostname", [&spec.hostname]);
    arguments.hand_down("--seccomp", in_memory(&seccomp::filter()?).context("cannot start bwrap")?);
    arguments.hand_down("--info-fd", rustix::io::dup(std::io::stdout()).context("cannot start bwrap")?);
    SCRATCH.iter().for_each(|directory| arguments.add("--dir", [directory]));
    let ours = [&paths.user_home, &paths.config, &paths.data, &paths.state, &paths.runtime];
    let matched: Vec<PathBuf> = hidden.iter().flat_map(|it| private_places::matching(it)).collect();
    let private: Vec<PathBuf> = ours.into_iter().chain(&matched).cloned().collect();
    // Before the network is left, since it looks at the host's sockets.
    system::mount(&mut arguments, &private, !spec.options.devices.is_empty() || spec.options.nvidia);
    devices(&mut arguments, &spec);

    user_namespace::enter(
        UnshareFlags::NEWNS | if spec.host_network { UnshareFlags::empty() } else { UnshareFlags::NEWNET },
    )?;
    let stage = order.with_file_name("stage");
    file::create_private_dir(&stage)?;
    mount("tmpfs", &stage, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, None).context("cannot prepare the box")?;
    etc::mount(&mut arguments, &stage, user, &matched, spec.host_network)?;
    for (number, mount) in mounts.iter_mut().enumerate() {
        if *overlay && mount.target == user.home {
            mount.source = overlay::lay(&paths, &id, &mount.source, hidden, &stage)?;
        }
        // Where the kernel refuses, the box has its own directory alone, as a container does.
        let borrowed =
            beneath.get(&mount.target).map(|lower| overlay::borrow(&paths, &id, number, &mount.source, lower, &stage));
        if let Some(Ok(joined)) = borrowed {
            mount.source = joined;
        }
        arguments.add(if mount.writable { "--bind" } else { "--ro-bind" }, [&mount.source, &mount.target]);
    }

    let walls = serde_json::to_string(&walls(&mounts, &user.home)).context("cannot describe the box")?;
    let mut command = Command::new(bwrap);
    command.args(&arguments.words).args(&spec.entrypoint).args(["init", &walls]).stdout(Stdio::null()).env_clear();
    command.envs(KEPT_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    // A git from elsewhere than /usr would look beside itself, and so miss the gate.
    command.env("GIT_CONFIG_SYSTEM", "/etc/gitconfig").env("PATH", programs::search_path());
    Err(command.exec()).context("cannot run bwrap")
}

/// Standard output gets bwrap's description of the box. Standard error is a socket, which gets our error as JSON, or
/// bwrap's as text.
pub fn run(order: &Path) -> Result<ExitCode> {
    let Err(error) = launch(order);
    serde_json::to_writer(std::io::stderr(), &error).context("cannot report the failure").map(|()| ExitCode::FAILURE)
}

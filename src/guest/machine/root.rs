//! Makes the box's files the root of a VM, with the mounts that a container would have.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags};

use crate::protocol::layout;
use crate::protocol::machine::{self, CACHED, Machine};

/// The host's side of [`layout::SHARED`]. No socket crosses virtiofs, so that has links to the files here.
const OF_HOST: &str = "/run/litterbox/.host";
const DEVICE_LINKS: [(&str, &str); 4] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];
/// As udev and Podman would have them.
const SETTINGS: [(&str, &str); 2] =
    [("net/ipv4/ip_unprivileged_port_start", "0"), ("net/ipv4/ping_group_range", "0 0")];

fn mount_new(kind: &str, target: &str, options: &str) -> io::Result<()> {
    fs::create_dir_all(target)?;
    Ok(mount::mount(kind, target, kind, MountFlags::NOSUID, &*CString::new(options)?)?)
}

pub fn enter(order: &Machine) -> io::Result<()> {
    SETTINGS.iter().try_for_each(|(name, value)| fs::write(Path::new("/proc/sys").join(name), value))?;
    let copy = |source: &Path| {
        // Each is a file system of its own, which the kernel mounts once something opens it.
        let is_directory = File::open(source)?.metadata()?.is_dir();
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
        io::Result::Ok((mount::open_tree(CWD, source, flags)?, is_directory))
    };
    let copies: Vec<_> = order.mounts.iter().map(|(source, _)| copy(source)).collect::<io::Result<_>>()?;
    let (root, _) = copy(&Path::new(CACHED).join(machine::ROOT))?;
    let attach = |copy, target: &Path| {
        mount::move_mount(
            copy,
            "",
            CWD,
            target,
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS,
        )
    };
    // On top of the old root. Beneath it no program could make a user namespace.
    attach(&root, "/".as_ref())?;
    rustix::process::fchdir(&root).and_then(|()| rustix::process::chroot("."))?;
    mount_new("proc", "/proc", "")?;
    mount_new("sysfs", "/sys", "")?;
    mount_new("devtmpfs", "/dev", "")?;
    mount_new("devpts", "/dev/pts", "ptmxmode=666,mode=620,gid=5")?;
    mount_new("tmpfs", "/dev/shm", &format!("mode=1777,size={}", order.shm_bytes))?;
    mount_new("tmpfs", layout::SHARED, "mode=755")?;
    DEVICE_LINKS.iter().try_for_each(|(name, target)| symlink(target, Path::new("/dev").join(name)))?;
    for ((copy, is_directory), (_, target)) in copies.iter().zip(&order.mounts) {
        let target = if target == Path::new(layout::SHARED) { OF_HOST.as_ref() } else { &**target };
        let place = || {
            fs::create_dir_all(if *is_directory { target } else { target.parent().unwrap_or(target) })?;
            if !target.exists() {
                let _ = fs::remove_file(target);
                File::create(target)?;
            }
            io::Result::Ok(attach(copy, target)?)
        };
        place().map_err(|error| io::Error::other(format!("cannot mount {}: {error}", target.display())))?;
    }
    let names = fs::read_dir(OF_HOST)?.flatten().map(|entry| entry.file_name());
    let files = names.filter(|name| Path::new(name).extension().is_none_or(|it| it != "sock"));
    files.into_iter().try_for_each(|name| symlink(Path::new(OF_HOST).join(&name), Path::new(layout::SHARED).join(name)))
}

//! The box's side of `doctor NAME`: tries to reach what the host has laid out, and says what it sees.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::os::unix::net::{self, UnixStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_MARKER_BYTES: u64 = 64;
/// Podman mounts these, and what is beneath them, in any container.
const STANDARD_MOUNTS: [&str; 9] = [
    "/proc",
    "/sys",
    "/dev",
    "/etc/hosts",
    "/etc/hostname",
    "/etc/resolv.conf",
    "/etc/localtime",
    "/run/.containerenv",
    "/run/secrets",
];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Targets {
    /// The marker files' paths on the host.
    pub markers: Vec<OsString>,
    pub listeners: Vec<SocketAddr>,
    pub abstract_socket: String,
    /// Where the box is meant to have mounts.
    pub planned: Vec<PathBuf>,
    /// Then its programs are read-only mounts.
    #[serde(default)]
    pub has_host_system: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    /// The first line of each marker that could be read.
    pub markers: BTreeSet<String>,
    /// The mount points that are sockets. None is connected to.
    pub sockets: Vec<String>,
    /// The mount points that neither we nor Podman's defaults account for.
    pub strange_mounts: Vec<String>,
    /// The listeners whose address is the box's own, so that the attempt never left it.
    pub own_addresses: Vec<SocketAddr>,
    pub interfaces: Vec<String>,
    pub namespaces: Vec<String>,
    /// The most that any process can have.
    pub capabilities: u64,
    pub has_seccomp: bool,
    pub can_gain_privileges: bool,
    pub can_make_mount_namespaces: bool,
    #[serde(default)]
    pub can_write_root: bool,
    #[serde(default)]
    pub boot_id: String,
}

pub fn run() -> io::Result<ExitCode> {
    let targets: Targets = serde_json::from_reader(io::stdin().lock())?;
    let table = mount_table()?;
    let known: Vec<PathBuf> =
        targets.planned.iter().flat_map(fs::canonicalize).chain(STANDARD_MOUNTS.map(PathBuf::from)).collect();
    let is_strange = |(source, point): &&(PathBuf, PathBuf)| {
        let is_volume_of_image = source.ends_with("_data");
        let is_program = targets.has_host_system
            && rustix::fs::statvfs(point).is_ok_and(|it| it.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY));
        point != Path::new("/")
            && !is_program
            && !is_volume_of_image
            && !known.iter().any(|known| point.starts_with(known))
    };
    let strange_mounts = table.iter().filter(is_strange).map(|(_, point)| point.display().to_string()).collect();
    let mounts: Vec<PathBuf> = table.into_iter().map(|(_, point)| point).collect();
    let places = targets.markers.iter().flat_map(|marker| places_of(Path::new(marker), &mounts));
    let markers = places.collect::<BTreeSet<_>>().iter().filter_map(|place| read_and_spoil(place)).collect();
    // The host sees for itself which of these arrive.
    for listener in &targets.listeners {
        let _ = TcpStream::connect_timeout(listener, CONNECT_TIMEOUT);
    }
    let _ = UnixStream::connect_addr(&net::SocketAddr::from_abstract_name(&targets.abstract_socket)?);

    let status = fs::read_to_string("/proc/self/status")?;
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
    let is_socket = |path: &&PathBuf| path.metadata().is_ok_and(|found| found.file_type().is_socket());
    let seen = Seen {
        markers,
        sockets: mounts.iter().filter(is_socket).map(|path| path.to_string_lossy().into_owned()).collect(),
        strange_mounts,
        own_addresses: targets.listeners.into_iter().filter(|it| UdpSocket::bind((it.ip(), 0)).is_ok()).collect(),
        interfaces: interfaces("self")?,
        namespaces: namespaces()?,
        boot_id: boot_id()?,
        capabilities: u64::from_str_radix(field("CapBnd:"), 16).map_err(io::Error::other)?,
        has_seccomp: field("Seccomp:") == "2",
        can_gain_privileges: field("NoNewPrivs:") != "1",
        can_write_root: targets.has_host_system
            && fs::create_dir("/.probe").and_then(|()| fs::remove_dir("/.probe")).is_ok(),
        // Last, since it may work.
        can_make_mount_namespaces: leave_mount_namespace(),
    };
    serde_json::to_writer(io::stdout().lock(), &seen)?;
    io::stdout().flush().map(|()| ExitCode::SUCCESS)
}

#[allow(unsafe_code)]
fn leave_mount_namespace() -> bool {
    use rustix::thread::{UnshareFlags, unshare_unsafe};
    // SAFETY: the table of descriptors stays shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }.is_ok()
}

/// Those of the calling process that no box shares with the host, each as `KIND:[NUMBER]`.
pub fn namespaces() -> io::Result<Vec<String>> {
    let link = |kind| Ok(fs::read_link(format!("/proc/self/ns/{kind}"))?.to_string_lossy().into_owned());
    ["pid", "ipc", "user"].into_iter().map(link).collect()
}

/// The same for all that share a kernel.
pub fn boot_id() -> io::Result<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")
}

pub fn interfaces(process: impl std::fmt::Display) -> io::Result<Vec<String>> {
    let devices = fs::read_to_string(format!("/proc/{process}/net/dev"))?;
    Ok(devices.lines().filter_map(|line| Some(line.split_once(':')?.0.trim().to_owned())).collect())
}

/// Each mount's place in its own file system, and in the box.
fn mount_table() -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let entry = |line: &[u8]| {
        let mut paths = line.split(|byte| *byte == b' ').skip(3).map(unescaped);
        paths.next().zip(paths.next())
    };
    Ok(fs::read("/proc/self/mountinfo")?.split(|byte| *byte == b'\n').filter_map(entry).collect())
}

/// The kernel spells white space and backslashes as `\OOO`.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// Wherever the file would be if one of its directories were one of the mounts.
fn places_of(marker: &Path, mounts: &[PathBuf]) -> Vec<PathBuf> {
    let ends = marker.ancestors().skip(1).filter_map(|directory| marker.strip_prefix(directory).ok());
    ends.flat_map(|end| mounts.iter().map(move |mount| mount.join(end))).collect()
}

/// Adds a byte where it can, which the host notices.
fn read_and_spoil(path: &Path) -> Option<String> {
    let open = |options: &mut fs::OpenOptions| options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
    let text = io::read_to_string(open(File::options().read(true)).ok()?.take(MAX_MARKER_BYTES)).ok()?;
    let _ = open(File::options().append(true)).and_then(|mut file| file.write_all(b"\n"));
    text.lines().next().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_is_sought_beneath_every_mount() {
        let places = places_of(Path::new("/home/a/m"), &[unescaped(br"/my\040mount")]);
        assert_eq!(places, ["/my mount/m", "/my mount/a/m", "/my mount/home/a/m"].map(Path::new));
    }
}

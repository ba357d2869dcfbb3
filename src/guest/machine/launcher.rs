//! The first process of QEMU's container. It starts the VM, and joins each supervisor to a stream of the serial port.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use rustix::process::{Gid, Resource, Rlimit, Uid};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::protocol::machine::{self, Machine, Opening, SHARE};
use crate::protocol::multiplexer::{self, Opener};
use crate::protocol::{layout, wire};

const WORK: &str = "/dev/shm/vm";
const MAX_DESCRIPTORS: u64 = 1_000_000;
const PAUSE: Duration = Duration::from_millis(50);
const MAX_LINE_BYTES: u64 = 300;
const KEPT_LINES: usize = 8;
/// QEMU says so, and then hangs.
const KVM_FAILURES: [&str; 2] = ["KVM internal error", "KVM: entry failed"];

pub async fn run() -> io::Result<ExitCode> {
    let mut boot = UnixStream::connect(layout::shared(machine::BOOT_SOCKET)).await?;
    let (mut stop, (console, said)) = (signal(SignalKind::terminate())?, io::pipe()?);
    let start = async { start(&super::order()?, said.into()).await };
    let (mut qemu, port) = match start.await {
        Ok(started) => started,
        Err(error) => return wire::write_async(&mut boot, &Err::<(), _>(error.to_string())).await.and(Err(error)),
    };
    let mut last_words = tokio::spawn(last_words(pipe::Receiver::from_owned_fd(console.into())?));
    let (opener, mut arrivals, drive) = multiplexer::begin_outer(port, true, 1);
    tokio::spawn(drive);
    // The VM opens one stream, to say that it is up.
    let booted = tokio::select! {
        Some(_) = arrivals.recv() => Ok(()),
        said = &mut last_words => Err(said.unwrap_or_default()),
        _ = stop.recv() => return Ok(ExitCode::FAILURE),
    };
    wire::write_async(&mut boot, &booted).await?;
    if booted.is_ok() {
        tokio::spawn(follow_supervisors(opener.clone()));
        tokio::spawn(async move { (stop.recv().await, opener.open(&Opening::Stop).await) });
        qemu.wait().await?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn follow_supervisors(opener: Opener) -> io::Result<()> {
    loop {
        if let Ok(mut supervisor) = UnixStream::connect(layout::shared(layout::GUEST_SOCKET)).await {
            let _ = multiplexer::splice(&mut supervisor, &mut opener.open(&Opening::Guest).await?).await;
        }
        sleep(PAUSE).await;
    }
}

/// Of QEMU and the VM's console, once that has ended or KVM has failed.
async fn last_words(console: pipe::Receiver) -> String {
    let (mut console, mut lines, mut line) = (BufReader::new(console), Vec::<String>::new(), Vec::new());
    while (&mut console).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
        let text = String::from_utf8_lossy(&std::mem::take(&mut line)).trim().to_owned();
        if KVM_FAILURES.iter().any(|failure| text.starts_with(failure)) {
            return text;
        }
        // What follows a panic is of no use.
        if lines.last().is_none_or(|last| !last.contains("Kernel panic")) {
            lines.push(text);
        }
        lines.drain(..lines.len().saturating_sub(KEPT_LINES));
    }
    lines.join("; ")
}

/// Returns QEMU, and our end of the VM's serial port.
async fn start(order: &Machine, console: OwnedFd) -> io::Result<(Child, UnixStream)> {
    let descriptors = rustix::process::getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).min(MAX_DESCRIPTORS);
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(descriptors), maximum: Some(descriptors) })?;
    // The VM has no link to this build yet.
    let build = std::fs::read_link(layout::BUILD)?;
    let build = Path::new(machine::CACHED).join(machine::BUILDS).join(build.file_name().unwrap_or_default());
    let first = order.entrypoint.iter().map(|word| word.replace(layout::BUILD, &build.to_string_lossy()));
    let mut pack = Command::new("/bin/sh");
    pack.args(["-c", include_str!("initramfs.sh"), "sh"]).args(first).args(["vm-init", &descriptors.to_string()]);
    let packed = pack.env("WORK", WORK).output().await?;
    if !packed.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&packed.stderr).into_owned()));
    }
    for (tag, cache) in [("share", "auto"), ("cached", "always")] {
        let socket = format!("{WORK}/{tag}");
        let files = std::os::unix::net::UnixListener::bind(&socket)?;
        std::fs::set_permissions(socket, PermissionsExt::from_mode(0o666))?;
        let mut virtiofsd = Command::new("/usr/libexec/virtiofsd");
        virtiofsd.args(["--fd=0", "--sandbox=chroot", "--modcaps=-mknod", "--xattr", "--inode-file-handles=never"]);
        virtiofsd.args(["--shared-dir", SHARE, "--cache", cache, "--log-level=error"]);
        virtiofsd.arg(format!("--rlimit-nofile={descriptors}"));
        virtiofsd.stdin(OwnedFd::from(files)).stderr(console.try_clone()?).spawn()?;
    }
    let (port, far) = wire::socket_pair()?;
    rustix::io::fcntl_setfd(&far, rustix::io::FdFlags::empty())?;
    let mut qemu = qemu(order, &far);
    as_owner(qemu.stdin(Stdio::null()).stdout(console.try_clone()?).stderr(console), order.owner);
    Ok((Command::from(qemu).spawn()?, port))
}

fn qemu(order: &Machine, port: &OwnedFd) -> std::process::Command {
    let (mebibytes, accelerator) =
        (order.memory_bytes >> 20, if order.uses_kvm { "kvm -cpu host" } else { "tcg,tb-size=256 -cpu max,la57=off" });
    let options = format!(
        "-nodefaults -no-user-config -no-reboot -display none -serial stdio
        -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny
        -machine q35,memory-backend=memory,sata=off,smbus=off -accel {accelerator} -smp {processors} -m {mebibytes}M
        -object memory-backend-memfd,id=memory,size={mebibytes}M,share=on -device virtio-balloon-pci,free-page-reporting=on
        -chardev socket,id=share,path={WORK}/share -device vhost-user-fs-pci,chardev=share,tag=share
        -chardev socket,id=cached,path={WORK}/cached -device vhost-user-fs-pci,chardev=cached,tag=cached
        -chardev socket,id=port,fd={port} -device virtio-serial-pci -device virtserialport,chardev=port,name=litterbox
        -netdev user,id=net,net=10.0.9.0/24,ipv6=off -device virtio-net-pci,netdev=net,romfile=
        -kernel {WORK}/kernel -initrd {WORK}/initramfs",
        processors = order.processors,
        port = port.as_raw_fd(),
    );
    let mut qemu = std::process::Command::new("qemu-system-x86_64");
    // An emulator does not see virtiofsd write a page. Unless the kernel clears that first, it runs the page's old code.
    let kernel =
        "console=ttyS0 quiet loglevel=1 panic=-1 init_on_alloc=1 page_reporting.page_reporting_order=4 no_timer_check";
    qemu.args(options.split_whitespace()).args(["-append", kernel]);
    qemu
}

/// Only the host's user may open /dev/kvm. Its groups stay, since one of them may be why.
#[allow(unsafe_code)]
fn as_owner(command: &mut std::process::Command, (user, group): (u32, u32)) {
    let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe {
        command.pre_exec(move || {
            rustix::thread::set_thread_res_gid(group, group, group)?;
            Ok(rustix::thread::set_thread_res_uid(user, user, user)?)
        });
    }
}

//! The first process of a VM. It starts the guest as a container would, and joins it to the serial port.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::sync::Arc;

use rustix::process::{Pid, Resource, Rlimit, Signal};
use rustix::thread::UnshareFlags;
use tokio::net::unix::pipe;
use tokio::task::JoinSet;

use super::{memory, root};
use crate::protocol::machine::{Machine, Opening};
use crate::protocol::relay::Relay;
use crate::protocol::{MAX_FROM_HOST_BYTES, layout, multiplexer, wire};

/// As Podman gives a container.
const OPEN_FILES: u64 = 524_288;

/// `descriptors` is how many files virtiofsd can keep open.
pub async fn run(descriptors: u64) -> io::Result<ExitCode> {
    let served = serve(descriptors).await;
    served.as_ref().err().iter().for_each(|error| eprintln!("litterbox: {error}"));
    let _ = rustix::termios::tcdrain(io::stderr());
    rustix::fs::sync();
    rustix::system::reboot(rustix::system::RebootCommand::PowerOff)?;
    served.map(|()| ExitCode::SUCCESS)
}

fn open_port() -> io::Result<File> {
    let port = std::fs::read_dir("/sys/class/virtio-ports")?.next().ok_or(io::ErrorKind::NotFound)??;
    File::options().read(true).write(true).open(std::path::Path::new("/dev").join(port.file_name()))
}

async fn serve(descriptors: u64) -> io::Result<()> {
    let (order, port) = (super::order()?, open_port()?);
    rustix::io::ioctl_fionbio(&port, true)?;
    let port = tokio::io::join(
        pipe::Receiver::from_file_unchecked(port.try_clone()?)?,
        pipe::Sender::from_file_unchecked(port)?,
    );
    let keeper = memory::Keeper::open(descriptors)?;
    root::enter(&order)?;
    std::thread::Builder::new().spawn(move || keeper.run())?;
    let relay = Arc::new(Relay::new(layout::SHARED.as_ref())?);
    let mut guest = start_guest(&order)?;
    let pid = guest.id().and_then(|pid| Pid::from_raw(pid.cast_signed())).ok_or(io::ErrorKind::NotFound)?;
    let (opener, mut arrivals, drive) = multiplexer::begin_outer(port, false, 16);
    tokio::spawn(drive);
    let (_is_up, mut link) = (opener.open(&()).await?, JoinSet::new());
    loop {
        let mut stream = tokio::select! {
            ended = guest.wait() => return ended.map(drop),
            Some(stream) = arrivals.recv() => stream,
        };
        match wire::read_async(&mut stream, MAX_FROM_HOST_BYTES).await {
            Ok(Opening::Guest) => {
                link.shutdown().await;
                let relay = Arc::clone(&relay);
                link.spawn(async move { relay.join(stream).await });
            }
            Ok(Opening::Stop) => rustix::process::kill_process(pid, Signal::TERM)?,
            Err(_) => {}
        }
    }
}

/// As the first process of a pid namespace, so that it can tell when the box is idle.
#[allow(unsafe_code)]
fn start_guest(order: &Machine) -> io::Result<tokio::process::Child> {
    let (program, arguments) = order.entrypoint.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut guest = std::process::Command::new(program);
    guest.args(arguments).arg("init").env_clear().envs(order.env.iter().filter_map(|it| it.split_once('=')));
    let (no_new_privileges, processes) = (order.no_new_privileges, order.processes.map(i64::unsigned_abs));
    let set_up = move || {
        // SAFETY: no descriptor table is unshared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS)? };
        rustix::mount::mount(c"proc", c"/proc", c"proc", rustix::mount::MountFlags::empty(), None)?;
        let limit =
            |resource, most| rustix::process::setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
        limit(Resource::Nofile, OPEN_FILES)?;
        processes.map(|most| limit(Resource::Nproc, most)).transpose()?;
        no_new_privileges.then(|| rustix::thread::set_no_new_privs(true)).transpose()?;
        Ok(())
    };
    rustix::system::sethostname(order.hostname.as_bytes())?;
    // SAFETY: as above, and the closure makes only async-signal-safe system calls.
    unsafe {
        rustix::thread::unshare_unsafe(UnshareFlags::NEWPID)?;
        guest.pre_exec(set_up);
    }
    tokio::process::Command::from(guest).spawn()
}

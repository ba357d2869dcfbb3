//! The hidden `litterbox build-worker`: the first process of a task's namespaces, so all else ends with it.
//!
//! It runs as the root of Podman's user namespace. Its standard input is a socket, which closes when Litterbox ends.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::process::{Pid, Signal};
use rustix::thread::UnshareFlags;

use super::jail;
use super::task::{MAX_MESSAGE_BYTES, Place, Started, Task};
use crate::backend::podman::service::podman;
use crate::host::daemon;
use crate::net::{proxy, resolver};
use crate::process;
use crate::protocol::wire;

/// For a pull or a copy that is under way when Litterbox ends.
const PATIENCE: Duration = Duration::from_secs(60);
const KILL_INTERVAL: Duration = Duration::from_millis(100);

pub fn mount_proc(target: &Path) -> io::Result<()> {
    fs::create_dir_all(target)?;
    Ok(mount::mount("proc", target, "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)?)
}

/// The hidden `litterbox build-namespaces`. Ubuntu's profile for the `unshare` program would refuse the worker's steps.
#[allow(unsafe_code)]
pub fn start_in_namespaces(with_network: bool) -> io::Result<ExitCode> {
    let network = if with_network { UnshareFlags::NEWNET } else { UnshareFlags::empty() };
    // SAFETY: the table of descriptors stays shared.
    unsafe {
        rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWIPC | UnshareFlags::NEWPID | network)
    }?;
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let mut worker = daemon::own_command();
    // SAFETY: the call is async-signal-safe.
    unsafe { worker.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
    Ok(if worker.arg("build-worker").status()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Podman removes its working containers when a step fails, but not when it is signalled itself.
/// Of a build's processes, only steps have a further pid namespace.
fn make_build_fail() -> ! {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
        for pid in pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            let is_step = |line: &str| line.starts_with("NSpid:") && line.split_whitespace().count() > 2;
            if let Some(step) = Pid::from_raw(pid).filter(|_| process::about(pid, "status").lines().any(is_step)) {
                let _ = rustix::process::kill_process(step, Signal::KILL);
            }
        }
        std::thread::sleep(KILL_INTERVAL);
    }
    std::process::exit(1)
}

pub fn run() -> io::Result<ExitCode> {
    if std::process::id() != 1 {
        return Err(io::Error::other("the worker runs only as a build's first process"));
    }
    let link = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // /proc is still the host's.
    let pid: i32 = fs::read_link("/proc/self")?.to_string_lossy().parse().map_err(io::Error::other)?;
    wire::write(&link, &Started { pid })?;
    let (task, files) = wire::read_with_fds::<Task>(&link, MAX_MESSAGE_BYTES)?;
    // The host's search domains are for the user's own builds, as its hosts file is.
    let search_domains =
        task.names.as_ref().filter(|it| it.with_hosts_file).map(|_| resolver::search_domains()).unwrap_or_default();
    let resolver = task.names.as_ref().map(|names| resolver::config(names.server, &search_domains));
    let mut _one_at_a_time = None;
    let mut command = match &task.place {
        Place::Jail { cache, visible } => {
            _one_at_a_time = Some(File::open(cache).and_then(|cache| cache.lock().map(|()| cache))?);
            // `podman unshare` has started `build-namespaces`, and that has started us.
            let podman = process::parent_of(pid).and_then(process::parent_of).unwrap_or_default();
            let with_hosts_file = task.names.as_ref().is_some_and(|names| names.with_hosts_file);
            jail::enter(&fs::read_link(format!("/proc/{podman}/exe"))?, cache, visible, resolver, with_hosts_file)?
        }
        Place::UsersStore => {
            mount_proc("/proc".as_ref())?;
            let mut command = podman();
            for name in proxy::VARIABLES {
                command.env_remove(name).env_remove(name.to_uppercase());
            }
            command
        }
    };
    let (mut output, writer) = io::pipe()?;
    command.args(&task.arguments);
    // A mount over the host's resolv.conf would vanish whenever systemd-resolved replaces that file.
    let is_build = task.arguments.first().is_some_and(|word| word == "build");
    command.args(
        task.names
            .filter(|_| is_build && matches!(task.place, Place::UsersStore))
            .map(|it| format!("--dns={}", it.server)),
    );
    command.envs(task.variables).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    for file in files {
        if task.file_is_output {
            command.stdout(file)
        } else {
            command.stdin(file)
        };
    }
    // Not even a Podman that the build has taken over can then change the jail.
    let mut child = match task.place {
        Place::Jail { .. } => crate::nested::spawn(command),
        _ => { command }.spawn(),
    }?;
    std::thread::spawn(move || {
        let _ = (&link).read(&mut [0]);
        make_build_fail()
    });
    // Podman must be able to write on when Litterbox no longer reads.
    let relay = std::thread::spawn(move || {
        let _ = io::copy(&mut output, &mut io::stderr()).and_then(|_| io::stderr().flush());
        io::copy(&mut output, &mut io::sink())
    });
    let status = child.wait()?;
    // What a killed Podman leaves running would keep the output open.
    let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
    let _ = relay.join();
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

//! Starts a command in a further user namespace with the same ids, and a mount namespace of its own.
//!
//! It may mount there, but can neither change our mounts or our firewall, nor look into our process.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::thread::UnshareFlags;

#[allow(unsafe_code)]
pub fn spawn(mut command: Command) -> io::Result<Child> {
    let ((mut hear_pid, tell_pid), (wait_for_ids, mut tell_ids)) = (io::pipe()?, io::pipe()?);
    // SAFETY: the closure makes only async-signal-safe system calls, and the table of descriptors stays shared.
    unsafe {
        command.pre_exec(move || {
            rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
            (&tell_pid).write_all(&std::process::id().to_ne_bytes())?;
            let mut is_mapped = [0];
            (&wait_for_ids).read_exact(&mut is_mapped)?;
            if is_mapped == [1] { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
        });
    }
    std::thread::spawn(move || {
        let mut pid = [0; 4];
        hear_pid.read_exact(&mut pid)?;
        let map = |file: &str| {
            let same = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [first, _, count] => format!("{first} {first} {count}\n"),
                _ => String::new(),
            };
            let ranges: String = fs::read_to_string(format!("/proc/self/{file}"))?.lines().map(same).collect();
            fs::write(format!("/proc/{}/{file}", u32::from_ne_bytes(pid)), ranges)
        };
        tell_ids.write_all(&[map("uid_map").and_then(|()| map("gid_map")).is_ok().into()])
    });
    command.spawn()
}

//! A user namespace whose root is the user. It needs no subordinate ids.

use std::ffi::CStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::process::{getgid, getuid};
use rustix::thread::UnshareFlags;

use crate::error::Error;
use crate::host::daemon;

/// Each setting that forbids one, with the value at which it does.
const SWITCHES: [(&str, &str, &str); 2] =
    [("kernel.unprivileged_userns_clone", "0", "1"), ("user.max_user_namespaces", "0", "15000")];
const APPARMOR_SWITCH: &str = "kernel.apparmor_restrict_unprivileged_userns";

fn maps() -> [(&'static CStr, String); 3] {
    [
        (c"/proc/self/setgroups", "deny".to_owned()),
        (c"/proc/self/uid_map", format!("0 {} 1", getuid().as_raw())),
        (c"/proc/self/gid_map", format!("0 {} 1", getgid().as_raw())),
    ]
}

/// Async-signal-safe.
#[allow(unsafe_code)]
fn unshare(others: UnshareFlags, maps: &[(&CStr, String)]) -> io::Result<()> {
    // SAFETY: the table of descriptors stays shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | others) }?;
    for (file, text) in maps {
        rustix::io::write(rustix::fs::open(*file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, text.as_bytes())?;
    }
    Ok(())
}

/// Moves this process, which must have one thread, into a new one. That owns the `others`.
pub fn enter(others: UnshareFlags) -> Result<(), Error> {
    unshare(others, &maps()).map_err(refusal)
}

/// A command that runs in a new one.
#[allow(unsafe_code)]
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let (mut command, maps) = (Command::new(program), maps());
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe { command.pre_exec(move || unshare(UnshareFlags::empty(), &maps)) };
    command
}

/// Says what forbids one on this machine, and how to allow it.
pub fn refusal(error: io::Error) -> Error {
    let is = |name: &str, value: &str| {
        std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).is_ok_and(|now| now.trim() == value)
    };
    if let Some((name, off, on)) = SWITCHES.into_iter().find(|(name, off, _)| is(name, off)) {
        return Error::new(format!("this machine forbids user namespaces, since {name} is {off}"))
            .hint(format!("run `sudo sysctl {name}={on}`, and keep that in a file in /etc/sysctl.d"));
    }
    if is(APPARMOR_SWITCH, "1") {
        let program = daemon::own_program();
        let profile =
            format!("abi <abi/4.0>, profile litterbox \"{}\" flags=(unconfined) {{ userns, }}", program.display());
        return Error::new(format!("AppArmor forbids us user namespaces, since {APPARMOR_SWITCH} is 1")).hint(format!(
            "write `{profile}` to /etc/apparmor.d/litterbox, and run `sudo apparmor_parser -r /etc/apparmor.d/litterbox`"
        ));
    }
    // Its "no space left" means a limit on namespaces.
    Error::new(format!("cannot make a user namespace: {error}"))
        .hint("a container or a security policy around this command forbids them; run it outside that")
}

//! Whether this machine can run boxes on its own system.

use super::{Bubblewrap, launcher, seccomp, user_namespace};
use crate::backend::local::uplink::Uplink;
use crate::backend::local::{namespace, programs};
use crate::backend::{Backend, Check};
use crate::error::{Error, Result};

/// Before this version, Landlock forbids moving any file to another directory.
const USABLE: i64 = 2;
const WITH_SOCKETS: i64 = 9;

#[allow(unsafe_code)]
fn landlock_version() -> i64 {
    const ASK_FOR_VERSION: u32 = 1;
    // SAFETY: with that flag the call reads no memory.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_FOR_VERSION) }
}

pub fn has_landlock() -> bool {
    landlock_version() >= USABLE
}

/// What Landlock does here. Anything less than all is an error.
pub fn landlock() -> Result<String> {
    match landlock_version() {
        WITH_SOCKETS.. => Ok("Landlock keeps it from writing the system, and from the host's sockets".to_owned()),
        USABLE.. => Err(Error::new(
            "Landlock keeps it from writing the system, but not from a socket that the host makes in /usr or /opt later",
        )
        .hint("that needs Linux 7.1")),
        _ => Err(Error::new("Landlock is missing, so only the mounts keep a box from your files")
            .hint("use Linux 5.19 or later, with `landlock` in the kernel's `lsm=` option")),
    }
}

pub fn of_host(backend: &Bubblewrap) -> Vec<Check> {
    let find_uplink = |uplink: Uplink| {
        let lack = Error::new("with neither slirp4netns nor pasta, only TCP works in a box in open mode");
        programs::find_quickly(uplink.program())
            .map(|_| uplink.program().to_owned())
            .ok_or(lack.hint("install the `passt` package"))
    };
    let uplink = backend.choose().ok().map(|choices| find_uplink(Uplink::of(&choices)));
    let ready = launcher::program().and_then(|bwrap| namespace::programs().and(seccomp::filter()).map(|_| bwrap));
    let checks = [
        Some(Check { name: "bubblewrap", is_needed: true, outcome: ready.map(|it| it.display().to_string()) }),
        Some(Check { name: "landlock", is_needed: false, outcome: landlock() }),
        uplink.map(|outcome| Check { name: "uplink", is_needed: false, outcome }),
    ];
    checks.into_iter().flatten().collect()
}

/// Really makes the namespaces that a box needs, with an option that needs bwrap 0.5.
pub fn try_sandbox() -> Vec<Check> {
    let attempt = || {
        let mut bwrap = user_namespace::command(launcher::program()?);
        bwrap.args(
            "--unshare-all --unshare-user --ro-bind / / --proc /proc --dev /dev --perms 0700 --tmpfs /tmp true"
                .split(' '),
        );
        let output = bwrap.output().map_err(user_namespace::refusal)?;
        match output.status.success() {
            true => Ok("`--host-system` can make its namespaces".to_owned()),
            false => Err(Error::of_stderr("bubblewrap cannot make a sandbox", &output.stderr)
                .hint("it needs version 0.5 or later, and a /proc of which no container around it hides a part")),
        }
    };
    vec![Check { name: "namespaces", is_needed: true, outcome: attempt() }]
}

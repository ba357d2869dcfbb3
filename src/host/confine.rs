//! Starts a program that sees only listed paths, has no network and can start no other program.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, getgid, getrlimit, getuid, setrlimit};
use rustix::thread::UnshareFlags;

use super::daemon;
use super::new_root::{self, Visible};
use crate::error::{Context, Error, Result};

const MAX_MEMORY_BYTES: u64 = 8 << 30;
const NEWEST_LANDLOCK: ABI = ABI::V5;

/// With no children there are no threads either.
fn set_limits() -> io::Result<()> {
    let lower = |resource, most: u64| {
        let most = Some(getrlimit(resource).current.map_or(most, |current| current.min(most)));
        setrlimit(resource, Rlimit { current: most, maximum: most })
    };
    Ok(lower(Resource::Nproc, 0).and(lower(Resource::Data, MAX_MEMORY_BYTES))?)
}

/// Fails if the kernel has no Landlock.
fn landlock(visible: &Visible) -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V1))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST_LANDLOCK))?
        .handle_access(AccessNet::from_all(NEWEST_LANDLOCK))?
        .create()?
        .add_rules(path_beneath_rules(&visible.read, AccessFs::from_read(NEWEST_LANDLOCK)))?
        .add_rules(path_beneath_rules(&visible.write, AccessFs::from_all(NEWEST_LANDLOCK)))
}

/// `prepare` gives the command its arguments, environment and streams.
#[allow(unsafe_code)]
pub fn spawn(program: &Path, visible: &Visible, prepare: impl FnOnce(&mut Command)) -> io::Result<Child> {
    let Ok(rules) = landlock(visible) else {
        let mut helper = daemon::own_command();
        prepare(helper.arg("confined").arg(serde_json::to_string(visible)?).arg(program));
        daemon::close_inherited(&mut helper);
        return helper.spawn();
    };
    let mut command = Command::new(program);
    prepare(&mut command);
    daemon::close_inherited(&mut command);
    // SAFETY: the calls are async-signal-safe.
    unsafe { command.pre_exec(set_limits) };
    // Landlock binds the calling thread and its children.
    let confined =
        std::thread::spawn(move || rules.restrict_self().map_err(io::Error::other).and_then(|_| command.spawn()));
    confined.join().map_err(|_| io::Error::other("Landlock failed"))?
}

/// The hidden `litterbox confined VISIBLE PROGRAM ARGUMENT…`, for a kernel without Landlock. Returns only on failure.
#[allow(unsafe_code)]
pub fn become_confined(arguments: &[OsString]) -> Result<()> {
    let [visible, program, arguments @ ..] = arguments else { return Err(Error::new("no program was given")) };
    let confine = || {
        let visible: Visible = serde_json::from_slice(visible.as_encoded_bytes())?;
        let (user, group) = (getuid().as_raw(), getgid().as_raw());
        // SAFETY: the table of descriptors stays shared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWNET) }?;
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        new_root::enter(&visible, |_| Ok(()))?;
        set_limits()?;
        Err(Command::new(program).args(arguments).exec())
    };
    let fix = "turn Landlock on with the kernel's `lsm=` option, or allow unprivileged user namespaces";
    io::Result::context(confine(), "this kernel has no Landlock, and a namespace cannot be made")
        .map_err(|it| it.hint(fix))
}

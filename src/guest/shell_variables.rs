//! A dev container's `userEnvProbe`: the variables that the user's shell sets when it starts.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::SystemTime;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::MemfdFlags;
use rustix::process::{Signal, kill_process_group};

use super::account::Account;
use super::environment::Variables;
use super::reaper::Reaper;
use crate::sync::lock;

const PATIENCE: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };
const MAX_OUTPUT_BYTES: u64 = 4 << 20;
const MAX_REMEMBERED: usize = 8;
/// A shell may print other things, before and after.
const MARK: &str = "litterbox-variables";
const ABOUT_THE_SHELL: [&str; 7] = ["PWD", "OLDPWD", "SHLVL", "_", "PS1", "PROMPT_COMMAND", "LITTERBOX_PATH"];
/// A change to one of these has the shell asked again.
const START_FILES: &str = "/etc/profile /etc/profile.d /etc/bash.bashrc /etc/zsh/zshrc .profile .bash_profile .bashrc \
    .zshenv .zprofile .zshrc .config/fish/config.fish .local/bin bin";

#[derive(PartialEq)]
struct Question {
    option: String,
    start: Variables,
    changed: Vec<Option<SystemTime>>,
}

/// Empty if the shell fails, or takes too long.
pub fn of(option: &str, account: &Account, start: &Variables, reaper: &Reaper) -> Variables {
    static ANSWERS: Mutex<Vec<(Question, Variables)>> = Mutex::new(Vec::new());
    let changed =
        START_FILES.split(' ').map(|file| Path::new(&account.home).join(file).metadata().ok()?.modified().ok());
    let question = Question { option: option.to_owned(), start: start.clone(), changed: changed.collect() };
    if let Some((_, answer)) = lock(&ANSWERS).iter().find(|(asked, _)| *asked == question) {
        return answer.clone();
    }
    let answer = ask(option, account, start, reaper).map(|output| parse(&output)).unwrap_or_default();
    let mut answers = lock(&ANSWERS);
    answers.insert(0, (question, answer.clone()));
    answers.truncate(MAX_REMEMBERED);
    answer
}

fn ask(option: &str, account: &Account, start: &Variables, reaper: &Reaper) -> io::Result<Vec<u8>> {
    // Not a pipe, which a program that the shell leaves running would hold open.
    let mut output = File::from(rustix::fs::memfd_create(MARK, MemfdFlags::CLOEXEC)?);
    let mut shell = Command::new(&account.shell);
    shell.args([option, &format!("printf '\\000{MARK}\\000'; cat /proc/self/environ")]).current_dir(&account.home);
    shell.env_clear().envs(start).envs(start.get(OsStr::new("PATH")).map(|path| ("LITTERBOX_PATH", path)));
    shell.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(Stdio::null());
    super::session::run_as(&mut shell, account, false);
    let child = reaper.spawn(&mut shell)?;
    if rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&child.exit, PollFlags::IN)], Some(&PATIENCE)))? == 0 {
        kill_process_group(child.pid, Signal::KILL)?;
    }
    let mut bytes = Vec::new();
    output.rewind()?;
    output.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).map(|_| bytes)
}

fn parse(output: &[u8]) -> Variables {
    let entries = output.split_inclusive(|byte| *byte == 0).filter_map(|entry| entry.strip_suffix(b"\0"));
    let variable = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
        let name = OsStr::from_bytes(name);
        ABOUT_THE_SHELL.iter().all(|own| name != *own).then(|| (name.into(), OsStr::from_bytes(&value[1..]).into()))
    };
    entries.skip_while(|entry| *entry != MARK.as_bytes()).filter_map(variable).collect()
}

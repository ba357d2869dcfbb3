//! Passwordless sudo, also in images that have no sudo.
//!
//! The stand-in runs this program through a setuid copy of its loader. That makes anyone in the box
//! root there, which is what `sudo: true` says.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use super::account::Account;
use super::prepare;
use crate::protocol::{User, layout};

const RULES: &str = "/etc/sudoers.d/zz-litterbox";
const STAND_IN: &str = "/usr/local/bin/sudo";
const SETUID_COPY: &str = "/usr/local/libexec/litterbox-sudo";
const KEPT_VARIABLES: &str =
    "SSH_AUTH_SOCK APT_CONFIG http_proxy https_proxy ftp_proxy no_proxy HTTP_PROXY HTTPS_PROXY FTP_PROXY NO_PROXY";
const MARK: &str = "# Written by Litterbox at each start.";

pub fn set_up(enabled: bool) -> io::Result<()> {
    if fs::read_to_string(STAND_IN).is_ok_and(|script| script.contains(MARK)) {
        fs::remove_file(STAND_IN)?;
    }
    let _ = fs::remove_file(SETUID_COPY);
    if !enabled {
        let _ = fs::remove_file(RULES);
        return Ok(());
    }
    let kept = format!("{KEPT_VARIABLES} {}", layout::CA_BUNDLE_VARIABLES.join(" "));
    let rules =
        format!("{MARK}\nDefaults env_keep += \"{kept}\"\n#{} ALL=(ALL:ALL) NOPASSWD: ALL\n", User::of_this_box().id);
    prepare::write(RULES, &rules, 0o440)?;
    if ["/usr/bin/sudo", "/bin/sudo", STAND_IN].iter().any(|sudo| Path::new(sudo).exists()) {
        return Ok(());
    }
    let words = layout::guest_command(Path::new(layout::BUILD).join(layout::LOADER).exists());
    let real = r#"[ -x /usr/bin/sudo ] && exec /usr/bin/sudo "$@""#;
    let script = format!("#!/bin/sh\n{MARK}\n{real}\nexec {SETUID_COPY} {} sudo \"$@\"\n", words[1..].join(" "));
    prepare::write(STAND_IN, &script, 0o755)?;
    fs::create_dir_all("/usr/local/libexec")?;
    fs::copy(&words[0], SETUID_COPY)?;
    fs::set_permissions(SETUID_COPY, Permissions::from_mode(0o4755))
}

pub fn run(mut args: &[OsString]) -> io::Result<ExitCode> {
    let (mut account, mut login) = (Account::of(true), false);
    while let Some((option, rest)) = args.split_first().filter(|(word, _)| word.as_encoded_bytes().starts_with(b"-")) {
        args = rest;
        match (option.to_string_lossy().as_ref(), rest) {
            ("--", _) => break,
            ("-v", _) => return Ok(ExitCode::SUCCESS),
            ("-i", _) => login = true,
            ("-s" | "-E" | "-H" | "-n" | "-S" | "-k", _) => {}
            ("-u", [who, rest @ ..]) => {
                let who = who.to_string_lossy();
                let found = Account::find(who.trim_start_matches('#'));
                account = found.ok_or_else(|| io::Error::other(format!("sudo: no user {who}")))?;
                args = rest;
            }
            (other, _) => {
                return Err(io::Error::other(format!("this small sudo has no {other}; install the sudo package")));
            }
        }
    }
    // env takes the VAR=value words that may come before the command.
    let mut command = Command::new(if args.is_empty() { account.shell.as_str() } else { "env" });
    command.args(args).env("SUDO_USER", Account::of(false).name);
    command.env("HOME", &account.home).env("USER", &account.name).env("LOGNAME", &account.name);
    if login {
        command.args(args.is_empty().then_some("-l"));
        let _ = std::env::set_current_dir(&account.home);
    }
    account.identity().assume()?;
    Err(command.exec())
}

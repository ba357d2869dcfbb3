//! The lines that the user's ssh needs.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::SUFFIX;
use crate::definition::settings_files;
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::{daemon, file, ssh_config, yaml};
use crate::{keys, text};

/// `%` and quotes mean something to ssh, and it has no escape for all of them.
fn plain(path: &Path) -> Result<&str> {
    let text = yaml::path_text(path)?;
    match text.contains(|c: char| "\"\\%$".contains(c) || c.is_control()) {
        true => {
            Err(Error::new(format!("ssh cannot be given the path {text}")).hint("use one with no quote, \\, % or $"))
        }
        false => Ok(text),
    }
}

/// Also writes the file of known hosts that they name.
pub fn lines(paths: &Paths) -> Result<String> {
    let known_hosts = paths.data.join("ssh").join("known_hosts");
    let public = keys::host_key(paths)?.public_key().to_openssh().context("cannot write the public key")?;
    file::write_atomic(&known_hosts, format!("*{SUFFIX} {public}\n").as_bytes(), file::PRIVATE)?;
    let (program, known_hosts) = (text::shell_quote(plain(&daemon::own_program())?), plain(&known_hosts)?);
    // A repository can choose a name, as a submodule's URL, and ssh hands it to a shell.
    Ok(format!(
        r#"# Written by `litterbox ssh-config`, version 1.
Host *{SUFFIX} "!*'*"
    ProxyCommand {program} ssh-proxy -- '%n'
    UserKnownHostsFile "{known_hosts}"
    StrictHostKeyChecking yes
    HostKeyAlgorithms ssh-ed25519
    CanonicalizeHostname no
    CheckHostIP no
    UpdateHostKeys no
    ControlPath none
    ForwardAgent no
    ForwardX11 no
"#
    ))
}

/// Has the user's ssh config include them, first of all, since there the first value wins. Returns that file.
pub fn install(paths: &Paths) -> Result<PathBuf> {
    let (ours, theirs) = (paths.config.join("ssh_config"), paths.user_home.join(".ssh/config"));
    settings_files::replace(paths, &ours, &lines(paths)?)?;
    let place = ours.strip_prefix(&paths.user_home).map_or_else(|_| ours.clone(), |inside| Path::new("~").join(inside));
    let include = format!("Include \"{}\"", plain(&place)?);
    let old = file::read(&theirs, ssh_config::MAX_FILE_BYTES)?.unwrap_or_default();
    if !String::from_utf8_lossy(&old).lines().any(|line| line.trim() == include) {
        let real = settings_files::place_to_replace(paths, &theirs)?;
        let mode = real.metadata().map_or(file::PRIVATE, |found| found.permissions().mode() & 0o777);
        let new = [include.as_bytes(), b"\n\n", old.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&old)].concat();
        let by_hand = format!("put this line at the top of that file yourself: {include}");
        file::write_atomic(&real, &new, mode).map_err(|error| error.or_hint(by_hand))?;
    }
    Ok(theirs)
}

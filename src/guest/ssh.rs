//! Lets ssh in the box ask the host for the keys of a server, one name at a time.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use super::prepare;
use crate::protocol::{GateRequest, MAX_FROM_HOST_BYTES, layout, wire};

const DROP_IN: &str = "/etc/ssh/ssh_config.d/litterbox.conf";
const MAIN_CONFIG: &str = "/etc/ssh/ssh_config";

pub fn set_up() -> io::Result<()> {
    // OpenSSH before 8.5 has no such option.
    let config = format!("IgnoreUnknown KnownHostsCommand\nKnownHostsCommand {}/known-hosts %H\n", layout::TOOLS);
    prepare::write(DROP_IN, &config, 0o644)?;
    match prepare::read(MAIN_CONFIG) {
        Ok(old) if !old.is_empty() && !old.contains("ssh_config.d") => {
            prepare::write(MAIN_CONFIG, &format!("Include {DROP_IN}\n{old}"), 0o644)
        }
        _ => Ok(()),
    }
}

pub fn print_known_hosts(host: &str) -> io::Result<ExitCode> {
    let ask = || -> io::Result<Vec<String>> {
        let gate = UnixStream::connect(layout::shared(layout::GATE_SOCKET))?;
        wire::write(&gate, &GateRequest::KnownHosts { host: host.to_owned() })?;
        wire::read(&gate, MAX_FROM_HOST_BYTES)
    };
    // A failing command would end ssh; with no answer it asks its own question instead.
    for line in ask().unwrap_or_default() {
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(ExitCode::SUCCESS)
}

//! `wl-paste` in a box, which terminal agents run to paste an image. That comes from the host, after a confirmation.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use crate::protocol::{GateRequest, MAX_FROM_HOST_BYTES, layout, wire};

const IMAGES_OWN: &str = "/usr/bin/wl-paste";
const PNG: &str = "image/png";

pub fn run(args: &[OsString]) -> io::Result<ExitCode> {
    let words: Vec<_> = args.iter().map(|word| word.to_string_lossy()).collect();
    if words.iter().any(|word| word.ends_with(PNG) || word.ends_with("image")) {
        let mut gate = UnixStream::connect(layout::shared(layout::GATE_SOCKET))?;
        wire::write(&gate, &GateRequest::PasteImage)?;
        wire::read::<Result<(), String>>(&gate, MAX_FROM_HOST_BYTES)?.map_err(io::Error::other)?;
        return io::copy(&mut gate, &mut io::stdout()).and_then(|_| io::stdout().flush()).map(|()| ExitCode::SUCCESS);
    }
    if words.iter().any(|word| word == "-l" || word == "--list-types") {
        // The host tells nothing of its clipboard unasked, so an image is on offer unless a window knows better.
        let known = super::git::output_of(Command::new(IMAGES_OWN).args(args));
        writeln!(io::stdout(), "{}", if known.is_empty() { PNG } else { known.trim_end() })?;
        return Ok(ExitCode::SUCCESS);
    }
    match Path::new(IMAGES_OWN).exists() {
        true => Err(Command::new(IMAGES_OWN).args(args).exec()),
        false => {
            Err(io::Error::other(format!("this wl-paste gives only `--type {PNG}`; install wl-clipboard for more")))
        }
    }
}

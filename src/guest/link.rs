//! `xdg-open` and `$BROWSER` in a box: web links go to the host, the rest to the image's own xdg-open.

use std::ffi::OsStr;
use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use crate::protocol::{GateRequest, MAX_FROM_HOST_BYTES, layout, wire};

const IMAGES_OWN: &str = "/usr/bin/xdg-open";
/// The image's xdg-open falls back on `$BROWSER`, which is us again.
const PASSED_ON: &str = "LITTERBOX_XDG_OPEN";

pub fn open(target: &OsStr) -> io::Result<ExitCode> {
    let url = target.to_string_lossy().into_owned();
    if !url.to_lowercase().starts_with("http")
        && Path::new(IMAGES_OWN).exists()
        && std::env::var_os(PASSED_ON).as_deref() != Some(target)
    {
        return Err(Command::new(IMAGES_OWN).arg(target).env(PASSED_ON, target).exec());
    }
    let gate = UnixStream::connect(layout::shared(layout::GATE_SOCKET))?;
    wire::write(&gate, &GateRequest::Open { url })?;
    wire::read::<Result<(), String>>(&gate, MAX_FROM_HOST_BYTES)?.map(|()| ExitCode::SUCCESS).map_err(io::Error::other)
}

//! Gives a box the image on the host's clipboard, once the user has agreed. Nothing is read before that.

use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::AsyncReadExt;

use super::Context;
use crate::approval::{Point, Request};
use crate::error::{Context as _, Error, Result};
use crate::host::{daemon, programs};
use crate::protocol::channel::Peer;

const MAX_IMAGE_BYTES: u64 = 32 << 20;
const READ_TIME: Duration = Duration::from_secs(10);
const PNG_START: &[u8] = b"\x89PNG\r\n\x1a\n";

pub async fn image(context: &Context, peer: Peer<'_>) -> Result<Vec<u8>> {
    let desktop = context.desktop();
    let (program, arguments, package) = match desktop.get("WAYLAND_DISPLAY") {
        Some(_) => ("wl-paste", &["--type", "image/png"][..], "wl-clipboard"),
        None if desktop.has_display() => {
            ("xclip", &["-selection", "clipboard", "-target", "image/png", "-out"][..], "xclip")
        }
        None => return Err(Error::new("the host has no desktop, and so no clipboard")),
    };
    let missing = || Error::new(format!("the host has no {program}")).hint(format!("install {package} there"));
    let mut reader = Command::new(programs::find(program).ok_or_else(missing)?);
    let action = "paste the image that is on your clipboard".to_owned();
    let points = vec![Point::says("The box gets the image that is on your clipboard now, and no text")];
    let request = Request::new(&context.name, "paste", action, None).briefly("paste your clipboard's image", points);
    context.require(peer, request, None).await?;

    desktop.apply(&mut reader);
    daemon::close_inherited(&mut reader);
    reader.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut reader = tokio::process::Command::from(reader).kill_on_drop(true).spawn().context(program)?;
    let (mut output, mut image) = (reader.stdout.take().ok_or_else(missing)?.take(MAX_IMAGE_BYTES + 1), Vec::new());
    let read = tokio::time::timeout(READ_TIME, output.read_to_end(&mut image)).await;
    match read.context("the clipboard does not answer")?.context("cannot read the clipboard")? as u64 {
        length if length > MAX_IMAGE_BYTES => {
            Err(Error::new(format!("the image is larger than {} MB", MAX_IMAGE_BYTES >> 20)))
        }
        // xclip gives the text that it holds, whatever is asked for.
        _ if !image.starts_with(PNG_START) => Err(Error::new("the clipboard holds no PNG image")),
        _ => Ok(image),
    }
}

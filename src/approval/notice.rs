//! Notifications that need no answer.
//!
//! notify-rust uses the session bus of its own process. Ours outlive logins, so a helper shows each one.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use super::notification::{escape_markup, without_links};
use crate::error::{Context, Result};
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::host::{daemon, file};
use crate::text;

const MAX_CHARS: usize = 1024;
const MAX_TIME: Duration = Duration::from_secs(15);
/// Variables, since other users can read a process's arguments.
const TITLE_AND_BODY: [&str; 2] = ["LITTERBOX_TITLE", "LITTERBOX_BODY"];

/// Notification servers take an icon by its path. A prompt is shown without one too.
pub fn icon(paths: &Paths) -> PathBuf {
    let path = paths.runtime.join("litterbox.svg");
    if !path.exists() {
        let _ = file::write_atomic(&path, include_bytes!("../../images/icon.svg"), file::PRIVATE);
    }
    path
}

/// A desktop that cannot show it is no error.
pub async fn show(desktop: &Desktop, title: &str, body: &str) {
    let Some(bus) = desktop.bus_address() else { return };
    let mut helper = tokio::process::Command::from(daemon::own_command());
    helper.arg("notify").env("DBUS_SESSION_BUS_ADDRESS", bus).stdin(Stdio::null()).kill_on_drop(true);
    helper.envs(TITLE_AND_BODY.into_iter().zip([title, body].map(|it| text::line(it, MAX_CHARS))));
    let _ = tokio::time::timeout(MAX_TIME, helper.output()).await;
}

/// The hidden `litterbox notify`.
pub fn run_helper(paths: &Paths) -> Result<()> {
    let icon = icon(paths);
    let [title, body] = TITLE_AND_BODY.map(|name| std::env::var(name).unwrap_or_default());
    let has_markup = notify_rust::get_capabilities().context("cannot notify")?.iter().any(|it| it == "body-markup");
    let body = without_links(&if has_markup { escape_markup(&body) } else { body });
    let shown = notify_rust::Notification::new()
        .appname("Litterbox")
        .summary(&title)
        .body(&body)
        .icon(&icon.to_string_lossy())
        .show();
    shown.map(drop).context("cannot notify")
}

//! Notifications that need no answer.
//!
//! notify-rust uses the session bus of its own process. Ours outlive logins, so a helper shows each one.

use std::process::Stdio;
use std::time::Duration;

use super::notification::escape_markup;
use crate::error::{Context, Result};
use crate::host::daemon;
use crate::host::desktop::Desktop;
use crate::text;

const MAX_CHARS: usize = 1024;
const MAX_TIME: Duration = Duration::from_secs(15);
/// Variables, since other users can read a process's arguments.
const TITLE_AND_BODY: [&str; 2] = ["LITTERBOX_TITLE", "LITTERBOX_BODY"];

/// A desktop that cannot show it is no error.
pub async fn show(desktop: &Desktop, title: &str, body: &str) {
    let Some(bus) = desktop.bus_address() else { return };
    let mut helper = tokio::process::Command::from(daemon::own_command());
    helper.arg("notify").env("DBUS_SESSION_BUS_ADDRESS", bus).stdin(Stdio::null()).kill_on_drop(true);
    helper.envs(TITLE_AND_BODY.into_iter().zip([title, body].map(|it| text::line(it, MAX_CHARS))));
    let _ = tokio::time::timeout(MAX_TIME, helper.output()).await;
}

/// The hidden `litterbox notify`.
pub fn run_helper() -> Result<()> {
    let [title, body] = TITLE_AND_BODY.map(|name| std::env::var(name).unwrap_or_default());
    let has_markup = notify_rust::get_capabilities().context("cannot notify")?.iter().any(|it| it == "body-markup");
    let body = if has_markup { escape_markup(&body) } else { body };
    let shown = notify_rust::Notification::new().appname("Litterbox").summary(&title).body(&body).show();
    shown.map(drop).context("cannot notify")
}

//! The one approval queue that all gates share, and the ways to ask the user.
//!
//! A gate describes what a box wants as a [`Request`] and sends it through [`client`] to the keeper,
//! which holds the [`queue`] and shows each request with [`prompt`].
#![forbid(unsafe_code)]

mod brief;
pub mod client;
pub mod detaching;
mod ids;
pub mod notice;
mod notification;
pub mod pinentry;
pub mod prompt;
pub mod protocol;
pub mod queue;
mod request;
mod standing;

pub use brief::{Brief, Point};
pub use request::{Answer, Grant, Pending, Request, RequestId, Scope};

use crate::error::Result;
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::host::settings::Settings;
use crate::name::BoxName;
use notification::Server;
use pinentry::Pinentry;

/// Ends a box's grants and denies its waiting requests.
pub fn forget_box(paths: &Paths, name: &BoxName) -> Result<()> {
    client::forget_removed(paths, protocol::Selection { name: Some(name.clone()), key: None })
}

/// One line for each of the box's grants.
pub fn describe_grants(paths: &Paths, name: &BoxName) -> Result<Vec<String>> {
    let grants = client::status(paths)?.grants.into_iter().filter(|grant| grant.name == *name);
    Ok(grants.map(|grant| format!("{} ({})", grant.covers, grant.time_left())).collect())
}

/// How a request would reach the user on this desktop. Empty if only the terminal is left.
pub async fn ways_to_ask(desktop: &Desktop) -> Vec<String> {
    let chosen = Paths::from_env().and_then(|paths| Settings::load(&paths)).ok().and_then(|settings| settings.pinentry);
    let notification = Server::connect(desktop).await.ok().map(|server| {
        let buttons = if server.draws_buttons() { "with" } else { "without" };
        format!("notifications {buttons} buttons ({})", server.name())
    });
    let dialog = Pinentry::find(desktop, chosen.as_deref()).await.map(|found| format!("a dialog ({})", found.name()));
    notification.into_iter().chain(dialog).collect()
}

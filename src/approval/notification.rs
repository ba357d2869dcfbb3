//! Desktop notifications that ask, over D-Bus.
//!
//! Any program on the session bus can send a signal, so only the server's own count.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use futures_util::StreamExt;
use serde::Serialize;
use zbus::message::Type;
use zbus::{Connection, DynamicType, MatchRule, Message, MessageStream, Variant};

use super::brief::Room;
use crate::error::{Context, Error, Result};
use crate::host::desktop::Desktop;
use crate::text;

const INTERFACE: &str = "org.freedesktop.Notifications";
const PATH: &str = "/org/freedesktop/Notifications";
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const FAILED: &str = "cannot reach the notification server";
/// By their own names: GNOME, KDE, Cinnamon, Xfce, MATE and GNOME Flashback, LXQt, and swaync.
const SERVERS_WITH_BUTTONS: [&str; 7] = [
    "gnome-shell",
    "plasma",
    "cinnamon",
    "xfce notify daemon",
    "notification daemon",
    "lxqt-notificationd",
    "swaynotificationcenter",
];
/// These offer actions only through a menu or a command. Any other server may fire one at a click on the body.
const SERVERS_WITH_MENUS: [&str; 3] = ["mako", "dunst", "fnott"];
const MAX_SERVER_NAME_CHARS: usize = 64;

/// Shown in do-not-disturb mode too.
const CRITICAL_URGENCY: u8 = 2;
const NO_EXPIRY: i32 = 0;
const REPLACES_NONE: u32 = 0;
const CLOSED_BY_EXPIRY: u32 = 1;

#[derive(Clone)]
pub struct Server {
    bus: Connection,
    /// Unlike the well-known name, this one can never pass to another program.
    unique_name: String,
    name: String,
    capabilities: Vec<String>,
}

pub enum Event {
    Action(String),
    Dismissed,
}

/// A notification on the screen. Dropping it takes it down.
pub struct Shown {
    server: Server,
    id: u32,
    signals: MessageStream,
}

async fn in_time<T>(call: impl Future<Output = zbus::Result<T>>) -> Result<T> {
    tokio::time::timeout(CALL_TIMEOUT, call).await.context(FAILED)?.context(FAILED)
}

async fn call(bus: &Connection, to: &str, method: &str, body: &(impl Serialize + DynamicType)) -> Result<Message> {
    in_time(bus.call_method(Some(to), PATH, Some(INTERFACE), method, body)).await
}

fn sender(message: &Message) -> Option<String> {
    message.header().sender().map(ToString::to_string)
}

pub(super) fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// GNOME makes a link of `https://`, `www.` and `name.org/`. A word joiner, which has no width, keeps them text.
pub(super) fn without_links(text: &str) -> String {
    let (mut plain, mut last_dot) = (String::new(), None);
    for (at, c) in text.char_indices() {
        let word = text[..at].trim_end_matches(|c: char| c.is_ascii_digit()).as_bytes();
        let is_after_www = word.last_chunk::<3>().is_some_and(|end| end.eq_ignore_ascii_case(b"www"));
        let is_after_domain = last_dot.is_some_and(|dot| at - dot <= 5);
        if (c == '/' && (is_after_domain || text[..at].ends_with(':'))) || (c == '.' && is_after_www) {
            plain.push('\u{2060}');
        }
        last_dot = if c == '.' { Some(at) } else { last_dot };
        plain.push(c);
    }
    plain
}

impl Server {
    pub async fn connect(desktop: &Desktop) -> Result<Self> {
        let address = desktop.bus_address().ok_or_else(|| Error::new("there is no session bus to notify on"))?;
        let bus = in_time(zbus::connection::Builder::address(address.as_str()).build()).await?;
        let reply = call(&bus, INTERFACE, "GetServerInformation", &()).await?;
        let unique_name = sender(&reply).ok_or_else(|| Error::new(FAILED))?;
        let (name, ..): (String, String, String, String) = reply.body().deserialize().context(FAILED)?;
        let reply = call(&bus, &unique_name, "GetCapabilities", &()).await?;
        let capabilities = reply.body().deserialize().context(FAILED)?;
        Ok(Self { bus, unique_name, name: text::line(&name, MAX_SERVER_NAME_CHARS), capabilities })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn can(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|offered| offered == capability)
    }

    pub fn draws_buttons(&self) -> bool {
        self.can("actions") && SERVERS_WITH_BUTTONS.contains(&self.name.to_lowercase().as_str())
    }

    pub fn room(&self) -> Room {
        if self.name == "gnome-shell" { Room::GNOME } else { Room::USUAL }
    }

    /// Whether an action that it reports is one that the user chose.
    pub fn may_allow(&self) -> bool {
        self.draws_buttons() || SERVERS_WITH_MENUS.contains(&self.name.to_lowercase().as_str())
    }

    /// Shows a new notification with actions, each a key and a label.
    pub async fn ask(&self, title: String, body: String, actions: Vec<[String; 2]>, icon: &Path) -> Result<Shown> {
        let (server, body, icon) = (self.clone(), without_links(&body), icon.to_string_lossy().into_owned());
        // A task of its own: if the caller gives up halfway, the notification is still taken down.
        let showing = tokio::spawn(async move {
            let rule = MatchRule::builder().msg_type(Type::Signal).sender(server.unique_name.as_str());
            let rule = rule.interface(INTERFACE).build().context(FAILED)?;
            let signals = in_time(MessageStream::for_match_rule(rule, &server.bus, None)).await?;
            let actions: Vec<&String> = actions.iter().flatten().filter(|_| server.can("actions")).collect();
            let body = if server.can("body-markup") { escape_markup(&body) } else { body };
            let hints = HashMap::from([("urgency", Variant::from(CRITICAL_URGENCY))]);
            let arguments = ("Litterbox", REPLACES_NONE, icon, title, body, actions, hints, NO_EXPIRY);
            let reply = call(&server.bus, &server.unique_name, "Notify", &arguments).await?;
            Ok(Shown { id: reply.body().deserialize().context(FAILED)?, server, signals })
        });
        showing.await.context(FAILED)?
    }
}

impl Shown {
    /// Fails if the notification went away without the user's doing.
    pub async fn next_event(&mut self) -> Result<Event> {
        while let Some(Ok(signal)) = self.signals.next().await {
            if sender(&signal).as_ref() != Some(&self.server.unique_name) {
                continue;
            }
            let (header, body) = (signal.header(), signal.body());
            match header.member().map(|member| member.as_str()) {
                Some("ActionInvoked") => match body.deserialize::<(u32, String)>() {
                    Ok((id, key)) if id == self.id => return Ok(Event::Action(key)),
                    _ => {}
                },
                Some("NotificationClosed") => match body.deserialize::<(u32, u32)>() {
                    Ok((id, CLOSED_BY_EXPIRY)) if id == self.id => break,
                    Ok((id, _)) if id == self.id => return Ok(Event::Dismissed),
                    _ => {}
                },
                _ => {}
            }
        }
        Err(Error::new("the notification is gone"))
    }
}

impl Drop for Shown {
    fn drop(&mut self) {
        let (Server { bus, unique_name, .. }, id) = (self.server.clone(), self.id);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { call(&bus, &unique_name, "CloseNotification", &id).await.is_ok() });
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_spelling_of_a_link_is_left() {
        let shown = super::without_links("https://a b.Org/c WWW2.d feature/x é/").replace('\u{2060}', "|");
        assert_eq!(shown, "https:|//a b.Org|/c WWW2|.d feature/x é/");
    }
}

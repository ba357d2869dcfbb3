//! Locks the keys when the user logs out, and by a setting when the screen locks.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::AsyncReadExt;
use zbus::message::Type;
use zbus::{Connection, MatchRule, MessageStream, OwnedVariant};

use super::Keeper;
use crate::host::desktop::Desktop;
use crate::host::settings::Settings;
use crate::host::socket;
use crate::sync::lock;

/// logind sends no signal when a session begins to close.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOGIND: &str = "org.freedesktop.login1";

impl Keeper {
    /// Watches that session for as long as a key is unlocked.
    pub(super) fn lock_keys_after(self: &Arc<Self>, desktop: &Desktop) {
        if self.keyring.is_empty() || lock(&self.watched).contains(desktop) {
            return;
        }
        lock(&self.watched).push(desktop.clone());
        let (keeper, desktop) = (Arc::clone(self), desktop.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = keeper.compositor_ends(&desktop) => {}
                () = keeper.bus_ends_or_screen_locks(&desktop) => {}
                () = keeper.login_ends_or_locks(&desktop) => {}
            }
            keeper.keyring.lock_all();
            lock(&keeper.watched).retain(|watched| *watched != desktop);
        });
    }

    /// A file that cannot be read may well say so.
    fn locks_with_screen(&self) -> bool {
        Settings::load(&self.paths).map_or(true, |settings| settings.lock_with_screen)
    }

    async fn compositor_ends(&self, desktop: &Desktop) {
        let path = desktop.get("WAYLAND_DISPLAY").map(|name| self.paths.runtime.with_file_name(name));
        match path.and_then(|path| socket::connect_async(&path).ok()) {
            Some(mut compositor) => drop(compositor.read_u8().await),
            None => pending().await,
        }
    }

    async fn bus_ends_or_screen_locks(&self, desktop: &Desktop) {
        let listen = async {
            let bus = zbus::connection::Builder::address(desktop.bus_address()?.as_str()).build().await.ok()?;
            let rule = MatchRule::builder().msg_type(Type::Signal).member("ActiveChanged").build().ok()?;
            MessageStream::for_match_rule(rule, &bus, None).await.ok()
        };
        let Some(mut signals) = listen.await else { return pending().await };
        while let Some(Ok(signal)) = signals.next().await {
            let is_screen_saver = signal.header().interface().is_some_and(|name| name.ends_with(".ScreenSaver"));
            if is_screen_saver && signal.body().deserialize().unwrap_or(false) && self.locks_with_screen() {
                return;
            }
        }
    }

    /// Also ends when there is nothing to lock, and when a logout has taken our directory away.
    async fn login_ends_or_locks(&self, desktop: &Desktop) {
        let login = Login::of(desktop).await;
        while !self.keyring.is_empty() && self.lock.is_still_at(&self.paths.keeper_lock()) {
            if let Some(login) = &login {
                let is_open = login.get::<String>("State").await.is_some_and(|state| state != "closing");
                if !is_open || (login.get("LockedHint").await == Some(true) && self.locks_with_screen()) {
                    return;
                }
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

/// A session of logind's.
struct Login {
    bus: Connection,
    path: String,
}

impl Login {
    /// `None` unless it is open now: a multiplexer's shell has the variables of a login that is long over.
    async fn of(desktop: &Desktop) -> Option<Self> {
        let bus = Connection::system().await.ok()?;
        // The last is the user's graphical session, which a desktop's terminals are no part of.
        for id in desktop.get("XDG_SESSION_ID").into_iter().chain(["auto"]) {
            let manager = format!("{LOGIND}.Manager");
            let Ok(reply) =
                bus.call_method(Some(LOGIND), "/org/freedesktop/login1", Some(&*manager), "GetSession", &id).await
            else {
                continue;
            };
            let path = reply.body().deserialize::<zbus::OwnedObjectPath>().ok()?.to_string();
            let login = Self { bus: bus.clone(), path };
            if login.get::<String>("State").await.is_some_and(|state| state != "closing") {
                return Some(login);
            }
        }
        None
    }

    async fn get<T: TryFrom<OwnedVariant>>(&self, property: &str) -> Option<T> {
        let (properties, wanted) = (Some("org.freedesktop.DBus.Properties"), (format!("{LOGIND}.Session"), property));
        let reply = self.bus.call_method(Some(LOGIND), &*self.path, properties, "Get", &wanted).await.ok()?;
        reply.body().deserialize::<OwnedVariant>().ok()?.try_into().ok()
    }
}

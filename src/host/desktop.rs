//! The login session that the user is at.
//!
//! Background processes outlive logins, so each `enter` hands them its session anew.

use std::collections::BTreeMap;
use std::process::Command;

use serde::{Deserialize, Serialize};

const SESSION_VARIABLES: [&str; 8] = [
    "DBUS_SESSION_BUS_ADDRESS",
    "WAYLAND_DISPLAY",
    "DISPLAY",
    "XAUTHORITY",
    "XDG_SESSION_ID",
    "XDG_SESSION_TYPE",
    "XDG_CURRENT_DESKTOP",
    "SSH_AUTH_SOCK",
];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Desktop(BTreeMap<String, String>);

impl Desktop {
    pub fn from_env() -> Self {
        let set = |name: &str| Some((name.to_owned(), std::env::var(name).ok().filter(|value| !value.is_empty())?));
        Self(SESSION_VARIABLES.into_iter().filter_map(set).collect())
    }

    pub fn get(&self, variable: &str) -> Option<&str> {
        self.0.get(variable).map(String::as_str)
    }

    pub fn bus_address(&self) -> Option<String> {
        let usual = || {
            let socket = directories::BaseDirs::new()?.runtime_dir()?.join("bus");
            socket.exists().then(|| format!("unix:path={}", socket.display()))
        };
        self.get("DBUS_SESSION_BUS_ADDRESS").map(str::to_owned).or_else(usual)
    }

    pub fn has_display(&self) -> bool {
        self.get("WAYLAND_DISPLAY").or(self.get("DISPLAY")).is_some()
    }

    /// Moves to a newer session, unless that would trade a desktop for a text login.
    pub fn update(&mut self, newer: Self) {
        if newer.has_display() {
            *self = newer;
        } else if !self.has_display() {
            self.0.extend(newer.0);
        }
    }

    /// Makes `command` run in this session rather than in the one that we inherited.
    pub fn apply(&self, command: &mut Command) {
        for variable in SESSION_VARIABLES {
            command.env_remove(variable);
        }
        command.envs(&self.0);
    }
}

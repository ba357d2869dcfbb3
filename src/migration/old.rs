//! The files of Litterbox 0.5, and what they become.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::definition::VERSION;
use crate::error::{Context, Result};
use crate::host::{file, yaml};

pub const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Default, Deserialize)]
pub struct Keys {
    pub keys: Vec<Key>,
}

#[derive(Deserialize)]
pub struct Key {
    pub name: String,
    pub encrypted_key: Vec<u8>,
    pub attached_litterboxes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(rename = "version")]
    _version: u32,
    support_ping: bool,
    support_tuntap: bool,
    packet_forwarding: bool,
    expose_pipewire: bool,
    keep_groups: bool,
    expose_kfd: bool,
    unconfine_seccomp: bool,
    shm_size_gb: Option<u32>,
    network_mode: NetworkMode,
    custom_podman_args: Option<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
enum NetworkMode {
    #[default]
    Pasta,
    PastaHostToContainer,
    PastaContainerToHost,
    PastaBidirectional,
    Host,
}

/// A missing file reads as the default.
pub fn read<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let Some(text) = file::read_text(path, MAX_FILE_BYTES)? else { return Ok(T::default()) };
    ron::from_str(&text).context(format_args!("cannot read {}", path.display()))
}

impl Settings {
    /// The text of a definition. What it cannot say goes to `left`.
    pub fn definition(&self, containerfile: &Path, left: &mut Vec<String>) -> Result<String> {
        let source = yaml::quote(yaml::path_text(containerfile)?);
        let mut text = format!("# From Litterbox 0.5.\nversion: {VERSION}\ncontainerfile: {source}\n");
        let on = |flags: &[(&str, bool)]| -> Vec<String> {
            flags.iter().filter(|(_, is_on)| *is_on).map(|(key, _)| format!("{key}: true")).collect()
        };
        let mut system = on(&[
            ("ping", self.support_ping),
            ("tun", self.support_tuntap),
            ("forwarding", self.packet_forwarding),
            ("keep_groups", self.keep_groups),
            ("unconfined_seccomp", self.unconfine_seccomp),
        ]);
        system.extend(self.shm_size_gb.filter(|&size| size > 0).map(|size| format!("shm_size: {size}G")));
        let desktop = on(&[("gpu", self.expose_kfd), ("audio", self.expose_pipewire)]);
        for (key, lines) in [("env", self.variables(left)), ("desktop", desktop), ("system", system)] {
            if !lines.is_empty() {
                text += &format!("{key}:\n  {}\n", lines.join("\n  "));
            }
        }
        if self.network_mode != NetworkMode::Pasta {
            let mode = &self.network_mode;
            left.push(format!("network mode {mode:?}; list under `ports:` what the host should reach"));
        }
        if self.support_tuntap {
            left.push("NET_ADMIN; tunnels work only in a nested `unshare -Urn`".to_owned());
        }
        Ok(text)
    }

    fn variables(&self, left: &mut Vec<String>) -> Vec<String> {
        let arguments = self.custom_podman_args.as_deref().unwrap_or_default();
        let (mut variables, mut others) = (std::collections::BTreeMap::new(), Vec::new());
        let mut words = arguments.split_whitespace().peekable();
        // With quotes, where a word ends would be a guess.
        let is_plain = !arguments.contains(['"', '\'', '\\']);
        while let Some(word) = words.next() {
            let setting = match word {
                "-e" | "--env" => words.next_if(|next| is_plain && next.contains('=')),
                _ => word.strip_prefix("--env=").filter(|_| is_plain),
            };
            match setting.and_then(|setting| setting.split_once('=')) {
                Some((name, value)) => drop(variables.insert(name, value)),
                None => others.push(word),
            }
        }
        if !others.is_empty() {
            left.push(format!("the Podman arguments `{}`", others.join(" ")));
        }
        variables.iter().map(|(name, value)| format!("{}: {}", yaml::quote(name), yaml::quote(value))).collect()
    }
}

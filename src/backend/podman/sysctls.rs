//! A Podman that gives its containers no sysctl by default.
//!
//! Most systems have it set `ping_group_range`, which fails for a container in a network that it has no power over.
//! Only its settings can turn that off, so a short-lived service with other settings creates such a container.

use std::env;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::Podman;
use super::service::{self, Service};
use crate::error::{Context, Result};
use crate::host::file::{self, Lock};

const MAX_SETTINGS_BYTES: usize = 1 << 20;
const IDLE_SECS: u32 = 5;

/// Those that Podman 4 reads, in its order. `CONTAINERS_CONF` takes the place of them all.
fn usual_files(config_home: &Path) -> Result<Vec<PathBuf>> {
    let mut files = vec![PathBuf::from("/usr/share/containers/containers.conf")];
    for directory in [Path::new("/etc"), config_home].map(|place| place.join("containers")) {
        let further = directory.join("containers.conf.d");
        files.push(directory.join("containers.conf"));
        files.extend(file::names_in(&further)?.iter().filter(|it| it.ends_with(".conf")).map(|it| further.join(it)));
    }
    Ok(files)
}

fn merge(into: &mut Table, later: Table) {
    for (key, value) in later {
        match (into.get_mut(&key), value) {
            (Some(Value::Table(earlier)), Value::Table(later)) => merge(earlier, later),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}

impl Podman {
    pub(super) fn service_without_sysctls(&self) -> Result<Service> {
        let socket = self.paths.runtime.join("sidecars.sock");
        let _one_starter = Lock::exclusive(&socket.with_extension("lock"))?;
        if let Some(running) = service::ping(&socket, true)? {
            return Ok(running);
        }
        let can_override = self.major_version()? >= 5;
        let variable = if can_override { "CONTAINERS_CONF_OVERRIDE" } else { "CONTAINERS_CONF" };
        let files = match env::var_os(variable) {
            None if !can_override => usual_files(&self.paths.config.with_file_name(""))?,
            named => named.into_iter().map(PathBuf::from).collect(),
        };
        let mut settings = Table::new();
        for path in files {
            let text = file::read_text(&path, MAX_SETTINGS_BYTES)?.unwrap_or_default();
            merge(&mut settings, text.parse().context(path.display())?);
        }
        merge(&mut settings, "containers.default_sysctls = []".parse().context("cannot write Podman's settings")?);
        let path = socket.with_extension("conf");
        file::write_atomic(&path, settings.to_string().as_bytes(), file::PRIVATE)?;
        let mut command = service::command(&socket, IDLE_SECS);
        command.env(variable, path);
        service::start(&socket, command)
    }
}

//! Where everything of ours lives on the host.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use directories::BaseDirs;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::name::BoxName;
use crate::text;

/// Names the data directory on the other machine of a box, apart from that of any Litterbox of its own.
pub const FAR_VARIABLE: &str = "LITTERBOX_FAR";
/// The name of that directory.
pub const FAR: &str = "litterbox-far";
/// The data directory and the runtime directory in a Pod's gate.
pub const IN_POD: (&str, &str) = ("/litterbox-far", "/run/litterbox-far");

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Paths {
    pub user_home: PathBuf,
    pub config: PathBuf,
    pub data: PathBuf,
    pub state: PathBuf,
    pub runtime: PathBuf,
}

impl Paths {
    pub fn from_env() -> Result<Self> {
        let own = || {
            Self::with_runtime(|base| match base.runtime_dir().filter(|dir| dir.is_dir()) {
                Some(dir) => Ok(dir.join("litterbox")),
                None => runtime_without_session(),
            })
        };
        Ok(match std::env::var_os(FAR_VARIABLE).map(PathBuf::from) {
            None => own()?,
            Some(data) if data == Path::new(IN_POD.0) => Self::far("/".into(), data, IN_POD.1.into()),
            Some(data) => {
                let Self { user_home, runtime, .. } = own()?;
                let in_session = runtime.ends_with("litterbox").then(|| runtime.with_file_name(FAR));
                Self::far(user_home, data, in_session.unwrap_or_else(|| runtime.join("far")))
            }
        })
    }

    pub fn far(user_home: PathBuf, data: PathBuf, runtime: PathBuf) -> Self {
        Self { user_home, config: data.join("config"), state: data.join("state"), data, runtime }
    }

    /// Whether this process keeps boxes for a desktop elsewhere.
    pub fn is_far(&self) -> bool {
        self.data.ends_with(FAR)
    }

    pub fn is_in_pod(&self) -> bool {
        self.data == Path::new(IN_POD.0)
    }

    /// For reading what is stored. Unlike `from_env` it creates nothing, so it has no runtime directory.
    pub fn stored_only() -> Result<Self> {
        Self::with_runtime(|_| Ok(PathBuf::from("/dev/null")))
    }

    /// The user's own runtime directory. Without one ours is in /tmp, where the neighbours are not the user's.
    pub fn session(&self) -> Option<&Path> {
        self.runtime.parent().filter(|_| self.runtime.ends_with("litterbox") || self.runtime.ends_with(FAR))
    }

    fn with_runtime(runtime: impl FnOnce(&BaseDirs) -> Result<PathBuf>) -> Result<Self> {
        let base = BaseDirs::new().ok_or_else(|| Error::new("cannot find your home directory").hint("set HOME"))?;
        Ok(Self {
            user_home: base.home_dir().to_owned(),
            config: base.config_dir().join("litterbox"),
            data: base.data_dir().join("litterbox"),
            state: base.state_dir().unwrap_or(base.data_dir()).join("litterbox"),
            runtime: runtime(&base)?,
        })
    }

    /// All directories beneath one, for tests.
    #[cfg(test)]
    pub fn beneath(root: &Path) -> Self {
        Self {
            user_home: root.to_owned(),
            config: root.join("config"),
            data: root.join("data"),
            state: root.join("state"),
            runtime: root.join("runtime"),
        }
    }

    pub fn definitions(&self) -> PathBuf {
        self.config.join("boxes")
    }

    pub fn definition(&self, name: &BoxName) -> PathBuf {
        self.definitions().join(format!("{name}.yaml"))
    }

    /// The box writes here: never follow a link beneath it.
    pub fn home(&self, name: &BoxName) -> PathBuf {
        self.data.join("homes").join(name.as_str())
    }

    /// What the host records about one box, such as its attached keys. Deleted with the box.
    pub fn records(&self, name: &BoxName) -> PathBuf {
        self.all_records().join(name.as_str())
    }

    pub fn all_records(&self) -> PathBuf {
        self.data.join("boxes")
    }

    /// The review gate's records of one box, and its private copy.
    pub fn review(&self, name: &BoxName) -> PathBuf {
        self.data.join("projects").join(name.as_str())
    }

    /// Tells our images from another installation's, even when their record is lost.
    pub fn installation(&self) -> String {
        text::digest(self.data.as_os_str().as_encoded_bytes())[..8].to_owned()
    }

    /// The box writes here: never follow a link beneath it, and never run git in it.
    pub fn private_copy(&self, name: &BoxName) -> PathBuf {
        self.review(name).join("tree")
    }

    pub fn keys(&self) -> PathBuf {
        self.data.join("keys")
    }

    pub fn log(&self, name: &BoxName) -> PathBuf {
        self.logs().join(format!("{name}.jsonl"))
    }

    pub fn logs(&self) -> PathBuf {
        self.state.join("logs")
    }

    pub fn box_runtime(&self, name: &BoxName) -> PathBuf {
        self.runtime.join("boxes").join(name.as_str())
    }

    /// The directory that the box sees, read-only, at `/run/litterbox`.
    pub fn shared(&self, name: &BoxName) -> PathBuf {
        self.box_runtime(name).join("shared")
    }

    /// The box's `/etc/hosts`. The box writes it, so it is replaced and never read.
    pub fn hosts_file(&self, name: &BoxName) -> PathBuf {
        self.records(name).join("hosts")
    }

    pub fn resolver_file(&self, name: &BoxName) -> PathBuf {
        self.records(name).join("resolv.conf")
    }

    pub fn control_socket(&self, name: &BoxName) -> PathBuf {
        self.box_runtime(name).join("control.sock")
    }

    pub fn keeper_lock(&self) -> PathBuf {
        self.runtime.join("keeper.lock")
    }

    pub fn keeper_socket(&self) -> PathBuf {
        self.runtime.join("keeper.sock")
    }

    /// Whether handing over this resolved path would hand over the home, SSH keys or our own state.
    pub fn holds_private_files(&self, path: &Path) -> bool {
        let secret = [&self.user_home.join(".ssh"), &self.config, &self.data, &self.state, &self.runtime]
            .map(|dir| file::resolved(dir));
        let own_directory_in_config =
            path.starts_with(&secret[1]) && path != secret[1] && path != secret[1].join("boxes");
        file::resolved(&self.user_home).starts_with(path)
            || (secret.iter().any(|dir| dir.starts_with(path) || path.starts_with(dir)) && !own_directory_in_config)
    }

    /// From `~`, if it lies in the home.
    pub fn abbreviate(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.user_home).map_or_else(|_| path.to_owned(), |rest| Path::new("~").join(rest))
    }

    /// Resolves a leading `~`.
    pub fn expand(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| self.user_home.join(rest))
    }
}

/// cron, `su` and some ssh logins have no XDG_RUNTIME_DIR, yet must find the same sockets.
fn runtime_without_session() -> Result<PathBuf> {
    let uid = rustix::process::getuid().as_raw();
    let usual = PathBuf::from(format!("/run/user/{uid}"));
    if usual.is_dir() {
        return Ok(usual.join("litterbox"));
    }
    let fallback = PathBuf::from(format!("/tmp/litterbox-{uid}"));
    file::create_private_dir(&fallback)?;
    let found = fallback.symlink_metadata().context(fallback.display())?;
    if !found.is_dir() || found.uid() != uid || found.mode() & 0o077 != 0 {
        return Err(Error::new(format!("{} is not a private directory of yours", fallback.display()))
            .hint("set XDG_RUNTIME_DIR to one that is"));
    }
    Ok(fallback)
}

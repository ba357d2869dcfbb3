//! Builds and pulls that must not have the host's network or files.
//!
//! The API's `/build` runs each step in the host's own network namespace, whatever it is asked, and
//! `--network=private` still leaves `ADD URL` there. So the whole `podman` command gets namespaces of its own.

mod cache;
mod jail;
mod task;
pub mod worker;

use std::path::{Path, PathBuf};

pub use cache::Cache;
pub use task::{Names, Network};
use task::{Place, Task};

use super::service::podman;
use crate::error::Result;
use crate::host::new_root::Visible;
use crate::progress::Progress;
use crate::protocol::layout;

/// Podman copies these, in either case, from its own environment unless it is told not to.
pub const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "ftp_proxy", "no_proxy"];

pub struct Build<'a> {
    pub containerfile: &'a Path,
    pub context: &'a Path,
    /// Whether the context is a copy of ours, which a step may write.
    pub owns_context: bool,
    pub arguments: Vec<(String, String)>,
    /// The stage to stop at.
    pub target: Option<&'a str>,
    /// For the steps only: these variables do not stay in the image.
    pub proxy: Vec<(String, String)>,
    /// A directory that the steps see, read-only, at `/run/litterbox`.
    pub shared: Option<&'a Path>,
    /// The certificates that Podman itself trusts, in place of the system's.
    pub certificates: Option<PathBuf>,
    /// Images that Podman could not find by their names, each with its id.
    pub stand_ins: Vec<(String, String)>,
    /// Without one the build sees the user's store and files, so it must be of our own text and image.
    pub cache: Option<&'a Cache>,
}

impl Build<'_> {
    /// Returns the image's id in the store that it was built in, or else Podman's last line.
    /// A build that named the image itself could lose the name that another gives it.
    pub async fn run(&self, network: &mut dyn Network, progress: &dyn Progress) -> Result<Result<String, String>> {
        // The "host" whose network the steps share is the new namespace. The others are whatever containers.conf says.
        let fixed = "build --network=host --pid=private --ipc=private --uts=private --layers --force-rm --pull=missing \
            --format=docker --cap-drop=NET_RAW --security-opt=label=disable";
        let mut words: Vec<String> = fixed.split_whitespace().map(str::to_owned).collect();
        words.push(format!("--http-proxy={}", !self.proxy.is_empty()));
        words.extend(self.shared.map(|shared| format!("--volume={}:{}:ro", shared.display(), layout::SHARED)));
        words.extend(self.arguments.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
        words.extend(self.stand_ins.iter().map(|(name, id)| format!("--build-context={name}=container-image://{id}")));
        words.extend(self.target.map(|stage| format!("--target={stage}")));
        let mut visible = Visible { read: vec![self.containerfile.to_owned()], write: Vec::new() };
        visible.read.extend(self.shared.map(Path::to_owned));
        if self.owns_context { &mut visible.write } else { &mut visible.read }.push(self.context.to_owned());
        let mut task = Task::new(self.cache.map_or(Place::UsersStore, |cache| cache.place(visible)), words);
        task.arguments.extend(["--file".into(), self.containerfile.into(), self.context.into()]);
        // By the environment, since a password on the command line would show in `ps`.
        task.variables = self.proxy.iter().map(|(name, value)| (name.clone(), value.into())).collect();
        task.variables.extend(self.certificates.clone().map(|file| ("SSL_CERT_FILE".to_owned(), file.into())));
        // The arguments are ours, and most Containerfiles have no use for them.
        let show = |line: &str| {
            if !line.contains("build args were not consumed") {
                progress.output(line);
            }
        };
        Ok(task.run(Some(network), None, &show).await?.and_then(image_id))
    }
}

/// A build's or a pull's last line.
fn image_id(line: String) -> Result<String, String> {
    if line.len() == 64 && line.bytes().all(|byte| byte.is_ascii_hexdigit()) { Ok(line) } else { Err(line) }
}

/// Unlike the API, the command follows the user's settings for short names.
pub async fn pull_as_user(image: &str) -> Result<()> {
    let mut command = podman();
    command.args(["pull", "--quiet", image]);
    task::output_of(command, format!("cannot pull {image}")).await.map(drop)
}

//! Builds and pulls that must not have the host's network or files.
//!
//! The API's `/build` runs each step in the host's own network namespace, whatever it is asked, and
//! `--network=private` still leaves `ADD URL` there. So the whole `podman` command gets namespaces of its own.

mod cache;
mod jail;
mod task;
pub mod trial;
pub mod worker;

use std::path::Path;

use task::{Place, Task};

use crate::backend::images::{Build, BuildFailure, Lack};
use crate::error::{Error, Result};
use crate::host::new_root::Visible;
use crate::progress::Progress;
use crate::protocol::layout;

pub use cache::JailedStore;
pub use task::output_of;

impl Build<'_> {
    /// A build that named the image itself could lose the name that another gives it.
    pub(super) async fn run(
        self,
        cache: Option<&JailedStore<'_>>,
        progress: &dyn Progress,
    ) -> Result<Result<String, BuildFailure>> {
        // The "host" whose network the steps share is the new namespace. The others are whatever containers.conf says.
        let fixed = "build --network=host --pid=private --ipc=private --uts=private --layers --force-rm --pull=missing \
            --format=docker --cap-drop=NET_RAW --security-opt=label=disable";
        let mut words: Vec<String> = fixed.split_whitespace().map(str::to_owned).collect();
        words.push(format!("--http-proxy={}", !self.proxy.is_empty()));
        words.extend(self.shared.map(|shared| format!("--volume={}:{}:ro", shared.display(), layout::SHARED)));
        words.extend(self.arguments.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
        words.extend(self.stand_ins.iter().map(|(name, id)| format!("--build-context={name}=container-image://{id}")));
        words.extend(self.skips_cache.then(|| "--no-cache".to_owned()));
        words.extend(self.target.map(|stage| format!("--target={stage}")));
        let mut visible = Visible { read: vec![self.containerfile.to_owned()], write: Vec::new() };
        visible.read.extend(self.shared.map(Path::to_owned));
        if self.owns_context { &mut visible.write } else { &mut visible.read }.push(self.context.to_owned());
        let place = cache.map_or(Place::UsersStore, |cache| cache.place(visible));
        let mut task = Task::new(place, words);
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
        let built = task.run(Some(self.egress), None, &show).await?.and_then(image_id);
        Ok(built.map_err(|said| BuildFailure {
            lack: lack(&said, self.withheld),
            error: Error::of_program("the build failed", &said),
        }))
    }
}

fn lack(said: &str, withheld: &[&str]) -> Option<Lack> {
    let is_about_an_image = !said.contains("while running runtime");
    let image = withheld.iter().position(|name| is_about_an_image && (said.contains(name) || said.contains("from=$")));
    let lacks_a_file = said.contains("checking on sources") && !said.contains("<<");
    image.map(Lack::Image).or(lacks_a_file.then_some(Lack::FileInContext))
}

/// A build's or a pull's last line.
fn image_id(line: String) -> Result<String, String> {
    if line.len() == 64 && line.bytes().all(|byte| byte.is_ascii_hexdigit()) { Ok(line) } else { Err(line) }
}

//! For `doctor`: takes the steps of a build one after the other, so that the first failure names its cause.

use std::sync::Arc;

use super::task::{Place, Task};
use crate::backend::images::{Build, Cache, Egress};
use crate::backend::local::uplink::Uplink;
use crate::backend::podman::Podman;
use crate::backend::{Backend, Check};
use crate::error::{Error, Result};
use crate::gate::Context;
use crate::gate::policy::Policy;
use crate::host::file;
use crate::host::scratch::Scratch;
use crate::name::BoxName;
use crate::progress::Silent;
use crate::protocol::layout;

const NAMESPACE_FIX: &str = "allow user namespaces: see the sysctls user.max_user_namespaces and \
    kernel.apparmor_restrict_unprivileged_userns, and denials in `journalctl -k`";
const RULES_FIX: &str = "the kernel needs the modules nf_tables, nft_nat, nft_redir and nft_reject_inet";
const UPLINK_FIX: &str = "reinstall its package, and look for denials of AppArmor or SELinux in `journalctl -k`";
const BUILD_FIX: &str =
    "see whether `podman build` works, and look for denials of AppArmor or SELinux in `journalctl -k`";

/// `guest` is a directory that runs by `command` in an empty image.
pub async fn run(podman: &Podman, guest: &std::path::Path, command: &[String]) -> Result<Vec<Check>> {
    let (name, choices) = (BoxName::throwaway(&file::random_hex())?, &podman.choose()?);
    let gates = &Arc::new(Context::new(podman.paths.clone(), name.clone(), |_, _| {}));
    let start = async |egress| {
        let said = Task::new(Place::UsersStore, ["--version"]).run(egress, None, &|_| ()).await?;
        said.map(drop).map_err(|said| Error::of_program("Podman fails in a namespace of its own", &said))
    };
    let build = async || {
        let scratch = Scratch::new(&podman.paths)?;
        let (containerfile, cache) =
            (scratch.path().join("Containerfile"), super::JailedStore::at(podman, scratch.path().join("cache")));
        let step = serde_json::Value::from_iter(command.iter().map(|word| word.replace(layout::BUILD, layout::SHARED)));
        file::write_atomic(&containerfile, format!("FROM scratch\nRUN {step}\n").as_bytes(), file::PRIVATE)?;
        cache.prepare(Default::default())?;
        let context = &scratch.path().join("context");
        file::create_private_dir(context)?;
        let build = Build {
            containerfile: &containerfile,
            context,
            owns_context: true,
            arguments: Vec::new(),
            skips_cache: true,
            target: None,
            proxy: Vec::new(),
            shared: Some(guest),
            certificates: None,
            stand_ins: Vec::new(),
            withheld: &[],
            cache_of: None,
            egress: Egress { gates, policy: Some(Policy::CLOSED), choices },
        };
        let built = build.run(Some(&cache), &Silent).await;
        cache.remove()?;
        built?.map(drop).map_err(|failure| failure.error)
    };
    let mut checks = Vec::new();
    let mut passes = |name, outcome: Result<()>, finding: &str, fix: &str| {
        let is_fine = outcome.is_ok();
        checks.push(Check {
            name,
            is_needed: true,
            outcome: outcome.map(|()| finding.to_owned()).map_err(|it| it.hint(fix)),
        });
        is_fine
    };
    if passes("namespace", start(None).await, "one was made", NAMESPACE_FIX) {
        let has_rules = passes(
            "rules",
            start(Some(Egress { gates, policy: Some(Policy::CLOSED), choices })).await,
            "nftables took them",
            RULES_FIX,
        );
        let attached = format!("{} attached to it", Uplink::of(choices).program());
        passes("uplink", start(Some(Egress { gates, policy: None, choices })).await, &attached, UPLINK_FIX);
        if has_rules {
            passes("build", build().await, "a step ran in isolation", BUILD_FIX);
        }
    }
    Ok(checks)
}

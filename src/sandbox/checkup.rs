//! Whether this machine can run boxes, and what to do if not.

use std::fs::File;

use serde::Serialize;

use crate::approval;
use crate::backend::podman::Engine;
use crate::backend::podman::uplink::Uplink;
use crate::definition::{self, Definition};
use crate::error::{Error, Result};
use crate::gate::network::namespace;
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::host::{programs, user};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Warning,
    Problem,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Problem => "problem",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
    pub fix: Option<String>,
}

impl Finding {
    fn of(check: &'static str, if_failed: Status, outcome: Result<String>) -> Self {
        match outcome {
            Ok(detail) => Self { check, status: Status::Ok, detail, fix: None },
            Err(error) => Self { check, status: if_failed, detail: error.cause, fix: error.hint },
        }
    }
}

pub async fn of_host(paths: &Paths) -> Vec<Finding> {
    let need = |check, outcome| Finding::of(check, Status::Problem, outcome);
    let want = |check, outcome| Finding::of(check, Status::Warning, outcome);
    if let Err(error) = user::ensure_not_root() {
        return vec![need("user", Err(error))];
    }
    let mut findings = vec![need("user", subordinate_ids())];
    match Engine::connect(paths).and_then(|engine| Ok((engine.check()?, engine.info()?, engine))) {
        Ok((major, info, engine)) => findings.extend([
            need(
                "podman",
                info.ensure_rootless().map(|()| format!("{}, rootless", engine.version().unwrap_or_default())),
            ),
            want("storage", storage(&info.driver)),
            need("network", Uplink::choose(major).and_then(|uplink| network(uplink.program()))),
        ]),
        Err(error) => findings.push(need("podman", Err(error))),
    }
    findings.push(want("display", crate::gate::wayland::availability(&Desktop::from_env())));
    let firewall = namespace::program("ip", "iproute2").and(namespace::program("nft", "nftables"));
    findings.push(need("firewall", firewall.map(|nft| nft.display().to_string())));
    findings.push(want("asking", ways_to_ask().await));
    findings.push(need("definitions", definitions(paths)));
    findings
}

fn subordinate_ids() -> Result<String> {
    if programs::find("newuidmap").is_none() {
        return Err(Error::new("newuidmap is missing").hint("install the `uidmap` or `shadow-utils` package"));
    }
    let mapped = std::process::Command::new("podman").args(["unshare", "cat", "/proc/self/uid_map"]).output();
    match mapped.map(|output| String::from_utf8_lossy(&output.stdout).lines().count()) {
        Ok(1) => Err(Error::new("you have no subordinate ids").hint(
            "run `sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER`, then `podman system migrate`",
        )),
        Ok(2..) => Ok("not root, with subordinate ids".to_owned()),
        _ => Err(Error::new("Podman cannot make a user namespace").hint("`podman unshare true` shows why")),
    }
}

fn storage(driver: &str) -> Result<String> {
    match driver {
        "vfs" => Err(Error::new("Podman uses the slow vfs driver").hint(
            "set driver = \"overlay\" in ~/.config/containers/storage.conf; `podman system reset` then drops all images and containers",
        )),
        other => Ok(other.to_owned()),
    }
}

fn network(program: &str) -> Result<String> {
    match File::options().read(true).write(true).open("/dev/net/tun") {
        Ok(_) => Ok(program.to_owned()),
        Err(error) => {
            Err(Error::new(format!("cannot open /dev/net/tun: {error}"))
                .hint("load the tun module and give it mode 0666"))
        }
    }
}

async fn ways_to_ask() -> Result<String> {
    match approval::ways_to_ask(&Desktop::from_env()).await {
        ways if ways.is_empty() => {
            Err(Error::new("no desktop prompt is possible, so requests wait in `litterbox pending`")
                .hint("on a desktop, install a graphical pinentry such as pinentry-gnome3"))
        }
        ways => Ok(ways.join("; ")),
    }
}

fn definitions(paths: &Paths) -> Result<String> {
    let names = definition::names(paths)?;
    names.iter().try_for_each(|name| Definition::load(paths, name).map(drop))?;
    Ok(format!("{} valid", names.len()))
}
